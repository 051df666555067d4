"""Each episode's return, where a reward may be paid many episodes after the step that earned it."""

import math
from array import array
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from ecmem.core.late_rewards import Pay

RECENT_EPISODES = 10  # that a training return is the mean of

_NO_STEP = -(2**62)


class Account:
    """The returns of one environment's episodes. Steps and episodes are numbered from 0.

    A return is *whole* when its episode has ended, none of its steps is pending, and `wait` more
    steps have passed.

    Attributes:
        in_use: whether a step has been pending or paid.
        max_delay: the most steps by which a payment has come late.
        wait: the same, among payments to earlier episodes that no pending flag had announced.
        carries_over: whether some episode has ended before its return was whole.
    """

    def __init__(self, wait: int = 0) -> None:
        self.steps = 0
        self.in_use = False
        self.max_delay = wait
        self.wait = wait
        self.carries_over = False
        self._first_steps = array("q")  # by episode
        self._returns = array("d")
        self._awaited: set[int] = set()  # the pending steps
        self._owed: Counter[int] = Counter()  # by episode: its steps that have not been paid
        self._paid: deque[int] = deque()  # episodes that lack nothing but the wait
        self._whole: deque[int] = deque(maxlen=RECENT_EPISODES)
        self._written_off: list[tuple[int, int]] = []  # ranges of steps that take no payment

    @property
    def episode(self) -> int:
        """The number of the newest episode."""
        return len(self._returns) - 1

    def begin_episode(self) -> None:
        self._first_steps.append(self.steps)
        self._returns.append(0.0)

    def enter(self, rewards: Iterable[float], pending: bool, pay: Pay) -> None:
        """The next step: what it earned at once, and the payments that came with it."""
        step = self.steps
        self.steps += 1
        for reward in rewards:
            self._returns[-1] += reward
        if pending:
            self._awaited.add(step)
            self._owed[self.episode] += 1
        if pending or pay:
            self.in_use = True
        for steps_ago, amount in self.payable(pay):
            self._credit(step - steps_ago, amount)

    def end_episode(self) -> None:
        if self.episode not in self._owed:
            self._paid.append(self.episode)
        while self._paid and self.is_whole(self._paid[0]):
            self._whole.append(self._paid.popleft())
        if not self.is_whole(self.episode):
            self.carries_over = True

    def payable(self, pay: Pay) -> Pay:
        """Of the newest step's payments, those that are not for steps which were written off."""
        if not self._written_off:
            return pay
        return tuple(
            (steps_ago, amount)
            for steps_ago, amount in pay
            if not any(
                first <= self.steps - 1 - steps_ago < end for first, end in self._written_off
            )
        )

    def earned(self, episode: int) -> float:
        """An episode's rewards and payments so far."""
        return self._returns[episode]

    def is_whole(self, episode: int) -> bool:
        """Whether no more is expected for the steps that an episode has had."""
        return episode not in self._owed and self.steps - self._end_of(episode) >= self.wait

    def recent_return(self) -> float:
        """The mean of the last returns to become whole, or NaN if there is none."""
        returns = [self._returns[episode] for episode in self._whole if self.is_whole(episode)]
        return float(np.mean(returns)) if returns else math.nan

    def awaited_before(self, step: int) -> int:
        """How many earlier steps are pending."""
        return sum(awaited < step for awaited in self._awaited)

    def write_off(self, first: int | None, end: int) -> int:
        """Take no more payments for the steps from `first`, or from the start, to before `end`.

        Returns how many of them were pending.
        """
        if first is None:
            first = _NO_STEP
            self._written_off = [span for span in self._written_off if span[1] > end]
        self._written_off.append((first, end))
        lost = {step for step in self._awaited if first <= step < end}
        self._awaited -= lost
        return len(lost)

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "in_use": self.in_use,
            "max_delay": self.max_delay,
            "wait": self.wait,
            "carries_over": self.carries_over,
            "first_steps": np.array(self._first_steps, np.int64),
            "returns": np.array(self._returns, float),
            "awaited": sorted(self._awaited),
            "owed": dict(self._owed),
            "paid": list(self._paid),
            "whole": list(self._whole),
            "written_off": list(self._written_off),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self.in_use = state["in_use"]
        self.max_delay = state["max_delay"]
        self.wait = state["wait"]
        self.carries_over = state["carries_over"]
        self._first_steps = array("q", state["first_steps"].tolist())
        self._returns = array("d", state["returns"].tolist())
        self._awaited = set(state["awaited"])
        self._owed = Counter(state["owed"])
        self._paid = deque(state["paid"])
        self._whole = deque(state["whole"], maxlen=RECENT_EPISODES)
        self._written_off = list(state["written_off"])

    def _credit(self, step: int, amount: float) -> None:
        if step < 0:  # it was taken before this account began
            return
        episode = bisect_right(self._first_steps, step) - 1
        delay = self.steps - 1 - step
        self._returns[episode] += amount
        self.max_delay = max(self.max_delay, delay)
        if step in self._awaited:
            self._awaited.remove(step)
            self._owed[episode] -= 1
            if not self._owed[episode]:
                del self._owed[episode]
                if episode < self.episode:
                    self._paid.append(episode)
        elif episode < self.episode:
            self.wait = max(self.wait, delay)

    def _end_of(self, episode: int) -> int:
        return self.steps if episode == self.episode else self._first_steps[episode + 1]
