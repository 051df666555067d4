"""The training loop, fed by workers.

Each worker has one request at a time, and gets the next as the learner takes up its chunk. So at
most one chunk a worker waits, and the learner keeps to its `updates_per_step`.
"""

import pickle
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import gymnasium

from ecmem.core.batches import STEP, rows_of
from ecmem.core.errors import InputError, WorkersFailedError
from ecmem.core.imports import search_path
from ecmem.distributed.actors import Actor, ActorGroup, Call
from ecmem.distributed.chunks import Chunk
from ecmem.distributed.cluster import connected
from ecmem.distributed.shard import end_episodes
from ecmem.distributed.sharded_memory import NothingStoredError, ShardedMemory
from ecmem.distributed.worker import ActingState, Blueprint, Worker
from ecmem.envs.sources import Episode, Transition
from ecmem.envs.state import State
from ecmem.learning.agent import Agent
from ecmem.returns import rules
from ecmem.runs.loop import Loop
from ecmem.runs.progress import Row

_MAX_DEATHS = 3  # in a row, with no work done in between


class WorkerHandle:
    """A worker or the evaluator, as the driver knows it."""

    request: Call  # the one that it is working on

    def __init__(self, actor: Actor, index: int, life: int, deaths: int) -> None:
        self.actor = actor
        self.index = index
        self.deaths = deaths  # of those before it at this index, since one last did any work
        self.prefix = f"worker {life}, environment "  # of its streams' names
        self.chunks_requested = 0
        self.version: int | None = None  # of the weights that it was last sent


@dataclass
class Evaluation:
    """One that is under way, with the run as it stood when it began."""

    row: Row
    policy_state: dict[str, Any]  # is saved if it turns out to be the best
    arguments: tuple[ActingState, State, int]  # of `Worker.evaluate`


class RemoteLoop(Loop):
    """Takes its steps from workers' chunks, and evaluates on another worker without waiting."""

    _agent: Any  # an Ape-X agent has more than the others

    def train(self, saved: dict[str, Any] | None = None) -> None:
        self._worker_count = self._config.workers or 1
        self._shard_count = min(self._agent.shard_count, self._worker_count)
        self._shards: ShardedMemory | None = None
        self._lives = saved["lives"] if saved else 0  # how many workers have been started
        self._explorer = self._agent.explorer()
        self._statistics = self._run.statistics  # of the first worker's normalising wrappers
        self._evaluation: Evaluation | None = None

        self._chunk = Chunk({}, [], {}, {}, {})
        self._chunk_prefix = ""
        self._rows_left = range(0)  # of that chunk

        self._weights: object = None  # Ray's reference to them
        self._weights_version: int | None = None

        actor_count = self._worker_count + self._shard_count + 1
        with connected(self._config.address), closing(ActorGroup(actor_count)) as self._actors:
            try:
                super().train(saved)
            finally:
                if self._shards:
                    self._agent.shards = None

    def _begin(self, saved: dict[str, Any] | None) -> None:
        agent = self._agent
        super()._begin(saved)
        end_episodes(agent.memory)
        self._workers_blueprint = self._pickled_blueprint(self._explorer)
        self._evaluators_blueprint = self._pickled_blueprint(None)
        self.handles = [self._start_worker(index) for index in range(self._worker_count)]
        self.evaluator = None
        if self._config.eval_episodes:
            self.evaluator = self._start_worker(self._worker_count)
        if self._shard_count:
            if not agent.steps:
                agent.update_statistics()
            self._shards = ShardedMemory(
                self._actors, agent.memory, self._shard_count, agent.rng, self._log.warn
            )
            agent.shards = self._shards
        for handle in self.handles:
            self._request_chunk(handle)

    def _restore_environments(self, state: dict[str, Any]) -> None:
        """There is nothing to restore, as workers begin new episodes."""

    # Steps

    def _take_step(self) -> Episode | None:
        """Take all the steps up to the next one after which something has to happen."""
        while not self._rows_left:
            self._receive()
        count = self._steps_at_once()
        rows = slice(self._rows_left.start, self._rows_left.start + count)
        self._rows_left = self._rows_left[count:]
        if self._shards:  # which have the whole chunk already
            self._agent.steps += count
        else:
            self._store(rows)
        self._run.last_step = self._transition_at(rows.stop - 1)
        return self._run.last_step.episode

    def _store(self, rows: slice) -> None:
        agent = self._agent
        chunk = self._chunk
        first_id = agent.memory.graph.store.next_id
        streams = chunk.stream_names(rows, self._chunk_prefix)
        agent.observe_steps(rows_of(chunk.steps, rows), streams)
        chunk.pass_on_payments(rows, self._chunk_prefix, first_id, self._ledger, agent.pay)

    def _transition_at(self, row: int) -> Transition:
        chunk = self._chunk
        step = {name: rows_of(chunk.steps[name], row) for name in STEP}
        return Transition(**step, stream=chunk.streams[row], episode=chunk.episodes.get(row))

    def _steps_at_once(self) -> int:
        if self._tell.listens_to("on_step"):
            return 1
        rows = self._rows_left
        limits = [len(rows), self._agent.steps_at_once()]
        for every in (self._config.eval_every, self._config.checkpoint_every):
            if every:
                limits.append(every - self._agent.steps % every)
        limits += [last + 1 - rows.start for last in self._chunk.episodes if last in rows]
        return min(limits)

    def _learn(self) -> dict[str, float]:
        try:
            return super()._learn()
        except NothingStoredError:
            return {}  # the updates stay due

    def _receive(self) -> None:
        """Wait for any worker's chunk, or for its death, and ask it for the next."""
        first = self._actors.first_of([handle.request for handle in self.handles])
        handle = self.handles.pop(first)  # it goes to the back, so that no worker is favoured
        try:
            pickled = self._actors.get(handle.request)
        except self._actors.deaths as death:
            self._close_streams(handle)
            handle = self._replace(handle, death)
            pickled = None
        self._request_chunk(handle)
        self.handles.append(handle)
        if pickled:
            handle.deaths = 0
            self._take_chunk(handle, pickled)
        if self._evaluation and self.evaluator and self._actors.is_ready(self.evaluator.request):
            self._finish_evaluation()

    def _close_streams(self, dead: WorkerHandle) -> None:
        """End a dead worker's episodes, and tell of the payments that its environments owed."""
        memory = self._agent.memory
        end_episodes(memory, dead.prefix)
        if self._shards:
            self._shards.end_episodes(dead.index, dead.prefix)
            pending = self._shards.count_pending(dead.index, dead.prefix)
        else:
            pending = self._ledger.count_among(memory.pending(), dead.prefix)
        if pending:
            self._log.warn(
                f"the payments owed to {pending:,} pending steps are lost with worker {dead.index}"
            )

    def _take_chunk(self, handle: WorkerHandle, pickled: bytes) -> None:
        agent = self._agent
        chunk: Chunk = pickle.loads(pickled)
        count = len(chunk.streams)
        if self._config.steps is not None:
            count = min(count, self._config.steps - agent.steps)
        self._chunk = chunk
        self._chunk_prefix = handle.prefix
        self._rows_left = range(count)
        if handle.index == 0 or not self._statistics:
            self._statistics = chunk.statistics
        if self._shards:
            self._shards.add(handle.index, pickled, count, handle.prefix)
            if agent.config.observation_norm and agent.encoder.learns:
                agent.encoder.include(rows_of(chunk.steps["obs"], slice(count)))

    def _request_chunk(self, handle: WorkerHandle) -> None:
        agent = self._agent
        has_latest_weights = handle.version == self._acting_version
        weights = None if has_latest_weights else self._latest_weights()
        number = handle.chunks_requested
        statistics = self._statistics if number == 0 else None
        handle.request = Call(handle.actor, "collect", number, weights, agent.steps, statistics)
        handle.chunks_requested += 1
        handle.version = self._acting_version

    @property
    def _acting_version(self) -> int:
        """It changes with each update. Before the first, any step may change how to explore."""
        return self._agent.updates or -self._agent.steps

    def _latest_weights(self) -> object:
        """Ray's reference to them, which all the workers share."""
        agent = self._agent
        if self._weights_version != self._acting_version:
            state = agent.exploring_state() if self._explorer else agent.acting_state()
            self._weights = self._actors.ray.put(state)
            self._weights_version = self._acting_version
        return self._weights

    # Evaluations and checkpoints

    def _report(self) -> None:
        self._finish_evaluation()
        if not self.evaluator:
            super()._report()
            return
        self._snapshot()
        self._run.statistics = self._statistics
        policy_state = {}
        if self._folder:  # a copy, since training goes on
            policy_state = pickle.loads(pickle.dumps(self._run.policy_state()))
        arguments = self._agent.acting_state(), self._statistics, self._config.eval_episodes
        self._evaluation = Evaluation(self._row(), policy_state, arguments)
        self.evaluator.request = Call(self.evaluator.actor, "evaluate", *arguments)

    def _finish_evaluation(self) -> None:
        """Wait for the evaluation that is under way, if any, and record it."""
        evaluation = self._evaluation
        self._evaluation = None  # first, so that a save after its failure does not wait for it
        while evaluation and self.evaluator:
            try:
                episodes = self._actors.get(self.evaluator.request)
            except self._actors.deaths as death:
                self.evaluator = self._replace(self.evaluator, death)
                self.evaluator.request = Call(
                    self.evaluator.actor, "evaluate", *evaluation.arguments
                )
                continue
            self.evaluator.deaths = 0
            evaluation.policy_state["progress"] = self._run.progress
            self._record(evaluation.row, episodes, evaluation.policy_state.copy)
            return

    def _end(self, interrupted: bool) -> None:
        self._finish_evaluation()
        super()._end(interrupted)

    def statistics(self) -> State:
        return self._statistics

    def _save(self, **more: Any) -> None:
        self._finish_evaluation()
        if self._shards:
            self._agent.memory = self._shards.snapshot()
        super()._save(lives=self._lives)

    # Workers

    def _start_worker(self, index: int, deaths: int = 0) -> WorkerHandle:
        """The index after the last worker's is the evaluator's."""
        self._lives += 1
        is_evaluator = index == self._worker_count
        blueprint = self._evaluators_blueprint if is_evaluator else self._workers_blueprint
        actor = self._actors.start(Worker, blueprint, search_path(), index, self._lives)
        return WorkerHandle(actor, index, self._lives, deaths)

    def _replace(self, handle: WorkerHandle, death: BaseException) -> WorkerHandle:
        name = "the evaluator" if handle is self.evaluator else f"worker {handle.index}"
        self._actors.dismiss(handle.actor)
        deaths = handle.deaths + 1
        if deaths == _MAX_DEATHS:
            raise WorkersFailedError(
                f"{name} died {deaths} times in a row; train with workers=0 to see why. "
                f"Ray says: {death}"
            )
        self._log.warn(f"{name} died at step {self._agent.steps}, and is replaced")
        return self._start_worker(handle.index, deaths)

    def _pickled_blueprint(self, explorer: Callable[..., Agent] | None) -> bytes:
        run = self._run
        without_data = replace(self._config, data=[""] * len(self._config.data))
        blueprint = Blueprint(
            config=replace(run.resolved, run=without_data),
            explorer=explorer,
            env=run.env_source,
            eval_env=run.eval_source,
            spec=gymnasium.registry.get(self._config.env or ""),
            rules=rules.registered(),
        )
        try:
            return self._actors.ray.cloudpickle.dumps(blueprint)
        except Exception as error:  # anything can refuse to be pickled
            raise InputError(
                f"cannot send the environment or a part to workers ({error!s:.100}); "
                "pass its id, or a function that makes one"
            ) from None
