"""What is remembered of an episode, as a vector that each step updates."""

import copy
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.compiled import kernel
from ecmem.core.errors import InputError
from ecmem.core.features import flatten
from ecmem.core.fields import SpaceFields
from ecmem.core.settings import Settings, setting
from ecmem.history.columns import columns_of
from ecmem.memory.schema import SpaceValue
from ecmem.policy.base import Observations
from ecmem.policy.standalone import event_of, with_state

AUTO = "auto"
HISTORY_MEANING = "Earlier steps that the policy sees: a number, false, or auto for what matters."

# A step's event is the vector [0, 1, observation, action].
_ZERO = 0
_ONE = 1
_OBS = 2

_FADING = 0.9  # the share of a fading sum that each step keeps

_AMOUNTS = spaces.Box(-np.inf, np.inf, ())


def as_history(value: object) -> str | int:
    """A value of the setting `history` as "auto", False or a number of steps."""
    word = str(value).strip().lower()
    if word in (AUTO, "true"):
        return AUTO
    if word in ("false", "0"):
        return False
    if not word.isdecimal():
        raise InputError(f"history must be auto, false or a number of steps, not {value!r:.60}")
    return int(word)


@dataclass(frozen=True)
class HistorySettings(Settings):
    history: Any = setting(False, HISTORY_MEANING)

    def __post_init__(self) -> None:
        object.__setattr__(self, "history", as_history(self.history))
        super().__post_init__()


class Total(NamedTuple):
    """The running sum of a column of the flat action, times any column of the flat observation."""

    action: int
    obs: int | None = None


class Lookup(NamedTuple):
    """How often one category of the observation has had the value that another has now.

    Attributes:
        counted: the first column, in the flat observation, of the category that is counted.
        key: that of the one which says which count is wanted. It may be the same.
        values: the number of values of each.
        levels: a count below this is shown as a category too, so that it can be told exactly.
    """

    counted: int
    key: int
    values: int
    levels: int = 0


class Past(NamedTuple):
    """The parts of an episode's past that are remembered.

    Attributes:
        obs_window: the number of latest steps whose observations are kept.
        action_window: the number whose actions are.
        first: whether the episode's first observation is.
        obs_sums: whether the running sums of its observations are.
        action_sums: whether those of its actions are. Any sum comes with the number of steps.
        amounts: whether a `Discrete` action is kept as one number, and not as a category.
        obs_fading: whether sums of the observations are kept that fade by a tenth at each step.
        action_fading: whether such sums of the actions are.
        totals: those that an episode's last payment is a curve of.
        lookup: a count that the present observation asks for.
    """

    obs_window: int = 0
    action_window: int = 0
    first: bool = False
    obs_sums: bool = False
    action_sums: bool = False
    amounts: bool = False
    obs_fading: bool = False
    action_fading: bool = False
    totals: tuple[Total, ...] = ()
    lookup: Lookup | None = None

    @property
    def has_actions(self) -> bool:
        return bool(self.action_window or self.action_sums or self.action_fading or self.totals)

    def state_dict(self) -> dict[str, Any]:
        """The past as plain values."""
        state = self._asdict()
        state["totals"] = [total._asdict() for total in self.totals]
        state["lookup"] = self.lookup._asdict() if self.lookup else None
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Past":
        totals = tuple(Total(**total) for total in state["totals"])
        lookup = Lookup(**state["lookup"]) if state["lookup"] else None
        return cls(**state)._replace(totals=totals, lookup=lookup)


NOTHING = Past()


class Wiring(NamedTuple):
    """How a state is updated and shown, as arrays [S]. Its entry 0 counts the steps so far.

        next state = keep·state[origin] + event[adds]·event[times]·(steps ≤ until)
        shown      = (state - event[minus])·(steps ≥ since)

    The defaults are those of an entry that takes a new value at each step.
    """

    adds: Any = _ZERO
    times: Any = _ONE
    origin: Any = 0
    keep: Any = 0.0
    until: Any = np.inf
    minus: Any = _ZERO
    since: Any = 0.0


class Tracker:
    """Follows a `Past` through episodes of those spaces.

    A learner is shown the flat observation, the state, and any count that is looked up. An earlier
    value of a continuous observation is shown as its difference from the present one, so that a
    velocity has its own scale. Steps from before the episode's start are shown as zeros.

    Attributes:
        action_space: as the actions are kept.
        obs_size: D, the width of a flat observation.
        size: S, the width of the state.
        shown_size: F, the width of what is shown.
    """

    def __init__(
        self, past: Past, observation_space: spaces.Space, action_space: spaces.Space
    ) -> None:
        self.past = past
        self.observation_space = observation_space
        self.action_space = _AMOUNTS if past.amounts else action_space
        self.obs_size = spaces.flatdim(observation_space)
        self.action_size = spaces.flatdim(self.action_space)
        obs_copies = past.obs_window + past.first + past.obs_sums + past.obs_fading
        action_copies = past.action_window + past.action_sums + past.action_fading
        self.size = 1 + obs_copies * self.obs_size + action_copies * self.action_size
        self.size += len(past.totals)
        self.shown_size = self.obs_size + self.size
        if past.lookup:
            self.size += past.lookup.values
            self.shown_size += past.lookup.values + 1 + past.lookup.levels

    @property
    def shown_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (self.shown_size,), np.float32)

    def describe(self) -> str:
        """What is remembered, in words, which are empty if nothing is."""
        past = self.past
        parts = []
        action = "action value" if past.amounts else "action"
        for kind, steps in (("observation", past.obs_window), (action, past.action_window)):
            if steps == 1:
                parts.append(f"the last {kind}")
            elif steps:
                parts.append(f"the last {steps} {kind}s")
        wanted = {
            "the episode's first observation": past.first,
            "running sums of the observations": past.obs_sums,
            f"running sums of the {action}s": past.action_sums,
            "fading sums of the observations": past.obs_fading,
            f"fading sums of the {action}s": past.action_fading,
        }
        parts += [words for words, is_wanted in wanted.items() if is_wanted]
        parts += [self._describe_total(total) for total in past.totals]
        if past.lookup:
            columns = columns_of("obs", self.observation_space)
            counted = columns[past.lookup.counted].name
            key = columns[past.lookup.key].name
            parts.append(f"how often {counted} has had the value that {key} has now")
        return ", and ".join(parts)

    def _describe_total(self, total: Total) -> str:
        action = columns_of("action", self.action_space)[total.action]
        if total.obs is None:
            return f"the running total of {action.label}"
        obs = columns_of("obs", self.observation_space)[total.obs]
        return f"the running total of {obs.label} times {action.label}"

    @cached_property
    def wiring(self) -> Wiring:
        past = self.past
        of_obs = range(_OBS, _OBS + self.obs_size)
        of_action = range(of_obs.stop, of_obs.stop + self.action_size)
        sums = self._sums(of_obs, of_action)
        entries = [Wiring(adds=_ONE, keep=1.0, since=0.0 if sums else np.inf)]
        for entry in sums:
            entries.append(entry._replace(origin=len(entries)))
        for place in of_obs if past.first else ():
            entries.append(Wiring(adds=place, origin=len(entries), keep=1.0, until=0.0))

        continuous = _OBS + np.flatnonzero(_is_continuous(self.observation_space))
        for places, window in ((of_obs, past.obs_window), (of_action, past.action_window)):
            for lag, place in itertools.product(range(1, window + 1), places):
                entry = Wiring(minus=place if place in continuous else _ZERO, since=lag)
                if lag == 1:
                    entries.append(entry._replace(adds=place))
                else:
                    entries.append(entry._replace(origin=len(entries) - len(places), keep=1.0))

        dtypes = Wiring(np.int64, np.int64, np.int64, np.float32, np.float32, np.int64, np.float32)
        return Wiring(*map(np.array, zip(*entries, strict=True), dtypes))

    def _sums(self, of_obs: range, of_action: range) -> list[Wiring]:
        """The entries that add up the event's places. The counts of any lookup come first."""
        past = self.past
        sums = []
        if past.lookup:
            counted = of_obs[past.lookup.counted :][: past.lookup.values]
            sums += [Wiring(adds=place, keep=1.0) for place in counted]
        for places, is_wanted, keep in (
            (of_obs, past.obs_sums, 1.0),
            (of_action, past.action_sums, 1.0),
            (of_obs, past.obs_fading, _FADING),
            (of_action, past.action_fading, _FADING),
        ):
            if is_wanted:
                sums += [Wiring(adds=place, keep=keep) for place in places]
        for total in past.totals:
            times = _ONE if total.obs is None else of_obs[total.obs]
            sums.append(Wiring(adds=of_action[total.action], times=times, keep=1.0))
        return sums

    @cached_property
    def arrays(self) -> dict[str, ndarray]:
        """The wiring and any lookup, as `standalone.with_state` and the exports take them."""
        arrays = self.wiring._asdict()
        lookup = self.past.lookup
        if lookup:
            values = np.arange(lookup.values)
            arrays["lookup_counts"] = 1 + values
            arrays["lookup_counted"] = lookup.counted + values
            arrays["lookup_key"] = lookup.key + values
            arrays["lookup_levels"] = np.arange(lookup.levels, dtype=np.float32)
        return arrays

    def initial(self, rows: int) -> ndarray:
        """The state [rows, S] at the start of an episode."""
        return np.zeros((rows, self.size), np.float32)

    def after(self, state: ndarray, obs: Observations, actions: ndarray) -> ndarray:
        """The state [N, S] once those actions of the environment's have been taken at `obs`."""
        rows = np.arange(len(state))
        both = np.concatenate([state, state], dtype=np.float32)
        self.sweep(both, len(state) + rows, rows, obs, actions)
        return both[len(state) :]

    def before(self, previous: ndarray, obs: Observations, actions: ndarray) -> ndarray:
        """The state [N, S] before each of N steps, which have those `previous` rows [N] or -1."""
        states = self.initial(len(previous) + 1)  # the last row stays blank, and -1 reads it
        self.sweep(states, np.arange(len(previous)), previous, obs, actions)
        return states[previous]

    def sweep(
        self,
        states: ndarray,
        rows: ndarray,
        previous: ndarray,
        obs: Observations,
        actions: ndarray,
    ) -> None:
        """A forward sweep: write the state after each of N steps into its row of `states` [M, S].

        Args:
            rows: of the steps [N], in time order.
            previous: the row [N] of the step before each, or -1 at an episode's start.
        """
        events = event_of(flatten(self.observation_space, obs), flatten(self.action_space, actions))
        adds, times, origin, keep, until, _, _ = self.wiring
        _sweep(states, rows, previous.astype(np.int64), events, adds, times, origin, keep, until)

    def shown(self, state: ndarray, obs: Observations) -> ndarray:
        """What a learner sees [N, F] at those observations."""
        return with_state(self.arrays, flatten(self.observation_space, obs), state)


class Stepper:
    """Shows a learner the steps of one episode after another, with their history."""

    def __init__(
        self, tracker: Tracker, obs_fields: SpaceFields, action_fields: SpaceFields
    ) -> None:
        self._tracker = tracker
        self._obs_fields = obs_fields
        self._action_fields = action_fields
        self._state = tracker.initial(1)
        self._obs: Observations | None = None

    def show(self, obs: SpaceValue, last_action: SpaceValue | None = None) -> ndarray:
        """The vector to act on, as `WithHistory.show` gives it.

        Args:
            obs: one observation.
            last_action: the action that led to it from the one before. None begins an episode.
        """
        batch = self._obs_fields.batch_of_one(obs)
        if last_action is None:
            self._state = self._tracker.initial(1)
        elif self._obs is None:
            raise InputError(
                "no observation came before; leave last_action out to begin an episode"
            )
        else:
            action = self._action_fields.batch_of_one(last_action)
            self._state = self._tracker.after(self._state, self._obs, action)
        self._obs = copy.deepcopy(batch)  # an environment may use its array again
        return self._tracker.shown(self._state, batch)[0]


def _is_continuous(space: spaces.Space) -> ndarray:
    """Whether each column [D] of the flat observation is a measurement, and no category."""
    if isinstance(space, spaces.Dict):
        return np.concatenate([_is_continuous(part) for part in space.values()])
    return np.full(spaces.flatdim(space), isinstance(space, spaces.Box))


@kernel
def _sweep(
    states: ndarray,
    rows: ndarray,
    previous: ndarray,
    events: ndarray,
    adds: ndarray,
    times: ndarray,
    origin: ndarray,
    keep: ndarray,
    until: ndarray,
) -> None:
    blank = np.zeros(states.shape[1], np.float32)
    for step in range(len(rows)):
        before = blank if previous[step] < 0 else states[previous[step]]
        for entry in range(len(blank)):
            value = keep[entry] * before[origin[entry]]
            if before[0] <= until[entry]:
                value += events[step, adds[entry]] * events[step, times[entry]]
            states[rows[step], entry] = value
