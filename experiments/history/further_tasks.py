"""Six tasks that no default was tuned on. Run them once, and publish whatever they show.

    python -m experiments.history.training experiments/results/history/further.csv --further

Each has its `random_return`, its `best_return`, and a `best_action` that may read hidden state.
"""

import functools
from collections import deque

import numpy as np
from gymnasium import spaces

from experiments.history.tasks import FixedLength


class PaidAtTheEnd(FixedLength):
    """The last step is paid the sum of what each step's `term` earned."""

    def begin(self):
        self.owed = 0.0

    def earn(self, action):
        self.owed += self.term(action)
        return self.owed if self.time == self.length - 1 else 0


class Jury(PaidAtTheEnd):
    """Of eight votes, three count. A step earns 1 for siding with their majority, or else -1.

    A random side is right half of the time, and the best always is.
    """

    length = 15
    observation_space = spaces.Box(-1, 1, (8,))
    action_space = spaces.Discrete(2)
    random_return = 0.0
    best_return = 15.0

    def observe(self):
        self.votes = self.np_random.choice([-1, 1], 8)
        return self.votes

    def term(self, action):
        return 1 if action == self.best_action() else -1

    def best_action(self):
        return int(self.votes[[1, 4, 6]].sum() > 0)


class SweetSpot(PaidAtTheEnd):
    """A step loses (a - x²)², where x is one of six inputs that are uniform on [-1, 1].

    A uniform a loses E[a²] + E[x⁴] = 1/3 + 1/5 a step, and a = x² loses nothing.
    """

    length = 10
    observation_space = spaces.Box(-1, 1, (6,))
    action_space = spaces.Box(-1, 1, (1,))
    random_return = -10 * (1 / 3 + 1 / 5)
    best_return = 0.0

    def observe(self):
        self.inputs = self.np_random.uniform(-1, 1, 6)
        return self.inputs

    def term(self, action):
        return -((action[0] - self.best_action()[0]) ** 2)

    def best_action(self):
        return self.inputs[3:4] ** 2


_SIZES = 1, 2, 3, 4


@functools.cache
def _chance_of_a_full_load(offers, room, choose):
    """With so many offers to come. `choose` joins the chances after leaving one and taking it."""
    if not offers:
        return float(0 <= room <= 1)
    left = _chance_of_a_full_load(offers - 1, room, choose)
    taken = [_chance_of_a_full_load(offers - 1, room - size, choose) for size in _SIZES]
    return float(np.mean([choose([left, each]) for each in taken]))


class FullLoad(FixedLength):
    """Twelve crates of size 1 to 4 are taken or left. The end pays 1 for a load of 16 or 17.

    The load is not shown. Both returns are by dynamic programming over the room that is left.
    """

    length = 12
    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(2)
    random_return = _chance_of_a_full_load(12, 17, np.mean)
    best_return = _chance_of_a_full_load(12, 17, max)

    def begin(self):
        self.room = 17

    def observe(self):
        self.size = int(self.np_random.choice(_SIZES))
        return self.time / self.length, self.size / 4

    def earn(self, action):
        self.room -= int(action) * self.size
        return self.time == self.length - 1 and 0 <= self.room <= 1

    def best_action(self):
        offers = self.length - self.time - 1
        left = _chance_of_a_full_load(offers, self.room, max)
        return int(_chance_of_a_full_load(offers, self.room - self.size, max) > left)


class Password(FixedLength):
    """One of four words is shown once, in steps 2 to 10. Saying it at step 30 pays 1.

    A random word is right one time in four.
    """

    length = 30
    observation_space = spaces.Box(0, 1, (5,))
    action_space = spaces.Discrete(4)
    random_return = 0.25
    best_return = 1.0

    def begin(self):
        self.word = int(self.np_random.integers(4))
        self.shown_at = self.np_random.integers(1, 10)

    def observe(self):
        shown = np.zeros(5)
        shown[self.word] = self.time == self.shown_at
        shown[4] = self.time == self.length - 1
        return shown

    def earn(self, action):
        return self.time == self.length - 1 and action == self.word

    def best_action(self):
        return self.word


class Echo(FixedLength):
    """A step pays 1 if its action and the one of two steps before add up to what is shown, mod 3.

    Whatever came before, one action in three is right.
    """

    length = 30
    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(3)
    random_return = 10.0
    best_return = 30.0

    def begin(self):
        self.earlier = deque([0, 0], maxlen=2)

    def observe(self):
        self.wanted = int(self.np_random.integers(3))
        return np.eye(3)[self.wanted]

    def earn(self, action):
        is_right = action == self.best_action()
        self.earlier.append(int(action))
        return is_right

    def best_action(self):
        return (self.wanted - self.earlier[0]) % 3


class Carousel(FixedLength):
    """A seat goes round 8 places at a hidden speed of ±1 or ±2. Naming its next place pays 1.

    A random guess is right one time in 8. The best is right one time in 4 at first, then always.
    """

    length = 20
    observation_space = spaces.Box(0, 1, (8,))
    action_space = spaces.Discrete(8)
    random_return = 20 / 8
    best_return = 19.25

    def begin(self):
        self.place = int(self.np_random.integers(8))
        self.speed = int(self.np_random.choice([-2, -1, 1, 2]))

    def observe(self):
        return np.eye(8)[self.place]

    def earn(self, action):
        self.place = (self.place + self.speed) % 8
        return action == self.place

    def best_action(self):
        return (self.place + (self.speed if self.time else 1)) % 8


FURTHER = Jury, SweetSpot, FullLoad, Password, Echo, Carousel
