"""A memory's steps, as a learner with a history sees them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray
from numpy.typing import ArrayLike

from ecmem.core.batches import Batch, rows_of, same_rows
from ecmem.core.errors import InputError
from ecmem.core.machine import usable_ram
from ecmem.history.evidence import choose_past, is_test_due
from ecmem.history.past import AUTO, NOTHING, Past, Stepper, Tracker, as_history
from ecmem.history.rivals import MAX_STATE
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.schema import SpaceValue, Stream, as_stream
from ecmem.memory.storage.readers import n_step_rewards
from ecmem.memory.sweeping import OfOtherInputs, ValueFunction

# In a batch, the environment's own observations. No column can have such a name.
_PLAIN = {"obs": "plain/obs", "next_obs": "plain/next_obs"}


# In a batch of steps that are not stored: the row [N] of the step before each, or -1.
PREVIOUS = "history/previous"


def without_history(batch: Batch) -> Batch:
    """A batch that `WithHistory` has drawn, with the environment's own observations."""
    return batch | {name: batch[key] for name, key in _PLAIN.items()}


def window_for(memory: EpisodicMemory, steps: int) -> Past:
    """A window of so many steps, unless its states for a full memory could not fit in RAM."""
    past = Past(obs_window=steps, action_window=steps)
    size = 4 * Tracker(past, memory.observation_space, memory.action_space).size * memory.capacity
    if size > usable_ram():
        raise InputError(
            f"this history needs {size / 1e9:,.0f} GB of RAM; lower history or the memory's size"
        )
    return past


class WithHistory:
    """A view of a memory, in which each observation comes with what is remembered of its episode.

    Each `obs` and `next_obs` is a float32 vector: the flat observation, and then a state that sums
    up the earlier steps. A batch has the environment's own as `plain/obs` and `plain/next_obs`.
    The states come from a forward sweep along the links. The memory is not changed.

    Args:
        memory: whose steps it shows. Go on adding steps to that.
        history: "auto" remembers what held-out episodes show to matter, as `update` finds it. A
            number remembers the observations and actions of so many steps, and False nothing.
    """

    def __init__(self, memory: EpisodicMemory, history: str | int | Past = AUTO) -> None:
        if not isinstance(memory, EpisodicMemory):
            raise InputError(f"memory must be an EpisodicMemory, not {memory!r:.60}")
        if memory.merge:
            raise InputError("a history needs single trajectories; leave the memory's merge out")
        self.memory = memory
        self._graph = memory.graph
        self._tested_at = 0  # the next id at the last test of the evidence
        self._chooses = False
        if not isinstance(history, Past):
            steps = as_history(history)
            is_narrow = spaces.flatdim(memory.observation_space) <= MAX_STATE
            self._chooses = steps == AUTO and is_narrow
            history = NOTHING if isinstance(steps, str) else window_for(memory, steps)
        self._remember(history)

    @property
    def size(self) -> int:
        """The width of each vector that it shows."""
        return self.tracker.shown_size

    @property
    def remembered(self) -> str:
        """What is remembered, in words; empty if nothing."""
        return self.tracker.describe()

    def update(self) -> bool:
        """Weigh the evidence, if the steps have doubled. It is cheap to call at every step.

        Returns whether more is now remembered. Then `size` and the meaning of the vectors have
        changed, so make new networks, and let them catch up on the stored steps.
        """
        steps = self._graph.store.next_id
        if not (self._chooses and is_test_due(steps, self._tested_at)):
            return False
        self._tested_at = steps
        past = choose_past(self._graph, self.tracker.past).past
        if past == self.tracker.past:
            return False
        self._remember(past)
        return True

    def show(self, obs: SpaceValue, stream: Stream = 0) -> ndarray:
        """The vector [size] to act on, in an episode whose steps are being added to the memory.

        Args:
            obs: one observation. Unless the stream's last step led to it, it begins an episode.
            stream: as for `memory.add`.
        """
        batch = self._graph.obs_fields.batch_of_one(obs)
        ids = self.steps_that_led_to(batch, as_stream(stream))
        state = self.states_after(ids) if len(ids) else self.tracker.initial(1)
        return self.tracker.shown(state, batch)[0]

    def stepper(self) -> Stepper:
        """What shows the vectors of episodes that are not stored, as in evaluation."""
        return Stepper(self.tracker, self._graph.obs_fields, self._graph.action_fields)

    def get(self, ids: ArrayLike) -> Batch:
        """As `memory.get`.

        Args:
            ids: the live steps to read, [N].
        """
        return self._shown(self.memory.get(ids))

    def sample(self, n: int, *, n_step: int | None = None, **options: Any) -> Batch:
        """As `memory.sample`.

        Args:
            n: the number of steps.
            n_step: the rewards to sum, with `next_obs` of the last step that is summed.
            **options: any other argument of `memory.sample`, but for `hindsight`.
        """
        _refuse_hindsight(options)
        self._stop_spreading()
        return self._shown(self.memory.sample(n, n_step=n_step, **options), n_step)

    def sample_targets(self, n: int, value_fn: ValueFunction, **options: Any) -> Batch:
        """As `memory.sample_targets`.

        Args:
            n: the number of steps.
            value_fn: is given the vectors [N, size] of the next observations.
            **options: any other argument of `memory.sample_targets`, but for `hindsight`.
        """
        _refuse_hindsight(options)
        self._stop_spreading()
        return self._shown(self.memory.sample_targets(n, self.informed(value_fn), **options))

    def informed(self, value_fn: ValueFunction) -> ValueFunction:
        """That function of vectors, in a form that `memory.sweep` and `memory.reach` take.

        Args:
            value_fn: is given the vectors [N, size] of the next observations.
        """
        if not callable(value_fn):
            raise InputError(f"value_fn must be a function of next_obs, not {value_fn!r:.60}")
        return OfOtherInputs(value_fn, read=self.next_obs)

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        """As `EpisodicMemory.update_priorities`."""
        self.memory.update_priorities(ids, priorities)

    def _stop_spreading(self) -> None:
        """Keep credit from blurring what rests on the past, which its models cannot see."""
        if self._graph.credit and self.tracker.past != NOTHING:
            self._graph.credit.stop_spreading()

    def state_dict(self) -> dict[str, Any]:
        """What is remembered, and the few states that the stored steps no longer tell."""
        return {
            "past": self.tracker.past.state_dict(),
            "tested_at": self._tested_at,
            "heads": self.heads(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on as the view did whose `state_dict` that is.

        Args:
            state: that `state_dict`. Save the memory at the same time.
        """
        self._remember(Past.from_state(state["past"]))
        self._tested_at = state["tested_at"]
        self.take_heads(state["heads"])

    # The forward sweep

    def _remember(self, past: Past) -> None:
        memory = self.memory
        self.tracker = Tracker(past, memory.observation_space, memory.action_space)
        self._states = self.tracker.initial(0)  # after each step, by slot
        self._swept = 0  # the ids below this have their states

    def sweep(self) -> None:
        """Give the new steps their states."""
        store = self._graph.store
        if self._swept < store.next_id:
            self._sweep(np.arange(max(self._swept, store.first_id), store.next_id))

    def _sweep(self, ids: ndarray) -> None:
        graph = self._graph
        store = graph.store
        self._make_room()
        for chunk in graph.chunks(len(ids)):
            slots = store.slots(ids[chunk])
            previous = store.columns["predecessor"][slots]
            steps = graph.read_obs(slots), graph.read_actions(slots)
            self.tracker.sweep(self._states, slots, previous, *steps)
        self._swept = store.next_id

    def _make_room(self) -> None:
        store = self._graph.store
        if len(self._states) < len(store):
            rows = min(2 * len(store), store.capacity) - len(self._states)
            self._states = np.concatenate([self._states, self.tracker.initial(rows)])

    def heads(self) -> dict[str, Any]:
        """The states that no sweep could make again: of steps whose predecessors were evicted."""
        self.sweep()
        store = self._graph.store
        is_head = store.live("predecessor") < 0
        slots = np.flatnonzero(is_head & (self._states[: len(store), 0] > 1))
        span = [store.first_id, store.next_id]
        return {"span": span, "ids": store.ids(slots), "states": self._states[slots]}

    def take_heads(self, heads: Mapping[str, Any] | None) -> None:
        """Sweep on from the `heads` of an earlier view, if that was of the same steps."""
        store = self._graph.store
        if heads and heads["span"] == [store.first_id, store.next_id]:
            self._make_room()
            self._states[store.slots(heads["ids"])] = heads["states"]
            self._sweep(np.setdiff1d(self._graph.ids(), heads["ids"]))

    # Reading

    def steps_that_led_to(self, obs: SpaceValue, stream: Stream | None) -> ndarray:
        """The last ids of the open episodes, of that stream or any, that are at `obs` [1, ...]."""
        graph = self._graph
        ids = np.array(
            [x for name, x in graph.open_episodes.items() if stream in (None, name)], int
        )
        ids = np.sort(ids[graph.store.holds(ids)])
        if not len(ids):
            return ids
        ends = graph.read_next_obs(graph.store.slots(ids))
        return ids[same_rows(ends, rows_of(obs, np.zeros(len(ids), int)))]

    def states_after(self, ids: ndarray) -> ndarray:
        """The state [N, S] at the next observation of each of those steps."""
        self.sweep()
        return self._states[self._graph.store.slots(ids)]

    def obs(self, slots: ndarray) -> ndarray:
        """What is shown [N, size] at those steps."""
        self.sweep()
        previous = self._graph.store.columns["predecessor"][slots]
        states = np.where(previous[:, None] < 0, 0, self._states[previous])
        return self.tracker.shown(states, self._graph.read_obs(slots))

    def obs_of(self, batch: Batch) -> ndarray | None:
        """What is shown [N, size] at a batch's steps, if it is of this memory or has `PREVIOUS`."""
        graph = self._graph
        if PREVIOUS in batch:
            states = self.tracker.before(batch[PREVIOUS], batch["obs"], batch["action"])
            return self.tracker.shown(states, batch["obs"])
        if "id" not in batch or not np.all(graph.store.holds(batch["id"])):
            return None
        slots = graph.store.slots(batch["id"])
        return self.obs(slots) if same_rows(graph.read_obs(slots), batch["obs"]).all() else None

    def next_obs(self, slots: ndarray) -> ndarray:
        """What is shown [N, size] after those steps."""
        self.sweep()
        return self.tracker.shown(self._states[slots], self._graph.read_next_obs(slots))

    def _shown(self, batch: Batch, n_step: int | None = None) -> Batch:
        graph = self._graph
        slots = graph.store.slots(batch["id"])
        last_slots = slots
        if n_step:
            links = graph.known_successors()
            _, _, last_slots = n_step_rewards(graph.earned(), links, slots, n_step, graph.gamma)
        plain = {key: batch[name] for name, key in _PLAIN.items()}
        return batch | plain | {"obs": self.obs(slots), "next_obs": self.next_obs(last_slots)}


def _refuse_hindsight(options: Mapping[str, object]) -> None:
    if options.get("hindsight"):
        raise InputError("a history holds the goals that were really set; leave hindsight out")
