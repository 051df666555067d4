"""Linked transitions: what goes in, what is evicted, and what comes out by id."""

import copy
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np
from gymnasium import spaces
from numpy import ndarray
from numpy.typing import ArrayLike

from ecmem.core.batches import Batch, rows_of, same_rows
from ecmem.core.errors import InputError, hint, number_within, whole_number
from ecmem.core.fields import Columns, Field, SpaceFields, as_numbers
from ecmem.core.files import PathLike, as_path
from ecmem.core.masks import MASKS, NEXT_MASK, mask_size
from ecmem.core.spaces import as_gymnasium
from ecmem.memory.redistribution.column import CLOSES, Credit
from ecmem.memory.redistribution.column import COLUMN as CREDIT
from ecmem.memory.schema import (
    RESERVED_NAMES,
    SCALAR_FIELDS,
    ColumnKind,
    SpaceValue,
    Stream,
    as_flag,
    as_ids,
    as_stream,
    extra_field,
)
from ecmem.memory.storage.links import LINK_FIELDS, Links
from ecmem.memory.storage.payments import AFTERWARDS, Payments
from ecmem.memory.storage.payments import STATUS as PENDING
from ecmem.memory.storage.priorities import Priorities
from ecmem.memory.storage.readers import refresh_monte_carlo, sums_to_the_end
from ecmem.memory.storage.stacks import StackedLinks, frame_fields
from ecmem.memory.storage.store import Store
from ecmem.returns.rules import Steps
from ecmem.returns.sweeps import trajectories

# A user's function is given at most this many rows, and this many bytes of observations, at once.
SWEEP_BATCH = 8192
_MAX_BATCH_BYTES = 32 * 2**20


class Graph:
    """The steps of an `EpisodicMemory`, which documents the arguments and the calls that it shares.

    A step's *id* counts the steps added before it, and is never reused. Its *slot* is its row in
    the ring, which a later step takes over. An array with a row for every step is in slot order.
    """

    _flat_inputs = None  # stored pickles ask for this name; see `migrations`

    def __init__(
        self,
        capacity: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *,
        gamma: float = 0.99,
        alpha: float = 0.6,
        seed: int | None = None,
        merge: str | None = None,
        frame_stack: int = 1,
        columns: Mapping[str, ColumnKind] | None = None,
        directory: PathLike | None = None,
    ) -> None:
        self.observation_space = as_gymnasium(observation_space)
        self.action_space = as_gymnasium(action_space)
        self.gamma = number_within("gamma", gamma, 0, 1)
        self.alpha = number_within("alpha", alpha, 0)
        if merge not in (None, "exact"):
            raise InputError(f"merge must be 'exact' or None, not {merge!r}")
        if merge and self.gamma == 1:
            raise InputError("merge needs a gamma below 1, since returns round a cycle never end")
        self.merge = merge
        self.frame_stack = whole_number("frame_stack", frame_stack)
        if merge and self.frame_stack > 1:
            raise InputError("merge compares whole observations; leave it or frame_stack out")
        if seed is not None:
            seed = whole_number("seed", seed, 0)
        self.rng = np.random.default_rng(seed)

        self.obs_fields = SpaceFields("obs", self.observation_space)
        self.next_obs_fields = SpaceFields("obs", self.observation_space, shown_as="next_obs")
        self.action_fields = SpaceFields("action", self.action_space)
        self.extras = {name: extra_field(name, kind) for name, kind in (columns or {}).items()}
        self._kept_obs = self.obs_fields.fields  # what a row stores of its observation
        if self.frame_stack > 1:
            self._kept_obs = frame_fields(self.observation_space, self.frame_stack)
        self.store = Store(
            whole_number("capacity", capacity),
            self._kept_obs | self.action_fields.fields | SCALAR_FIELDS | self.extras | LINK_FIELDS,
            directory=None if directory is None else as_path(directory),
        )
        self.credit: Credit | None = None
        self.payments = Payments(self.store)
        self.evicts = True  # if false, a full graph refuses more steps
        self._leaps: ndarray | None = None  # with gamma=1; see `sums_to_the_end`
        self.clear()

    @property
    def capacity(self) -> int:
        return self.store.capacity

    def __len__(self) -> int:
        return len(self.store)

    def clear(self) -> None:
        self.store.clear()
        self.links: Links
        if self.frame_stack > 1:
            self.links = StackedLinks(self.store, self._kept_obs, self.frame_stack)
        else:
            self.links = Links(self.store, self._kept_obs)
        self.known_priorities: Priorities | None = None  # all are 1 until `prioritized` is called
        self.open_episodes: dict[Stream, int] = {}  # the newest id of each stream's open episode
        self._stale_from = self.store.next_id  # mc_return is out of date from this id on

    # Adding steps. All input is checked before anything is changed.

    def add(
        self,
        obs: SpaceValue,
        action: SpaceValue,
        reward: SupportsFloat,
        next_obs: SpaceValue,
        terminated: bool,
        truncated: bool,
        stream: Stream,
        pending: bool,
        columns: Mapping[str, ArrayLike],
    ) -> int:
        store = self.store
        step_id = store.next_id
        try:
            stream = as_stream(stream)
            flat_obs = self.obs_fields.flatten(obs)
            flat_next_obs = self.next_obs_fields.flatten(next_obs)
            self.links.require_following(flat_obs, flat_next_obs)
            row: Batch = self.links.kept(flat_obs) | self.action_fields.flatten(action)
            row["reward"] = SCALAR_FIELDS["reward"].check(reward)
            terminated = as_flag("terminated", terminated)
            truncated = as_flag("truncated", truncated) and not terminated
            pending = as_flag("pending", pending)
            row |= self._extra_values(columns)
        except InputError as error:
            raise InputError(f"step {step_id}: {error}") from None
        row["terminated"] = terminated
        row["truncated"] = truncated
        row["target"] = np.nan

        if pending:
            self.payments.begin()  # first, since the disk may have no room for its columns
        self._make_room(1)
        slot = store.slots(step_id)
        store.write(slot, row)
        if self.payments.in_use:
            self.payments.admit(slot, pending)

        previous_id = self.open_episodes.pop(stream, -1)
        previous_slot = store.slots(previous_id)
        episode_is_open = previous_id >= store.first_id
        if episode_is_open and self.links.ends_at(previous_slot, flat_obs):
            self.links.extend(previous_slot, slot, flat_next_obs)
        else:
            self.links.append(
                slots=np.array([slot]),
                previous=np.array([-1]),
                obs=rows_of(flat_obs, np.newaxis),
                next_obs=rows_of(flat_next_obs, np.newaxis),
            )
            if episode_is_open:  # so the environment was reset without a flag
                self._truncate(np.array([previous_id]))
        if not (terminated or truncated):
            self.open_episodes[stream] = step_id
        return step_id

    def add_batch(self, batch: Batch, streams: Iterable[Stream] | None) -> ndarray:
        count = as_numbers("reward", batch["reward"]).size
        if streams is None:
            streams = range(count)
        names = [as_stream(stream) for stream in streams]
        if len(set(names)) != len(names) or len(names) != count:
            raise InputError(f"streams must name {count} different streams, one for each row")
        return self.add_runs(batch, names)

    def add_runs(self, batch: Batch, streams: Sequence[Stream]) -> ndarray:
        """Store N rows in time order, row i from `streams[i]`, and return their ids [N].

        A stream may have several rows. The caller vouches that those are consecutive steps.
        """
        store = self.store
        count = len(streams)
        try:
            previous_ids, open_episodes = self._follow_streams(batch, streams)

            # A row that does not begin where its stream's stored step ended comes after a reset.
            resuming = np.flatnonzero(store.holds(previous_ids))
            obs = rows_of(self.obs_fields.flatten(batch["obs"], count), resuming)
            expected_obs = self.links.next_obs(store.slots(previous_ids[resuming]))
            after_reset = resuming[~same_rows(expected_obs, obs)]
            abandoned_ids = previous_ids[after_reset]
            previous_ids[after_reset] = -1

            extra_names = [key for key in batch if key not in RESERVED_NAMES and key != "pending"]
            self._extra_values({name: batch[name] for name in extra_names}, count)  # as a check
            ids = self.add_linked(batch, previous_ids)
        except InputError as error:
            raise InputError(f"the steps from {store.next_id}: {error}") from None
        self._truncate(abandoned_ids)
        self.open_episodes = open_episodes
        return ids

    def _follow_streams(
        self, batch: Batch, streams: Sequence[Stream]
    ) -> tuple[ndarray, dict[Stream, int]]:
        """The id [N] that each new row follows, or -1; and what `open_episodes` will then be."""
        count = len(streams)
        terminated = SCALAR_FIELDS["terminated"].check(batch["terminated"], count)
        truncated = SCALAR_FIELDS["truncated"].check(batch["truncated"], count)
        open_episodes = dict(self.open_episodes)
        previous_ids = np.empty(count, np.int64)
        for row, done in enumerate((terminated | truncated).tolist()):
            previous_ids[row] = open_episodes.pop(streams[row], -1)
            if not done:
                open_episodes[streams[row]] = self.store.next_id + row
        return previous_ids, open_episodes

    def add_episode(
        self,
        observations: SpaceValue,
        actions: SpaceValue,
        rewards: ArrayLike,
        terminated: bool,
        pending: bool,
        columns: Mapping[str, ArrayLike],
    ) -> ndarray:
        first_id = self.store.next_id
        try:
            length = as_numbers("rewards", rewards).size
            if not length:
                raise InputError("an episode needs at least one reward")
            all_obs = self.obs_fields.flatten(observations, length + 1)
            obs = rows_of(all_obs, slice(-1))
            next_obs = rows_of(all_obs, slice(1, None))
            self.links.require_following(obs, next_obs)
            rows = self.action_fields.flatten(actions, length) | self._extra_values(columns, length)
            rows["reward"] = SCALAR_FIELDS["reward"].check(rewards, length)
            terminated = as_flag("terminated", terminated)
            pending = as_flag("pending", pending)
        except InputError as error:
            raise InputError(f"the episode from step {first_id}: {error}") from None
        is_last = np.arange(length) == length - 1
        rows["terminated"] = is_last & terminated
        rows["truncated"] = is_last & (not terminated)
        rows[PENDING] = is_last & pending
        previous_ids = first_id - 1 + np.arange(length)
        previous_ids[0] = -1
        return self._append(obs, next_obs, rows, previous_ids)

    def add_linked(self, batch: Batch, previous: ndarray) -> ndarray:
        """Store N steps, each following its id in `previous` [N], or -1; return their ids [N].

        The caller vouches that each of those is older, has not ended, and leads to the step's obs.
        """
        count = len(previous)
        obs = self.obs_fields.flatten(batch["obs"], count)
        next_obs = self.next_obs_fields.flatten(batch["next_obs"], count)
        self.links.require_following(obs, next_obs)
        rows = self.action_fields.flatten(batch["action"], count)
        self.declare_masks(batch)
        extras = {name: batch[name] for name in self.extras if name in batch}
        rows |= self._extra_values(extras, count)
        for name in ("reward", "terminated", "truncated"):
            rows[name] = SCALAR_FIELDS[name].check(batch[name], count)
        rows["truncated"] = rows["truncated"] & ~rows["terminated"]
        if "pending" in batch and "pending" not in self.extras:
            rows[PENDING] = Field.of("pending", bool).check(batch["pending"], count)
        if AFTERWARDS in batch:
            rows[AFTERWARDS] = batch[AFTERWARDS]
        return self._append(obs, next_obs, rows, previous)

    def _append(
        self, obs: Columns, next_obs: Columns, rows: Columns, previous_ids: ndarray
    ) -> ndarray:
        """Write and link N checked steps, and return their ids [N]."""
        store = self.store
        ids = np.arange(store.next_id, store.next_id + len(previous_ids))
        self._make_room(len(ids))

        fitting = slice(-self.capacity, None)  # any rows before these are evicted at once
        slots = store.slots(ids[fitting])
        obs = rows_of(obs, fitting)
        next_obs = rows_of(next_obs, fitting)
        rows = rows_of(rows, fitting)
        previous_ids = previous_ids[fitting]

        self.payments.admit(slots, rows.pop(PENDING, False), rows.pop(AFTERWARDS, np.nan))
        store.write(slots, self.links.kept(obs) | rows | {"target": np.nan})
        previous_slots = np.where(previous_ids >= store.first_id, store.slots(previous_ids), -1)
        self.links.append(slots, previous_slots, obs, next_obs)
        return ids

    def _make_room(self, count: int) -> None:
        """Give out `count` ids, and evict the steps whose slots they take."""
        store = self.store
        if not self.evicts and len(store) + count > store.capacity:
            raise InputError(f"the rollout's {self.capacity} steps are taken; finish it first")
        self.links.make_room(count)
        if self.known_priorities:
            new_ids = np.arange(store.next_id - min(count, store.capacity), store.next_id)
            self.known_priorities.admit(store.slots(new_ids))

    # Extra columns

    def add_column(self, name: str, kind: ColumnKind) -> None:
        if name in self.store.columns:
            raise InputError(f"there is a column {name!r} already; choose another name")
        field = extra_field(name, kind)
        self.store.add_column(name, field)
        self.extras[name] = field

    def declare_masks(self, names: Container[str]) -> None:
        """Add the columns for action masks, if `names` shows that steps come with masks."""
        if NEXT_MASK in names and mask_size(self.action_space):
            for name in MASKS:
                if name not in self.extras:
                    self.add_column(name, (bool, (mask_size(self.action_space),)))

    def _extra_values(self, values: Mapping[str, ArrayLike], rows: int | None = None) -> Columns:
        """Every extra column, checked, for one step or `rows` of them. One not given is zero."""
        self.declare_masks(values)
        for name in values:
            if name not in self.extras:
                raise InputError(f"there is no column {name!r}; declare it with columns={{...}}")
        batch_shape = () if rows is None else (rows,)
        checked = {}
        for name, field in self.extras.items():
            if name in values:
                checked[name] = field.check(values[name], rows)
            else:
                checked[name] = np.zeros(batch_shape + field.shape, field.dtype)
        return checked

    def with_fresh_credit(self) -> "Graph":
        """A view of the same steps with a new fit of credit, which this graph does not get."""
        view = copy.copy(self)
        view.store = copy.copy(self.store)
        view.store.columns = dict(self.store.columns)
        view.credit = Credit(view)
        view.credit.fit()
        return view

    # Changing stored steps

    def end_episode(self, stream: Stream = 0) -> None:
        last_id = self.open_episodes.pop(as_stream(stream), -1)
        self._truncate(np.array([last_id]))

    def _truncate(self, ids: ndarray) -> None:
        """Mark as truncated those of the steps that are live."""
        ids = ids[self.store.holds(ids)]
        self.store.columns["truncated"][self.store.slots(ids)] = True
        if self.credit and len(ids):
            self.credit.outdate(ids)

    def pay(self, ids: ArrayLike, amounts: ArrayLike) -> ndarray:
        ids = as_ids(ids)
        amounts = _scalar_or_rows(Field.of("amounts", float), amounts, len(ids))
        amounts = np.broadcast_to(amounts, ids.shape)
        self._require_issued(ids)
        live = self.store.holds(ids)
        if live.any():
            self.payments.add(self.store.slots(ids[live]), amounts[live])
            self._outdate(ids[live], rewards_changed=True)
        return live

    def update(self, ids: ArrayLike, columns: Mapping[str, SpaceValue]) -> None:
        slots = self.live_slots(ids)
        target = Field.of("target", (float, self.store.columns["target"].shape[1:]))
        fields = {"reward": SCALAR_FIELDS["reward"], "target": target, **self.extras}
        rows: Columns = {}
        for name, value in columns.items():
            if name == "action":
                rows |= self.action_fields.flatten(value, len(slots))
            elif name in fields:
                rows[name] = _scalar_or_rows(fields[name], value, len(slots))
            else:
                raise InputError(f"cannot update {name!r}; {hint(name, [*fields, 'action'])}")
        self.store.write(slots, rows)
        if "reward" in columns or "action" in columns:
            self._outdate(self.store.ids(slots), rewards_changed="reward" in columns)

    def _outdate(self, ids: ndarray, rewards_changed: bool) -> None:
        """Note that those steps have changed, so that what follows from them is computed anew."""
        if rewards_changed:
            self._stale_from = int(ids.min(initial=self._stale_from))
            self._leaps = None
        if self.credit:
            self.credit.outdate(ids)

    # Priorities

    def prioritized(self) -> Priorities:
        """The priorities, whose trees are built at the first call."""
        if self.known_priorities is None:
            self.known_priorities = Priorities(self.capacity, self.alpha)
            self.known_priorities.admit(np.arange(len(self)))
        return self.known_priorities

    def priorities(self, ids: ArrayLike) -> ndarray:
        slots = self.live_slots(ids)
        if self.known_priorities is None:
            return np.ones(len(slots))
        return self.known_priorities.values[slots]

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        ids = as_ids(ids)
        if as_numbers("priorities", priorities).ndim == 0:
            priorities = np.full(len(ids), priorities)
        checked = self.prioritized().check(priorities, len(ids))
        self._require_issued(ids)
        live = self.store.holds(ids)
        self.prioritized().assign(self.store.slots(ids[live]), checked[live])

    # Ids and slots

    def ids(self) -> ndarray:
        return np.arange(self.store.first_id, self.store.next_id)

    def trajectories(self) -> list[ndarray]:
        store = self.store
        ids = store.ids(np.arange(len(store)))
        return [ids[slots] for slots in trajectories(store.live("successor"), store.oldest_slot)]

    def trajectory_to(self, step_id: int) -> ndarray:
        """The live ids of a step's trajectory, in time order, as far as that step."""
        predecessors = self.store.columns["predecessor"]
        slots = [self.store.slots(step_id)]
        while predecessors[slots[-1]] >= 0:
            slots.append(predecessors[slots[-1]])
        return self.store.ids(np.array(slots[::-1]))

    def oldest_first(self, rows: ndarray) -> ndarray:
        """A copy of `rows` [len, ...], from slot order into the order of the ids."""
        return np.roll(rows, -self.store.oldest_slot, axis=0)

    def live_slots(self, ids: ArrayLike) -> ndarray:
        """The slots [N] of those ids. Raises KeyError for one that is not live."""
        ids = as_ids(ids)
        self._require(ids, self.store.holds(ids))
        return self.store.slots(ids)

    def _require_issued(self, ids: ndarray) -> None:
        """Refuse an id that no step ever had. That of an evicted step passes."""
        self._require(ids, (ids >= 0) & (ids < self.store.next_id))

    def _require(self, ids: ndarray, known: ndarray) -> None:
        if not known.all():
            store = self.store
            live = f"ids {store.first_id} to {store.next_id - 1}" if len(store) else "no step"
            raise KeyError(f"id {ids[~known][0]} is not live; the memory holds {live}")

    # Reading batches

    def read(self, slots: ndarray, ends: ndarray | None = None) -> Batch:
        """A batch of the steps in `slots` [N].

        For n-step transitions, `ends` [N] holds the slot of each one's last step, which then gives
        `next_obs`, `next_id`, the next action mask and the end flags.
        """
        store = self.store
        if ends is None:
            ends = slots
        successors = store.columns["successor"][ends]
        batch = {
            "id": store.ids(slots),
            "obs": self.read_obs(slots),
            "action": self.read_actions(slots),
            "next_obs": self.read_next_obs(ends),
            "next_id": np.where(successors < 0, -1, store.ids(successors)),
            **store.read(("terminated", "truncated"), ends),
            **store.read(("reward", "target"), slots),
            "mc_return": self.monte_carlo(slots),
            **store.read(self.extras, slots),
        }
        if NEXT_MASK in self.extras:
            batch |= store.read([NEXT_MASK], ends)
        if self.credit:
            batch[CREDIT] = self.credit.values()[slots]
        if self.payments.in_use:
            _, batch["pending"] = self.payments.of(slots)
        return batch

    def read_obs(self, slots: ndarray) -> Any:
        """The observations [N, ...] of those steps, nested as their space is."""
        return self.obs_fields.nest(self.links.obs(slots))

    def read_next_obs(self, slots: ndarray) -> Any:
        """The next observations [N, ...] of those steps, nested as their space is."""
        return self.obs_fields.nest(self.links.next_obs(slots))

    def read_actions(self, slots: ndarray) -> Any:
        """The actions [N, ...] of those steps, nested as their space is."""
        return self.action_fields.nest(self.store.read(self.action_fields.fields, slots))

    def blank(self, rows: int) -> Batch:
        """A batch of steps that are as near to zero as their spaces allow, to try functions on."""
        obs = self.obs_fields.nest(_blank_columns(self.obs_fields.fields, rows))
        action = self.action_fields.nest(_blank_columns(self.action_fields.fields, rows))
        others = _blank_columns(SCALAR_FIELDS | self.extras, rows)
        return {"obs": obs, "action": action, "next_obs": obs, **others}

    def batch_rows(self) -> int:
        """How many rows a user's function is given at once."""
        row_bytes = sum(field.nbytes for field in self.obs_fields.fields.values())
        fitting = _MAX_BATCH_BYTES // max(row_bytes, 1)
        return min(SWEEP_BATCH, max(fitting, 1))

    def chunks(self, count: int) -> Iterator[slice]:
        """Slices that cut `count` rows into batches for a user's function."""
        size = self.batch_rows()
        for begin in range(0, count, size):
            yield slice(begin, begin + size)

    # Rewards and returns

    def earned(self) -> ndarray:
        """The rewards [len] that targets are made of: credit, if rewards are redistributed.

        A step whose payment is unknown is given the mean payment.
        """
        rewards = self.credit.values() if self.credit else self.store.live("reward")
        unknown = self.unknown_slots()
        if len(unknown):
            rewards = rewards.copy()
            rewards[unknown] += self.payments.usual()
        return rewards

    def unknown_slots(self) -> ndarray:
        """The steps that await a payment which credit cannot predict. None of them is learnt."""
        pending = self.payments.pending_slots()
        if self.credit and self.credit.guesses_payments:
            return pending[:0]
        return pending

    def known_successors(self) -> ndarray:
        """The successors [len] that a return goes on to: -1 before a step in `unknown_slots`."""
        successors = self.store.live("successor")
        unknown = self.unknown_slots()
        if len(unknown):
            return np.where(np.isin(successors, unknown), -1, successors)
        return successors

    def mask_unknown(self, slots: ndarray, weights: ndarray) -> ndarray:
        """The importance weights [N] of those steps, with 0 for each in `unknown_slots`."""
        if not self.payments.in_use:
            return weights
        return np.where(np.isin(slots, self.unknown_slots()), 0.0, weights)

    def linked_steps(self, rewards: ndarray) -> Steps:
        """All steps as a sweep takes them, with those rewards [len]."""
        return Steps(
            rewards=rewards,
            terminated=self.store.live("terminated"),
            successors=self.known_successors(),
            start=self.store.oldest_slot,
        )

    def credited(self) -> Credit:
        """The column of redistributed rewards, which the first call adds."""
        if self.credit is None:
            if CREDIT in self.extras:
                raise InputError(f"credit is kept in a column {CREDIT!r}; rename your own")
            self.credit = Credit(self)
        return self.credit

    def has_credit_in_use(self) -> bool:
        """Whether the steps' credit differs from their rewards."""
        return self.credit is not None and self.credit.finding.in_use

    def has_noisy_rewards(self) -> bool:
        """Whether credit's last fit found that the rewards are mostly noise."""
        return self.credit is not None and self.credit.finding.noisy

    def forget_credit(self) -> None:
        """Go back to the rewards as they were paid."""
        if self.credit:
            self.credit = None
            del self.store.columns[CREDIT]
            del self.store.columns[CLOSES]

    def monte_carlo(self, slots: ndarray) -> ndarray:
        """The Monte Carlo returns [N] of those steps. Stale ones are brought up to date first."""
        store = self.store
        stale = min(store.next_id - self._stale_from, len(store))  # so many of the newest steps
        self._stale_from = store.next_id
        if self.gamma == 1:
            return self._undiscounted_returns(slots, stale)
        returns = store.live("mc_return")
        if stale:
            refresh_monte_carlo(
                returns,
                rewards=store.live("reward"),
                successors=store.live("successor"),
                predecessors=store.live("predecessor"),
                newest=store.slots(store.next_id - 1),
                count=stale,
                gamma=self.gamma,
            )
        return returns[slots]

    def _undiscounted_returns(self, slots: ndarray, stale: int) -> ndarray:
        """With gamma=1 a new reward changes every return before it, so partial sums are kept."""
        store = self.store
        if self._leaps is None:
            self._leaps = np.zeros(self.capacity, np.int32)
            stale = len(store)
        stale_slots = store.slots(store.next_id - 1 - np.arange(stale))
        self._leaps[stale_slots] = stale_slots
        returns = sums_to_the_end(
            np.concatenate([stale_slots, slots]),
            rewards=store.live("reward"),
            successors=store.live("successor"),
            leaps=self._leaps,
            sums=store.live("mc_return"),
        )
        return returns[stale:]


def _scalar_or_rows(field: Field, value: SpaceValue, rows: int) -> ndarray:
    """`value`, checked: one scalar for all the rows, or a row for each."""
    is_scalar = as_numbers(field.name, value).ndim == 0
    return field.check(value, None if is_scalar else rows)


def _blank_columns(fields: Mapping[str, Field], rows: int) -> Columns:
    """Columns of zeros; a discrete one holds its lowest value."""
    columns = {}
    for name, field in fields.items():
        lowest = field.bounds[0] if field.bounds else 0
        columns[name] = np.full((rows, *field.shape), lowest, field.dtype)
    return columns
