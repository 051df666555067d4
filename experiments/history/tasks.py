"""Tasks that hide part of their state.

ecmem train experiments.history.tasks:LateAction --steps 30000 --set eval_episodes=200
"""

from collections import deque

import gymnasium
import numpy as np
from gymnasium import spaces


class FixedLength(gymnasium.Env):
    """An episode of `length` steps. A subclass gives `begin`, `observe` and `earn`."""

    length = 40

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.begin()
        return self._shown(), {}

    def step(self, action):
        reward = float(self.earn(action))
        self.time += 1
        return self._shown(), reward, self.time == self.length, False, {}

    def _shown(self):
        return np.asarray(self.observe(), self.observation_space.dtype)


class TMaze(FixedLength):
    """The first observation shows a side. Turning that way at the last step pays 1, or else -1."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=10):
        self.length = length

    def begin(self):
        self.side = self.np_random.choice([-1, 1])

    def observe(self):
        cue = self.side if self.time == 0 else 0
        return cue, self.time == self.length - 1

    def earn(self, action):
        if self.time < self.length - 1:
            return 0
        return self.side if action else -self.side


class LateAction(FixedLength):
    """A drifting point costs its distance from 0. A push of -0.3, 0 or 0.3 lands 3 steps later."""

    observation_space = spaces.Box(-5, 5, (1,))
    action_space = spaces.Discrete(3)

    def begin(self):
        self.position = self.np_random.uniform(-2, 2)
        self.pushes = deque([0.0] * 3)

    def observe(self):
        return [self.position]

    def earn(self, action):
        self.pushes.append(0.3 * (action - 1))
        moved = self.position + self.pushes.popleft() + self.np_random.normal(0, 0.1)
        self.position = np.clip(moved, -5, 5)
        return -abs(self.position)


class HiddenPipeline(FixedLength):
    """A shop orders 0 to 8 units a day, at 0.4 each, and does not see those that are on the way.

    They take 3 days. Demand is Poisson with mean 4. A sale pays 1, and a unit in stock costs 0.05.
    """

    observation_space = spaces.Box(0, 40, (2,))
    action_space = spaces.Discrete(9)

    def begin(self):
        self.stock = 12
        self.orders = deque([0] * 3)

    def observe(self):
        return self.time / self.length, self.stock / 10

    def earn(self, action):
        self.orders.append(int(action))
        self.stock += self.orders.popleft()
        sales = min(self.np_random.poisson(4), self.stock)
        self.stock -= sales
        return sales - 0.4 * action - 0.05 * self.stock


class HiddenQuota(FixedLength):
    """A day's work earns what is shown, from -1 to 0.5. Working 13 of 20 days earns 5 more.

    All is paid at the end, and the count of days worked is not shown. The best return is 4.75.
    """

    length = 20
    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def begin(self):
        self.wages = []

    def observe(self):
        self.wage = self.np_random.uniform(-1, 0.5)
        return self.time / self.length, self.wage

    def earn(self, action):
        if action:
            self.wages.append(self.wage)
        if self.time < self.length - 1:
            return 0
        bonus = 5 if len(self.wages) >= 13 else 0
        return sum(self.wages) + bonus


class HiddenBudget(FixedLength):
    """Twenty offers are taken or left. The end pays their values, or 0 if they cost more than 25.

    What has been spent is not shown. The best return is 6.73.
    """

    length = 20
    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(2)

    def begin(self):
        self.gained = 0.0
        self.spent = 0

    def observe(self):
        self.value = self.np_random.random()
        self.price = int(self.np_random.integers(1, 6))
        return self.time / self.length, self.value, self.price / 5

    def earn(self, action):
        if action:
            self.gained += self.value
            self.spent += self.price
        is_paid = self.time == self.length - 1 and self.spent <= 25
        return self.gained if is_paid else 0


class Fatigue(FixedLength):
    """A message costs 0.1, and earns the interest that is shown, times 0.7 for each one before it.

    The end pays the sum, unless it is `prompt`. The best return is 1.87, and 1.8 with no memory.
    """

    length = 20
    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, prompt=False):
        self.prompt = prompt

    def begin(self):
        self.sent = 0
        self.owed = 0.0

    def observe(self):
        self.interest = self.np_random.random()
        return self.time / self.length, self.interest

    def earn(self, action):
        if action:
            self.owed += self.interest * 0.7**self.sent - 0.1
            self.sent += 1
        if not self.prompt and self.time < self.length - 1:
            return 0
        paid = self.owed
        self.owed = 0.0
        return paid


class BlindCartPole(gymnasium.ObservationWrapper):
    """CartPole-v1 without its two velocities."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.observation_space = spaces.Box(-5, 5, (2,))

    def observation(self, observation):
        return observation[::2]
