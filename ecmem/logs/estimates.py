"""How good a policy is, by the episodes in a memory, and what to doubt about that."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy import ndarray
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

from ecmem.core.errors import InputError
from ecmem.core.features import flatten
from ecmem.formats.source import NO_REWARDS, UNLINKED
from ecmem.logs import stored
from ecmem.logs.methods.baseline import Baseline
from ecmem.logs.methods.chooser import best_allowed
from ecmem.logs.methods.episodes import MIN_EPISODES
from ecmem.logs.methods.estimation import Finding, Interval, Intervals, Judge
from ecmem.logs.methods.history import History
from ecmem.logs.policy import LogPolicy
from ecmem.logs.stored import StoredLog
from ecmem.memory.episodic import EpisodicMemory
from ecmem.policy.base import Policy

if TYPE_CHECKING:
    from pandas import DataFrame

NO_METHOD = "none"

_MAX_UNSUPPORTED = 0.15  # of the states, for there to be an estimate at all
_NOTABLE = 0.02  # the share of states or episodes from which a flaw is told
_MIN_EVENTS = 10  # episodes whose return is not the usual one
_MAX_RIVALS = 50


class Always(NamedTuple):
    """The estimate for taking one `action` wherever it is allowed."""

    action: object
    value: float
    low: float
    high: float
    gain: float
    gain_low: float
    gain_high: float
    method: str


@dataclass(frozen=True)
class Estimate:
    """What `Run.estimate` and `ecmem.estimate` return. Print it for all of this in words.

    Attributes:
        value: the policy's mean episode return.
        low: the lower end of the 95% interval of `value`.
        high: its upper end.
        logged: the mean return of the log's own policy.
        episodes: how many episodes it rests on.
        method: "doubly robust", "doubly robust to second order" or "none".
        doubts: what the data cannot support, if anything.
        gain: `value` less `logged`.
        gain_low: the lower end of the 95% interval of `gain`.
        gain_high: its upper end.
        policy: which policy it is of, in words.
    """

    value: float
    low: float
    high: float
    logged: float
    episodes: int
    method: str
    doubts: tuple[str, ...]
    gain: float
    gain_low: float
    gain_high: float
    policy: str
    _rivals: tuple[Always, ...] = field(repr=False)
    _is_one_action: bool = field(repr=False)  # whether the policy is itself one of those

    @property
    def rivals(self) -> "DataFrame":
        """The same figures for always taking each `action`, with a row for up to 50 of them."""
        import pandas as pd  # slow to load

        return pd.DataFrame(self._rivals, columns=Always._fields)

    def with_doubt(self, doubt: str) -> "Estimate":
        """Private: the same, with one more doubt."""
        return replace(self, doubts=(*self.doubts, doubt))

    def __str__(self) -> str:
        interval = f"{self.gain_low:+.3g} to {self.gain_high:+.3g}"
        if self.method == NO_METHOD:
            lines = [f"the gain over the log is unknown ({interval}), for {self.policy}"]
        else:
            lines = [
                f"gain {self.gain:+.3g} over the log (95% interval {interval}), for {self.policy}",
                f"return {self.value:.4g} (95% interval {self.low:.4g} to {self.high:.4g}; "
                f"{self.method}, on {self.episodes:,} episodes); the log earned {self.logged:.4g}",
            ]
        rivals = [rival for rival in self._rivals if rival.method != NO_METHOD]
        if rivals and not self._is_one_action:
            lines.append(_best_in_words(rivals))
        return "\n".join([*lines, *(f"But {doubt}" for doubt in self.doubts)])


def _best_in_words(rivals: list[Always]) -> str:
    """The one with the highest lower end. That choice flatters it, hence Bonferroni's rule."""
    best = max(rivals, key=lambda rival: rival.gain_low)
    factor = ndtri(0.025 / len(rivals)) / ndtri(0.025)
    low = best.gain - factor * (best.gain - best.gain_low)
    high = best.gain + factor * (best.gain_high - best.gain)
    return (
        f"always taking {best.action} would gain {best.gain:+.3g} ({low:+.3g} to {high:+.3g}, "
        f"widened since it was picked from {len(rivals)})"
    )


class Estimator:
    """Estimates any policy from one log, whose models it fits once.

    Args:
        log: Of `memory`, or of some of its episodes.
        memory: For the names of its actions.
    """

    def __init__(self, log: StoredLog, memory: EpisodicMemory) -> None:
        self.log = log
        self._space = memory.action_space
        self._labels = stored.level_labels(memory, log.levels)
        history = History.of(log.episodes, log.levels, lags=1)
        with threadpool_limits(1):  # or else its rounding would depend on the number of cores
            self._baseline = Baseline(log.episodes, log.levels, history, np.random.default_rng(0))
            self._judge = Judge(self._baseline)
        self._returns = log.episodes.totals(log.episodes.rewards)

    @classmethod
    def of(cls, memory: EpisodicMemory) -> "Estimator":
        """From all of a memory's episodes that have ended and been paid."""
        if memory.metadata.get(NO_REWARDS) or memory.metadata.get(UNLINKED):
            raise InputError("an estimate needs data with rewards, and with its episodes marked")
        return cls(stored.read(memory, MIN_EPISODES), memory)

    def of_policy(self, policy: Policy, with_history: bool = True) -> Estimate:
        """Of a run's greedy policy. Without history, it is the one that `Run.policy` follows."""
        if isinstance(policy, LogPolicy):
            policy = LogPolicy(policy.learnt, policy.observation_space, self._space, seed=0)
        actions = stored.actions_along(policy, self.log, with_history)
        return self.of_actions(actions, policy_name(policy, with_history))

    def of_actions(self, actions: ndarray, name: str) -> Estimate:
        """Of the policy, called `name`, that takes `actions` [N, ...] at the log's steps."""
        numbers = stored.as_numbers(self._space, actions)
        levels = self.log.levels
        return self.of_levels(levels.nearest(numbers), name, outside=~levels.covers(numbers))

    def of_levels(
        self,
        chosen: ndarray,
        name: str,
        outside: ndarray | bool = False,
        judged: ndarray | None = None,
    ) -> Estimate:
        """Of the policy that takes the `chosen` levels [N], or amounts `outside` the log's [N].

        The gain is from the episodes `judged` [E], or by default from all.
        """
        judge = self._judge if judged is None else self._judge.only(judged)
        rows = judge.judged[self.log.episodes.ids]
        unsupported = float(np.mean((judge.unsupported(chosen) | outside)[rows]))
        value, gain, method, extrapolates = self._finding(judge, chosen, unsupported)
        doubts = self._doubts_of_the_log()
        if unsupported > _MAX_UNSUPPORTED:
            doubts.append(
                f"the data cannot support an estimate: in {unsupported:.0%} of its states it never "
                "does as the policy would, so the interval is that of all its returns"
            )
        elif unsupported >= _NOTABLE:
            doubts.append(
                f"in {unsupported:.0%} of its states the log all but never does as the policy "
                "would, so the interval allows for any return there"
            )
        elif gain.high - gain.low >= np.ptp(self._returns) > 0:
            doubts.append(
                "the data cannot support an estimate: its interval is as wide as its returns vary"
            )
        if extrapolates:
            doubts.append(
                "later rewards depend on earlier actions, and hardly an episode acts wholly as the "
                "policy would, so it misses whatever many steps do only together"
            )
        return Estimate(
            value=value.value,
            low=value.low,
            high=value.high,
            logged=self._judge.logged,
            episodes=int(judge.judged.sum()),
            method=method,
            doubts=tuple(doubts),
            gain=gain.value,
            gain_low=gain.low,
            gain_high=gain.high,
            policy=name,
            _rivals=self._always,
            _is_one_action=np.mean(chosen[rows] != np.median(chosen[rows])) < _NOTABLE,
        )

    @cached_property
    def _always(self) -> tuple[Always, ...]:
        """Where its action is forbidden, such a policy takes the log's likeliest."""
        log = self.log.episodes
        counts = np.bincount(log.actions, minlength=len(self._labels))
        usual = best_allowed(self._baseline.chances, log.allowed)
        rivals = []
        for level in np.sort(np.argsort(-counts, kind="stable")[:_MAX_RIVALS]):
            chosen = np.where(log.allowed[:, level], level, usual)
            found = self._finding(self._judge, chosen, self._judge.unsupported(chosen).mean())
            rivals.append(Always(self._labels[level], *found.value, *found.gain, found.method))
        return tuple(rivals)

    def _finding(self, judge: Judge, chosen: ndarray, unsupported: float) -> Finding:
        """The judge's, within the possible returns.

        The `unsupported` share of states may earn anything that the log did (Manski, 1990). So may
        three episodes in any case, since a kind of episode that is so rare may not have been seen.
        """
        found = judge(chosen)
        logged = judge.logged
        lowest = float(self._returns.min())
        highest = float(self._returns.max())
        if unsupported > _MAX_UNSUPPORTED or lowest == highest:
            if lowest == highest:  # nothing tells their scale, so they are taken as yes or no
                lowest = min(lowest, 0.0)
                highest = max(highest, 1.0)
            value = Interval(float(np.clip(found.value.value, lowest, highest)), lowest, highest)
            return Finding(value, Interval(*(end - logged for end in value)), NO_METHOD)
        below = max(found.value.value - lowest, 0)
        above = max(highest - found.value.value, 0)
        unseen = 3 / judge.judged.sum() * (highest - lowest)

        def widened(interval: Interval) -> Interval:
            least = Interval(interval.value, interval.value - unseen, interval.value + unseen)
            return interval.widened(unsupported * below, unsupported * above).spanning(least)

        value, gain = judge.possible(Intervals(widened(found.value), widened(found.gain)))
        return found._replace(value=value, gain=gain)

    def _doubts_of_the_log(self) -> list[str]:
        """Those that hold whatever the policy."""
        log = self.log.episodes
        doubts = []
        pending = self.log.pending / (self.log.pending + log.count + self.log.omitted)
        if pending >= _NOTABLE:
            doubts.append(
                f"{pending:.0%} of the episodes are pending, and are left out; if bad outcomes or "
                "good ones are recorded later, it is biased"
            )
        lost = log.lost.sum() / log.count
        if lost >= _NOTABLE:
            doubts.append(
                f"{lost:.0%} of the records are cut off early, and are taken to go on as the "
                "others did"
            )
        if self._baseline.mismatch is not None:
            doubts.append(
                "action_prob does not fit the log's actions (importance ratios average "
                f"{self._baseline.mismatch:.2f}, and not 1), so fitted probabilities are used. It "
                "must be the chance of the action that was taken"
            )
        events = np.count_nonzero(self._returns != np.median(self._returns))
        if events < min(_MIN_EVENTS, log.count / 4):
            doubts.append(f"all episodes but {events} earned the same, and those are too few")
        if self.log.levels.values.shape[1] > 1:
            doubts.append(
                f"it tells apart only {len(self.log.levels)} clusters of the continuous actions, "
                "and misses what finer differences do"
            )
        return doubts


def policy_name(policy: Policy, with_history: bool) -> str:
    """Which of a run's policies that is, in words."""
    if policy.initial_state(1) is None:
        return "the run's policy"
    if with_history:
        return "the policy of predict and decide, which uses each episode's history"
    return "run.policy, which acts without history"


def share_in_common(memory: EpisodicMemory, other: EpisodicMemory) -> float:
    """Of its episodes, those that the other holds too, beyond what chance would have alike."""
    own = _fingerprints(memory)
    theirs = _fingerprints(other)
    if own == theirs:
        return 1.0
    unique = [key for key, count in own.items() if count == 1]
    repeated_share = 1 - len(unique) / own.total()
    by_chance = 2 * repeated_share * max(theirs.total() / own.total(), 1)
    shared = sum(key in theirs for key in unique) / max(len(unique), 1)
    return max(shared - by_chance, 0.0)


def _fingerprints(memory: EpisodicMemory) -> Counter[bytes]:
    """Of each episode's first observation, and all of its actions and rewards."""
    episodes = memory.trajectories()
    store = memory.graph.store
    firsts = flatten(memory.observation_space, memory.get([ids[0] for ids in episodes])["obs"])
    actions = store.live("action").reshape(len(memory), -1)
    steps = np.column_stack([actions, store.live("reward")]).astype(np.float32)
    return Counter(
        first[:256].tobytes() + steps[store.slots(ids)].tobytes()
        for first, ids in zip(firsts, episodes, strict=True)
    )
