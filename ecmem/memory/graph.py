"""Linked transitions: what goes in, what is evicted, and what comes out by id."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, flatdim
from numpy import ndarray

from ecmem.batches import rows_of
from ecmem.errors import InputError, hint, number_within, whole_number
from ecmem.files import PathLike, as_path
from ecmem.memory.credit import COLUMN as CREDIT
from ecmem.memory.credit import Credit
from ecmem.memory.features import flatten
from ecmem.memory.fields import Columns, Field, SpaceFields, as_numbers
from ecmem.memory.links import LINK_FIELDS, Links
from ecmem.memory.priorities import Priorities
from ecmem.memory.readers import refresh_monte_carlo, sums_to_the_end
from ecmem.memory.spaces import as_gymnasium
from ecmem.memory.stacks import StackedLinks, frame_fields
from ecmem.memory.step_features import MOST_INPUTS
from ecmem.memory.store import Store
from ecmem.returns.sweeps import trajectories

Batch = dict[str, Any]
Stream = int | str

_SCALARS = {
    name: Field.of(name, dtype)
    for name, dtype in [
        ("reward", float),
        ("terminated", bool),
        ("truncated", bool),
        ("target", float),
        ("mc_return", float),
    ]
}
_RESERVED = {
    *_SCALARS,
    *LINK_FIELDS,
    *("id", "obs", "action", "next_obs", "next_id", "weight", "discount", "priority"),
    *("next_action", "valid", "stream", "ids", "observations", "actions", "rewards", "self"),
}


class TransitionGraph:
    """The storing part of `EpisodicMemory`, which documents the arguments."""

    _credit: Credit | None = None
    _leaps: ndarray | None = None  # with gamma=1; see `sums_to_the_end`

    def __init__(
        self,
        capacity: int,
        observation_space: Any,
        action_space: Any,
        *,
        gamma: float = 0.99,
        alpha: float = 0.6,
        seed: int | None = None,
        merge: str | None = None,
        frame_stack: int = 1,
        columns: Mapping[str, Any] | None = None,
        directory: PathLike | None = None,
    ) -> None:
        self.observation_space = as_gymnasium(observation_space)
        self.action_space = as_gymnasium(action_space)
        self._gamma = number_within("gamma", gamma, 0, 1)
        self._alpha = number_within("alpha", alpha, 0)
        if merge not in (None, "exact"):
            raise InputError(f"merge must be 'exact' or None, not {merge!r}")
        if merge and self._gamma == 1:
            raise InputError("merge needs a gamma below 1, since returns round a cycle never end")
        self._merge, self._frame_stack = merge, whole_number("frame_stack", frame_stack)
        if merge and self._frame_stack > 1:
            raise InputError("merge compares whole observations; leave it or frame_stack out")
        self._rng = np.random.default_rng(seed if seed is None else whole_number("seed", seed, 0))
        self._obs = SpaceFields("obs", self.observation_space)
        self._next_obs = SpaceFields("obs", self.observation_space, shown_as="next_obs")
        self._action = SpaceFields("action", self.action_space)
        self._extras = {name: _extra_field(name, kind) for name, kind in (columns or {}).items()}
        self._kept_obs = self._obs.fields
        if self._frame_stack > 1:
            self._kept_obs = frame_fields(self.observation_space, self._frame_stack)
        self._store = Store(
            whole_number("capacity", capacity),
            self._kept_obs | self._action.fields | _SCALARS | self._extras | LINK_FIELDS,
            None if directory is None else as_path(directory),
        )
        self.clear()

    @property
    def capacity(self) -> int:
        return self._store.capacity

    @property
    def gamma(self) -> float:
        return self._gamma

    @property
    def alpha(self) -> float:
        return self._alpha

    @property
    def merge(self) -> str | None:
        return self._merge

    @property
    def frame_stack(self) -> int:
        return self._frame_stack

    def __len__(self) -> int:
        return len(self._store)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,} steps, capacity {self.capacity:,}>"

    def clear(self) -> None:
        """Remove every step. Ids go on from where they were."""
        self._store.clear()
        self._links = (
            StackedLinks(self._store, self._kept_obs, self.frame_stack)
            if self.frame_stack > 1
            else Links(self._store, self._kept_obs)
        )
        self._priorities: Priorities | None = None  # all are 1 until the first use builds the trees
        self._open: dict[Stream, int] = {}  # the newest id of each stream's open episode
        self.metadata: dict[str, Any] = {}  # `notes` and `mean_return`, and anything of yours
        self._stale_from = self._store.next_id  # mc_return is out of date from this id on

    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        stream: Stream = 0,
        **columns: Any,
    ) -> int:
        """Store one step and return its id. An extra column that is left out holds zeros.

        The step follows the last one of its `stream` if that left its episode open at `obs`. If it
        left it open elsewhere, the environment was reset, and that episode closes as truncated.
        """
        store, step_id = self._store, self._store.next_id
        try:
            stream = _stream_name(stream)
            first_obs, final_obs = self._obs.flatten(obs), self._next_obs.flatten(next_obs)
            self._links.require_following(first_obs, final_obs)
            row: Batch = self._links.kept(first_obs) | self._action.flatten(action)
            row["reward"] = _SCALARS["reward"].check(reward)
            terminated = _flag("terminated", terminated)
            truncated = _flag("truncated", truncated) and not terminated
            extras = self._extra_values(columns)
        except InputError as error:
            raise InputError(f"step {step_id}: {error}") from None

        self._make_room(1)
        previous, slot = self._open.pop(stream, -1), store.slots(step_id)
        row |= {"terminated": terminated, "truncated": truncated, "target": np.nan}
        store.write(slot, row | extras)
        tail = store.slots(previous) if previous >= store.first_id else None
        if tail is not None and self._links.ends_at(tail, first_obs):
            self._links.extend(tail, slot, final_obs)
        else:
            alone = rows_of(first_obs, np.newaxis), rows_of(final_obs, np.newaxis)
            self._links.append(np.array([slot]), np.array([-1]), *alone)
            if tail is not None:
                store.columns["truncated"][tail] = True
        if not (terminated or truncated):
            self._open[stream] = step_id
        return step_id

    def add_episode(
        self, observations: Any, actions: Any, rewards: Any, terminated: Any, **columns: Any
    ) -> ndarray:
        """Store an episode of T + 1 observations and T of all else, and return its T ids.

        `terminated=False` says that a time limit cut it off.
        """
        first_id = self._store.next_id
        try:
            length = as_numbers("rewards", rewards).size
            if not length:
                raise InputError("an episode needs at least one reward")
            obs = self._obs.flatten(observations, length + 1)
            obs, next_obs = rows_of(obs, slice(-1)), rows_of(obs, slice(1, None))
            self._links.require_following(obs, next_obs)
            rows = self._action.flatten(actions, length) | self._extra_values(columns, length)
            rows["reward"] = _SCALARS["reward"].check(rewards, length)
            terminated = _flag("terminated", terminated)
        except InputError as error:
            raise InputError(f"the episode from step {first_id}: {error}") from None
        last = np.arange(length) == length - 1
        rows |= {"terminated": last & terminated, "truncated": last & (not terminated)}
        return self._append(obs, next_obs, rows, np.r_[-1, first_id : first_id + length - 1])

    def end_episode(self, stream: Stream = 0) -> None:
        """Close a stream's open episode, if it has one, as a time limit would."""
        if self._store.holds(last := self._open.pop(_stream_name(stream), -1)):
            self._store.columns["truncated"][self._store.slots(last)] = True

    def ids(self) -> ndarray:
        """Every live id, oldest first."""
        return np.arange(self._store.first_id, self._store.next_id)

    def trajectories(self) -> list[ndarray]:
        """The ids of each trajectory in time order, open ones included."""
        store = self._store
        ids = store.ids(np.arange(len(store)))
        return [ids[slots] for slots in trajectories(store.live("successor"), store.oldest_slot)]

    def get(self, ids: Any) -> Batch:
        """A batch of copies of those steps. Raises KeyError for an id that is not live."""
        return self._read(self._live_slots(ids))

    def update(self, ids: Any, **columns: Any) -> None:
        """Relabel `reward`, `action`, `target` or extra columns: a row an id, or one scalar.

        Targets follow new rewards at the next sweep; `mc_return` follows at once.
        """
        slots = self._live_slots(ids)
        rows: Columns = {}
        target = Field.of("target", (float, self._store.columns["target"].shape[1:]))
        fields = {"reward": _SCALARS["reward"], "target": target} | self._extras
        for name, value in columns.items():
            if name == "action":
                rows |= self._action.flatten(value, len(slots))
            elif name in fields:
                shared = as_numbers(name, value).ndim == 0
                rows[name] = fields[name].check(value, None if shared else len(slots))
            else:
                raise InputError(f"cannot update {name!r}; {hint(name, [*fields, 'action'])}")
        self._store.write(slots, rows)
        oldest = int(self._store.ids(slots).min(initial=self._store.next_id))
        if "reward" in columns:
            self._stale_from, self._leaps = min(self._stale_from, oldest), None
        if self._credit and columns.keys() & {"reward", "action"}:
            self._credit.outdate(oldest)

    def priorities(self, ids: Any) -> ndarray:
        """The priorities of those steps, before `alpha` is applied."""
        slots = self._live_slots(ids)
        return self._priorities.values[slots] if self._priorities else np.ones(len(slots))

    def update_priorities(self, ids: Any, priorities: Any) -> None:
        """Set priorities. Ids evicted since their draw are skipped; of repeats, the last wins."""
        ids = as_ids(ids)
        if as_numbers("priorities", priorities).ndim == 0:
            priorities = np.full(len(ids), priorities)
        priorities = self._prioritized().check(priorities, len(ids))
        self._require(ids, (ids >= 0) & (ids < self._store.next_id))
        live = self._store.holds(ids)
        self._prioritized().assign(self._store.slots(ids[live]), priorities[live])

    def _trajectory_to(self, step_id: int) -> ndarray:
        """The live ids of a step's trajectory, in time order, as far as that step."""
        slots, predecessors = [self._store.slots(step_id)], self._store.columns["predecessor"]
        while predecessors[slots[-1]] >= 0:
            slots.append(predecessors[slots[-1]])
        return self._store.ids(np.array(slots[::-1]))

    def _prioritized(self) -> Priorities:
        if self._priorities is None:
            self._priorities = Priorities(self.capacity, self.alpha)
            self._priorities.admit(np.arange(len(self)))
        return self._priorities

    def _add_linked(self, batch: Batch, previous: ndarray) -> ndarray:
        """Store a batch of steps, each following its id of `previous`, or -1; return their ids.

        The caller vouches that each of those is older, has not ended, and leads to the step's obs.
        """
        count = len(previous)
        obs = self._obs.flatten(batch["obs"], count)
        next_obs = self._next_obs.flatten(batch["next_obs"], count)
        self._links.require_following(obs, next_obs)
        rows = self._action.flatten(batch["action"], count)
        rows |= self._extra_values({k: batch[k] for k in self._extras if k in batch}, count)
        for name in ("reward", "terminated", "truncated"):
            rows[name] = _SCALARS[name].check(batch[name], count)
        rows["truncated"] = rows["truncated"] & ~rows["terminated"]
        return self._append(obs, next_obs, rows, previous)

    def _append(self, obs: Columns, next_obs: Columns, rows: Columns, previous: ndarray) -> ndarray:
        store, kept = self._store, slice(-self.capacity, None)
        ids = np.arange(store.next_id, store.next_id + len(previous))
        self._make_room(len(ids))
        slots, (obs, next_obs, rows) = (
            store.slots(ids[kept]),
            (rows_of(columns, kept) for columns in (obs, next_obs, rows)),
        )
        store.write(slots, self._links.kept(obs) | rows | {"target": np.nan})
        before = np.where(previous >= store.first_id, store.slots(previous), -1)
        self._links.append(slots, before[kept], obs, next_obs)
        return ids

    def _make_room(self, count: int) -> None:
        store = self._store
        self._links.make_room(count)
        if self._priorities:
            new_ids = np.arange(store.next_id - min(count, store.capacity), store.next_id)
            self._priorities.admit(store.slots(new_ids))

    def _extra_values(self, values: Mapping[str, Any], rows: int | None = None) -> Columns:
        for name in values.keys() - self._extras.keys():
            raise InputError(f"there is no column {name!r}; declare it with columns={{...}}")
        lead = () if rows is None else (rows,)
        return {
            name: field.check(values[name], rows)
            if name in values
            else np.zeros(lead + field.shape, field.dtype)
            for name, field in self._extras.items()
        }

    def _live_slots(self, ids: Any) -> ndarray:
        ids = as_ids(ids)
        self._require(ids, self._store.holds(ids))
        return self._store.slots(ids)

    def _require(self, ids: ndarray, known: ndarray) -> None:
        if not known.all():
            store = self._store
            live = f"ids {store.first_id} to {store.next_id - 1}" if len(store) else "no step"
            raise KeyError(f"id {ids[~known][0]} is not live; the memory holds {live}")

    def _read(self, slots: ndarray, ends: ndarray | None = None) -> Batch:
        """A batch of the steps in `slots`, with what came next taken from those in `ends`."""
        store, ends = self._store, slots if ends is None else ends
        successors = store.columns["successor"][ends]
        return {
            "id": store.ids(slots),
            "obs": self._obs.nest(self._links.obs(slots)),
            "action": self._action.nest(store.read(self._action.fields, slots)),
            "next_obs": self._obs.nest(self._links.next_obs(ends)),
            "next_id": np.where(successors < 0, -1, store.ids(successors)),
            **store.read(("terminated", "truncated"), ends),
            **store.read(("reward", "target"), slots),
            "mc_return": self._monte_carlo(slots),
            **store.read(self._extras, slots),
            **({CREDIT: self._credit.values()[slots]} if self._credit else {}),
        }

    def _earned(self) -> ndarray:
        """The rewards that targets are made of, in slot order."""
        return self._credit.values() if self._credit else self._store.live("reward")

    def _credited(self) -> Credit:
        if self._credit is None:
            if CREDIT in self._extras:
                raise InputError(f"credit is kept in a column {CREDIT!r}; rename your own")
            self._credit = Credit(self._store, self._flat_inputs)
        return self._credit

    def _flat_inputs(self, slots: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        """Those steps' observations, actions and next observations, less any part too wide."""
        nothing = np.zeros((len(slots), 0), np.float32)

        def flat(space: Any, batch: Any) -> ndarray:
            if isinstance(batch, dict):
                return np.concatenate([flat(space[key], batch[key]) for key in space], axis=1)
            return flatten(space, batch) if flatdim(space) <= MOST_INPUTS else nothing

        actions = self._action.nest(self._store.read(self._action.fields, slots))
        space, action = self.observation_space, flat(self.action_space, actions)
        if not isinstance(space, Dict) and flatdim(space) > MOST_INPUTS:
            return nothing, action, nothing
        obs, next_obs = (
            self._obs.nest(read(slots)) for read in (self._links.obs, self._links.next_obs)
        )
        return flat(space, obs), action, flat(space, next_obs)

    def _monte_carlo(self, slots: ndarray) -> ndarray:
        store = self._store
        returns, rewards, successors = map(store.live, ("mc_return", "reward", "successor"))
        count = min(store.next_id - self._stale_from, len(store))
        self._stale_from = store.next_id
        if self.gamma == 1:  # a new reward then changes the return of every step before it
            if self._leaps is None:
                self._leaps, count = np.zeros(self.capacity, np.int32), len(store)
            new = store.slots(store.next_id - 1 - np.arange(count))
            self._leaps[new] = new
            wanted = np.concatenate([new, slots])
            return sums_to_the_end(wanted, rewards, successors, self._leaps, returns)[count:]
        if count:
            newest, predecessors = store.slots(store.next_id - 1), store.live("predecessor")
            refresh_monte_carlo(
                returns, rewards, successors, predecessors, newest, count, self.gamma
            )
        return returns[slots]


def _flag(name: str, value: Any) -> bool:
    return bool(value if isinstance(value, bool | np.bool_) else _SCALARS[name].check(value))


def _stream_name(stream: Any) -> Stream:
    if isinstance(stream, int | np.integer):
        return int(stream)
    if isinstance(stream, str):
        return str(stream)
    raise InputError(f"stream must be an int or a str, not {stream!r}")


def _extra_field(name: str, kind: Any) -> Field:
    if not isinstance(name, str) or not name.isidentifier() or name in _RESERVED:
        raise InputError(f"{name!r} cannot name an extra column; choose another identifier")
    return Field.of(name, kind)


def as_ids(ids: Any) -> ndarray:
    array = np.atleast_1d(as_numbers("ids", ids))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(
            f"ids must be a list of integers, not {array.dtype} of shape {array.shape}"
        )
    return array.astype(np.int64, copy=False)
