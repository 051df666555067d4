"""A customer may be approached on twenty days, at a small cost, and then buys or does not.

Run this file to train the default agent, and to compare it with the best policy.
"""

import gymnasium
import numpy as np
from gymnasium import spaces

import ecmem

DAYS, COST, EFFECT, RELUCTANCE = 20, 0.004, 0.2, 1.5
NOTHING, EMAIL, CALL = range(3)


class Funnel(gymnasium.Env):
    """Each day it sees whether the customer is online and is busy, two idle signals, and the day.

    An email helps if they are online, and a call if they are not busy. Otherwise either annoys.
    The customer's interest is never seen.
    """

    observation_space = spaces.Box(-1, 1, (5,), np.float32)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.interest = 0, -RELUCTANCE
        return self.observe(), {}

    def step(self, action):
        self.day, self.interest = self.day + 1, self.interest + EFFECT * effects(self.obs)[action]
        over = self.day == DAYS
        bought = over and self.np_random.random() < 1 / (1 + np.exp(-self.interest))
        return self.observe(), bought - COST * (action != NOTHING), over, False, {"success": bought}

    def observe(self):
        self.obs = np.float32([*self.np_random.choice([-1, 1], 4), self.day / DAYS])
        return self.obs


def effects(obs):
    online, busy = obs[:2]
    return [0, online, -busy]


def best_policy(obs):
    return int(np.argmax(effects(obs)))


def mean_return(env, policy, episodes=2000):
    total = 0.0
    for seed in range(episodes):
        (obs, _), done = env.reset(seed=seed), False
        while not done:
            obs, reward, done, _, _ = env.step(policy(obs))
            total += reward
    return total / episodes


def main(steps=30_000, **settings):
    run = ecmem.train(Funnel, steps=steps, **settings)
    print(run.explain())
    policies = {"ecmem": run.policy, "the best": best_policy, "doing nothing": lambda obs: NOTHING}
    for name, policy in policies.items():
        print(f"{name}: {mean_return(Funnel(), policy):.2f}")
    return run


if __name__ == "__main__":
    main()
