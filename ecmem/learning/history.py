"""An agent's history: a twin of its learner, which sees what is remembered beside each observation.

The twin is made only once a past has been chosen, so where nothing is remembered nothing of the
agent changes. It draws from the agent's memory. The agent's own networks act wherever no state is
given, and learn from the twin's critic: the mean of its values over the pasts that an
observation may have had, as in QMDP (Littman et al., 1995). Values that they bootstrapped by
themselves would miss whatever an action does to the hidden state.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.actions import extent_of, set_extent
from ecmem.core.batches import Batch
from ecmem.core.encoders import ObservationEncoder
from ecmem.core.errors import InputError
from ecmem.core.masks import MASK, allowed
from ecmem.history.evidence import Gain, choose_past, is_test_due
from ecmem.history.past import AUTO, NOTHING, HistorySettings, Past, Tracker
from ecmem.history.policy import Remembering
from ecmem.history.rivals import MAX_STATE
from ecmem.history.stored import WithHistory, window_for, without_history
from ecmem.learning.drawing import Replay
from ecmem.learning.recipe import Recipe
from ecmem.memory.graph import Stream
from ecmem.memory.sweeping import ValueFunction
from ecmem.policy.base import Observations

HISTORY_COLUMN = "history"

_MAX_CATCH_UP = 4000  # the updates that a new twin makes at once
_TURNS_FOR_A_LESSON = 4  # the agent's own networks only copy the twin, and need fewer updates
_LESSON_SHARE = 1 / 8  # of the stored steps, that those are drawn from
_MIN_LESSON_STEPS = 2000
_TWIN_MEMORY_SIZE = 1024  # it stores no steps of its own

_PLAIN_SETTINGS = "hindsight", "merge", "extra_losses"  # which work on steps with no history
# These may be written for the environment's own observations, so only a number gives them others.
_NETWORK_SETTINGS = "policy_network", "critic_network"

State = Mapping[str, Any] | None  # of a history; None is that of a run from before there was any


def obstacle(recipe: Recipe, observation_space: spaces.Space) -> str | None:
    """What keeps that agent from having a history, if anything does."""
    settings = recipe.settings
    names = _PLAIN_SETTINGS + _NETWORK_SETTINGS if settings["history"] == AUTO else _PLAIN_SETTINGS
    for name in names:
        if settings.get(name):
            return f"the setting {name}"
    if recipe.needs_data or not (recipe.replay and recipe.replay.kind is Replay):
        return "an agent that learns from demonstrations, data alone, neighbours or shards"
    if not (recipe.targets and recipe.targets.draws_chains):
        return "targets from sweeps of the whole memory"
    if recipe.targets.rule.function:
        return "a target_rule of your own"
    if ObservationEncoder(observation_space, settings["convolutions"]).images:
        return "images, for which there is frame_stack"
    return None


class History:
    """Gives an agent's policy the twin's, once there is one.

    Args:
        agent: an off-policy learner, or an `ActingCopy`.
        make_twin: makes an agent of the same kind, from two spaces and a `recipe`.

    Attributes:
        past: what is remembered.
        twin: None while that is nothing.
        gains: of the rival pasts, in the contests that chose this one.
        chooses: whether the past may change: by evidence, or by a state that is loaded.
    """

    tracker: Tracker

    def __init__(self, agent: Any, make_twin: Callable[..., Any]) -> None:
        self._agent = agent
        self._make_twin = make_twin
        self._memoryless = agent.policy.greedy, agent.policy.current
        self.past = NOTHING
        self.gains: tuple[Gain, ...] = ()
        self.twin: Any = None
        self.chooses = isinstance(agent.config, HistorySettings) and bool(agent.config.history)

    def load_state_dict(self, state: State) -> None:
        if self._adopt(state):
            assert state
            self.twin.load_state_dict(state["twin"])
        if state and self.chooses:
            self.gains = tuple(Gain(**gain) for gain in state["gains"])

    def load_acting_state(self, state: State) -> None:
        """A state with no history, such as a snapshot of the critics, leaves the twin as it is."""
        if state and self._adopt(state):
            self.twin.load_acting_state(state["twin"])

    def _adopt(self, state: State) -> bool:
        """Take that state's past, unless the settings fix another. True if its twin fits."""
        past = Past.from_state(state["past"]) if state else NOTHING
        if self.chooses and past != self.past:
            self._remember(past)
        return past == self.past and self.twin is not None

    def _remember(self, past: Past) -> None:
        """Begin anew, with a twin that has learnt nothing."""
        agent = self._agent
        greedy, current = self._memoryless
        twin = None
        if past != NOTHING:
            self.tracker = Tracker(past, agent.observation_space, agent.action_space)
            twin = self._twin_for(self.tracker)
            greedy = Remembering(greedy, twin.policy.greedy, self.tracker)
            current = Remembering(current, twin.policy.current, self.tracker)
        self.past = past
        self.twin = twin
        agent.policy.greedy = greedy
        agent.policy.current = current

    def _twin_for(self, tracker: Tracker) -> Any:
        """A new agent for what that tracker shows, without the parts that the first one runs."""
        agent = self._agent
        recipe = agent.recipe.with_config(
            history=False,
            exploration=None,
            annotate=None,
            relabel=None,
            novelty=0.0,
            narrow_amounts=False,
            memory_size=min(_TWIN_MEMORY_SIZE, agent.config.memory_size),
            memory_dir=None,
        )
        return self._make_twin(tracker.shown_space, agent.action_space, recipe=recipe)


def gains_of(agent: object) -> tuple[Gain, ...]:
    """Those of the pasts that were tried for that agent, which may be of any kind."""
    history = getattr(agent, "history", None)
    return history.gains if isinstance(history, History) else ()


class _Informed(NamedTuple):
    """A twin, and the view of the agent's memory that it reads."""

    twin: Any
    steps: WithHistory


class LearntHistory(History):
    """The history of an off-policy learner, which chooses the past and trains the twin."""

    def __init__(self, agent: Any, seed: int) -> None:
        self._tested_at = 0  # the agent's steps
        self._snapshot: State = None  # while one is loaded
        self._of_snapshot: _Informed | None = None
        self._forget_steps()
        twin_seed = int(np.random.SeedSequence([seed, 1]).generate_state(1)[0])
        super().__init__(agent, partial(agent.recipe.kind, seed=twin_seed))

        wanted = agent.config.history
        cause = obstacle(agent.recipe, agent.observation_space) if wanted else None
        is_narrow = spaces.flatdim(agent.observation_space) <= MAX_STATE
        self.chooses = wanted == AUTO and is_narrow and not cause
        if wanted in (AUTO, False):
            return
        if cause:
            raise InputError(f"history={wanted} does not work with {cause}; leave one of them out")
        self._remember(window_for(agent.memory, wanted))

    def _forget_steps(self) -> None:
        self._view: WithHistory | None = None
        self._heads: Mapping[str, Any] | None = None  # for the next view
        self._measured = 0  # the twin's encoder has been shown the ids below this
        self._answered: set[int] = set()  # the open episodes' last ids that `act` has followed on
        self._asked_at = -1  # the agent's steps at the last `act`

    def _remember(self, past: Past) -> None:
        super()._remember(past)
        self._forget_steps()
        agent = self._agent
        averaged = agent.config.policy_average
        if self.twin:
            self.twin.exploration.guided = True  # the agent's own explorer does all the exploring
            self.twin.bootstrap.relabel = agent.bootstrap.relabel
            averaged = math.ceil(averaged / _TURNS_FOR_A_LESSON)  # so that it spans as many steps
        agent.updater.config = replace(agent.config, policy_average=averaged)

    def _steps(self) -> WithHistory:
        """The agent's memory as the twin sees it."""
        memory = self._agent.memory
        if self._view is None or self._view.memory is not memory:
            self._view = WithHistory(memory, self.past)
            self._view.take_heads(self._heads)
            self._heads = None
        return self._view

    # Learning

    def reconsider(self) -> None:
        """Ask the evidence whether more should be remembered, if a test is due."""
        agent = self._agent
        if not self.chooses or agent.offline or not is_test_due(agent.steps, self._tested_at):
            return
        self._tested_at = agent.steps
        past, gains = choose_past(agent.memory.graph, self.past)
        if self.past == NOTHING:
            self.gains = gains
        elif past != self.past:
            self.gains += gains
        if past != self.past:
            self._remember(past)

    def run_round(self) -> dict[str, float]:
        """Make the twin's updates, and in some rounds the agent's own. Returns the metrics."""
        agent = self._agent
        twin = self.twin
        steps = self._steps()
        twin.steps = agent.steps
        twin.memory = agent.memory
        set_extent(twin.actions, extent_of(agent.actions))
        self._measure(steps)

        is_new = not twin.updates
        catching_up = min(agent.updates, _MAX_CATCH_UP) if is_new else 0
        for _ in range(1 + catching_up // twin.round_updates):
            updates = range(twin.updates, twin.updates + twin.round_updates)
            stored = agent.experience._replace(memory=steps, updates=updates)
            batch = twin.draw(stored)
            metrics = twin.learn_from(batch, stored)

        # A turn is long enough to hold one of the policy's delayed updates.
        turn = agent.updates // max(agent.round_updates, agent.algorithm.policy_delay)
        if turn % _TURNS_FOR_A_LESSON == 0:
            agent.learn_from(self._lesson(batch), agent.experience)
        else:
            drawn = without_history(batch)
            agent.exploration.learn(drawn, agent.memory.graph, agent.steps, agent.config.gamma)
            agent.updates += agent.round_updates
        for name in twin.exploration.metrics(twin.steps):
            del metrics[name]
        return metrics | agent.exploration_metrics()

    def _lesson(self, drawn: Batch) -> Batch:
        """As many steps as the twin has `drawn`, with shuffled actions and its values as targets.

        The actions that were really taken depend on the past, and so would be credited with it.
        The steps are among the newest, whose pasts are a good policy's and no explorer's.
        """
        twin = self.twin
        steps = self._steps()
        store = steps.memory.graph.store
        newest = min(max(int(_LESSON_SHARE * len(store)), _MIN_LESSON_STEPS), len(store))
        ids = twin.rng.integers(store.next_id - newest, store.next_id, len(drawn["id"]))
        batch = steps.get(ids)
        encoded = twin.rng.permutation(twin.actions.encode(batch["action"]))
        if MASK in batch:
            encoded = twin.actions.obey(encoded, allowed(batch[MASK]), twin.rng)
        actions = twin.actions.decode(encoded)
        values = twin.values({"obs": batch["obs"], "action": actions})
        if values is None:  # an algorithm of the user's need not have `critique`
            return without_history(drawn)
        targets = np.empty_like(drawn["target"])
        targets.T[:] = values  # under the twin rule, for both of its columns
        lesson = {"action": actions, "target": targets, "weight": np.ones(len(ids))}
        return without_history(batch) | lesson

    def metrics(self) -> dict[str, float]:
        """The width of the state, where there is one or may come to be."""
        if self.twin:
            return {HISTORY_COLUMN: float(self.tracker.size)}
        return {HISTORY_COLUMN: 0.0} if self.chooses else {}

    def _measure(self, steps: WithHistory) -> None:
        """Standardise the twin's inputs by the new steps too."""
        graph = steps.memory.graph
        ids = np.arange(max(self._measured, graph.store.first_id), graph.store.next_id)
        self._measured = graph.store.next_id
        if self.twin.config.observation_norm:
            for chunk in graph.chunks(len(ids)):
                self.twin.encoder.include(steps.obs(graph.store.slots(ids[chunk])))

    # Acting

    def state_at(self, obs: Observations, stream: Stream | None) -> ndarray | None:
        """For `act`: the state [1, S] of the observed episode that has come to `obs` [1, ...].

        If none has, an episode begins. But a program that acts again and again with no step
        observed, and names no stream, gives no history to act on. For it the state is None.
        """
        ids = self._steps().steps_that_led_to(obs, stream)
        follows_a_step = self._asked_at != self._agent.steps
        self._asked_at = self._agent.steps
        if stream is None and not follows_a_step:
            ids = ids[~np.isin(ids, list(self._answered))]
            if not len(ids):
                return None
        else:
            self._answered = set()
        if not len(ids):
            return self.tracker.initial(1)
        self._answered.add(int(ids[0]))
        return self._steps().states_after(ids[:1])

    def describe(self) -> str:
        """The log's line for a change in `HISTORY_COLUMN`."""
        if self.twin is None:
            return "History is off."
        return f"History is on: the policy remembers {self.tracker.describe()}."

    # Valuing

    def critiqued(self, batch: Batch) -> Batch | None:
        """The twin's `critiqued` of those steps, if there is a twin and their pasts can be told."""
        informed = self._informed()
        shown = informed.steps.obs_of(batch) if informed else None
        if informed is None or shown is None:
            return None
        return informed.twin.critiqued(batch | {"obs": shown})

    def value_fn(self) -> ValueFunction:
        """The twin's, for a sweep of the agent's memory. Any noise is by the agent's generator."""
        twin = self.twin
        of_shown = twin.bootstrap.value_fn

        @wraps(of_shown)  # a sweep reads the names of its arguments
        def with_the_agent_s_noise(shown: ndarray, **keywords: ndarray) -> object:
            own = twin.rng
            twin.rng = self._agent.rng
            try:
                return of_shown(shown, **keywords)
            finally:
                twin.rng = own

        return self._steps().informed(with_the_agent_s_noise)

    def _informed(self) -> _Informed | None:
        if self._snapshot is not None:
            return self._of_snapshot
        return _Informed(self.twin, self._steps()) if self.twin else None

    def load_snapshot(self, state: State) -> None:
        """Value steps by the twin of that snapshot, or by the present one again if it is None."""
        self._snapshot = state
        self._of_snapshot = None
        if state and state["twin"]:
            steps = WithHistory(self._agent.memory, Past.from_state(state["past"]))
            twin = self._twin_for(steps.tracker)
            twin.load_acting_state(state["twin"])
            self._of_snapshot = _Informed(twin, steps)

    # State

    def described(self, state_of: Callable[[Any], dict[str, Any] | None]) -> dict[str, Any]:
        """The past, with what that function gives of any twin."""
        return {"past": self.past.state_dict(), "twin": state_of(self.twin) if self.twin else None}

    def state_dict(self) -> dict[str, Any]:
        state = self.described(type(self._agent).state_dict)
        state["gains"] = [gain._asdict() for gain in self.gains]
        state["tested_at"] = self._tested_at
        state["measured"] = self._measured
        state["heads"] = self._heads
        if self._view:
            state["heads"] = self._steps().heads()
        return state

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._forget_steps()
        self._tested_at = state["tested_at"] if state else 0
        if state and Past.from_state(state["past"]) == self.past:
            self._measured = state["measured"]
            self._heads = state["heads"]

    def warm_start(self, state: State) -> None:
        """Take over another run's past and twin, where the settings allow that past."""
        if self._adopt(state):
            assert state
            self.twin.warm_start(state["twin"])
