"""Tasks for each kind of action space. Each knows its best action, and pays only at its end.

An episode is ten rounds. Except in `Restocking` they are independent and nothing shows how many
are left, so what follows a step is noise to a learner.
"""

import gymnasium
import numpy as np
from gymnasium import spaces

ROUNDS = 10


def unit_box(size):
    return spaces.Box(-1.0, 1.0, (size,), np.float32)


class Rounds(gymnasium.Env):
    """A subclass sets its spaces, and gives `earned` and `best_action` for what is `shown`."""

    def __init__(self, dense=False):
        self.dense = dense

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rounds_left = ROUNDS
        self.owed = 0.0
        self.shown = self.draw()
        return self.shown, {}

    def step(self, action):
        earned = float(self.earned(action))
        self.owed += earned
        self.rounds_left -= 1
        self.shown = self.draw()
        ended = not self.rounds_left
        paid = self.owed if ended or self.dense else 0.0
        self.owed -= paid
        return self.shown, paid, ended, False, {"earned": earned}

    def draw(self):
        return self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)


class Offers(Rounds):
    """Each of eight offers shows a profit or a loss, which it earns if it is taken."""

    def __init__(self, offers=8, dense=False):
        super().__init__(dense)
        self.observation_space = unit_box(offers)
        self.action_space = spaces.MultiBinary(offers)

    def earned(self, action):
        return self.shown @ action

    def best_action(self):
        return (self.shown > 0).astype(np.int8)


class Staffing(Rounds):
    """Each site shows that it needs 0 to 4 people. One too many or too few costs a quarter."""

    def __init__(self, sites=4, dense=False):
        super().__init__(dense)
        self.observation_space = spaces.Box(0.0, 4.0, (sites,), np.float32)
        self.action_space = spaces.MultiDiscrete([5] * sites)

    def draw(self):
        return self.np_random.integers(5, size=self.observation_space.shape).astype(np.float32)

    def earned(self, action):
        return -np.abs(action - self.shown).sum() / 4

    def best_action(self):
        return self.shown.astype(np.int64)


class Meeting(Rounds):
    """Three people each go to one of four rooms. They earn 1 if all meet in the room that is shown.

    Whoever waits there in vain costs 0.5, and every other room pays 0.1 for sure. So each person's
    best room depends on the others': while they choose at random, the shown one is the worst.
    """

    def __init__(self, dense=False):
        super().__init__(dense)
        self.observation_space = spaces.Discrete(4)
        self.action_space = spaces.MultiDiscrete([4] * 3)

    def draw(self):
        return int(self.np_random.integers(4))

    def earned(self, action):
        present = np.count_nonzero(action == self.shown)
        return 1.0 if present == 3 else 0.1 * (3 - present) - 0.5 * present

    def best_action(self):
        return np.full(3, self.shown)


class Orders(Rounds):
    """Three products each show a demand of up to `most` units. Ordering more or less is a loss.

    With `whole` the orders are a `Box` of whole numbers. Its twin takes floats, and rounds them.
    """

    def __init__(self, most=20, whole=True, dense=False):
        super().__init__(dense)
        self.most = most
        self.observation_space = unit_box(3)
        self.action_space = spaces.Box(0, most, (3,), np.int64 if whole else np.float32)

    def earned(self, action):
        return -np.abs(np.rint(action) - self.best_action()).sum() / self.most

    def best_action(self):
        return np.rint((self.shown + 1) / 2 * self.most).astype(self.action_space.dtype)


class Treatment(Rounds):
    """One of three drugs, and its dose. Each drug's benefit and its right dose follow the patient.

    The right doses lie far apart, so the best amount depends on the choice. The action is a `Dict`,
    or with `as_tuple` a `Tuple`.
    """

    def __init__(self, as_tuple=False, dense=False):
        super().__init__(dense)
        self.observation_space = unit_box(4)
        parts = {"drug": spaces.Discrete(3), "dose": spaces.Box(0.0, 10.0, (1,), np.float32)}
        self.as_tuple = as_tuple
        self.action_space = spaces.Tuple(parts.values()) if as_tuple else spaces.Dict(parts)

    def right_dose(self, drug):
        weight = self.shown[3]
        return (2 + 1.5 * weight, 8 - 1.5 * weight, 5 + 4 * weight)[drug]

    def earned(self, action):
        drug, dose = action if self.as_tuple else (action["drug"], action["dose"])
        return self.shown[drug] - abs(dose[0] - self.right_dose(drug)) / 3

    def best_action(self):
        drug = int(self.shown[:3].argmax())
        dose = np.array([self.right_dose(drug)], np.float32)
        return (drug, dose) if self.as_tuple else {"drug": drug, "dose": dose}


class Restocking(Rounds):
    """Four products each get an order of 0 to 4 units, which costs at once and sells next round.

    Each shows what it now sells and its next demand, and last comes the share of rounds left.
    What is not sold spoils. An order's own reward is always a loss, so the future must be learnt.
    """

    def __init__(self, dense=False):
        super().__init__(dense)
        self.observation_space = spaces.Box(0.0, 4.0, (9,), np.float32)
        self.action_space = spaces.MultiDiscrete([5] * 4)

    def draw(self):
        if self.rounds_left == ROUNDS:
            self.stock = np.zeros(4)
            self.coming = np.zeros(4)
        self.sold = np.minimum(self.stock, self.coming)
        self.coming = self.np_random.integers(5, size=4)
        return np.r_[self.sold, self.coming, self.rounds_left / ROUNDS].astype(np.float32)

    def earned(self, action):
        self.stock = np.array(action)
        return self.sold.sum() - 0.5 * self.stock.sum()

    def best_action(self):
        return self.coming if self.rounds_left > 1 else np.zeros(4, np.int64)


def mean_return(env, choose, episodes, first_seed=1_000_000):
    """Of `choose(obs, state) -> action, state`, by default on episodes that no run trains on."""
    total = 0.0
    for episode in range(episodes):
        obs, _ = env.reset(seed=first_seed + episode)
        state = None
        ended = False
        while not ended:
            action, state = choose(obs, state)
            obs, reward, terminated, truncated, _ = env.step(action)
            total += reward
            ended = terminated or truncated
    return total / episodes


def share_of_the_best(env, choose, episodes=200):
    """How far `choose` gets of the way from random actions to the best, on the same episodes."""
    env.action_space.seed(0)
    at_random = mean_return(env, lambda obs, _: (env.action_space.sample(), None), episodes)
    best = mean_return(env, lambda obs, _: (env.best_action(), None), episodes)
    return (mean_return(env, choose, episodes) - at_random) / (best - at_random)
