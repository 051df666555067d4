"""The training loop, fed by workers.

Each worker has one request at a time, and gets the next as the learner takes up its chunk. So at
most one chunk a worker waits, and the learner keeps to its `updates_per_step`.
"""

import pickle
from collections import deque
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium

from ecmem.distributed.cluster import Crew, connected
from ecmem.distributed.shards import NothingStoredError, ShardedMemory, end_episodes
from ecmem.distributed.worker import Blueprint, Chunk, Worker
from ecmem.envs.state import State
from ecmem.errors import InputError, WorkersFailedError
from ecmem.imports import search_path
from ecmem.returns import rules
from ecmem.training.loop import Loop
from ecmem.training.progress import Row
from ecmem.training.run import policy_state
from ecmem.training.sources import Episode

_MOST_DEATHS = 3  # in a row, with no work done in between


class Hand:
    """A worker, as the driver knows it. The evaluator is the last."""

    def __init__(self, actor: Any, index: int, life: int, deaths: int) -> None:
        self.actor, self.index, self.deaths = actor, index, deaths
        self.prefix = f"worker {life}, environment "
        self.updates = -1  # of the weights that it has
        self.request: Any = None


class RemoteLoop(Loop):
    _agent: Any  # an Ape-X agent has more than the others

    def train(self, saved: dict[str, Any] | None = None) -> None:
        config, agent = self._config, self._agent
        self._shard_count = min(agent._shard_count, config.workers or 1)
        self._lives = saved.get("lives", 0) if saved else 0
        self._waiting: deque[tuple[Any, ...]] = deque()
        self._judging: tuple[Row, dict[str, Any], Any] | None = None
        self._shards: ShardedMemory | None = None
        self._sent: tuple[int, Any] = -1, None
        self._seen = self._run._statistics
        size = (config.workers or 1) + self._shard_count + 1
        with connected(config.address), closing(Crew(size)) as self._crew:
            try:
                super().train(saved)
            finally:
                if self._shards:
                    agent.shards = None

    def _begin(self, saved: dict[str, Any] | None) -> None:
        config, agent = self._config, self._agent
        super()._begin(saved)
        end_episodes(agent.memory)
        self._blueprint = self._pickled_blueprint()
        self.hands = [self._hire(index) for index in range(config.workers or 1)]
        self._judge_hand = self._hire(len(self.hands)) if config.eval_episodes else None
        if self._shard_count:
            if not agent.steps:
                agent.absorb_observations()
            self._shards = ShardedMemory(
                self._crew, agent.memory, self._shard_count, agent.rng, self._log.warn
            )
            agent.shards = self._shards
        for hand in self.hands:
            self._request(hand)
        self._run._team = self

    def _restore_environments(self, state: dict[str, Any]) -> None:
        """Workers begin new episodes."""

    def _take_step(self) -> Episode | None:
        while not self._waiting:
            self._receive()
        step, stream, columns = self._waiting.popleft()
        if self._shards:
            self._agent.steps += 1
        else:
            self._agent.observe(*step[:6], stream=stream, **columns)
        return step.episode

    def _learn(self) -> dict[str, float]:
        try:
            return super()._learn()
        except NothingStoredError:
            return {}  # the updates stay due

    def _receive(self) -> None:
        requests = [hand.request for hand in self.hands]
        hand = self.hands[requests.index(self._crew.first_of(requests))]
        self.hands.remove(hand)  # it goes to the back, so that no worker is favoured
        try:
            pickled = self._crew.get(hand.request)
        except self._crew.deaths:
            if self._shards:
                self._shards.end_episodes(hand.index, hand.prefix)
            end_episodes(self._agent.memory, hand.prefix)
            hand, pickled = self._replace(hand), None
        self._request(hand)
        self.hands.append(hand)
        if pickled:
            hand.deaths = 0
            self._take_chunk(hand, pickled)
        if self._judging and self._crew.ray.wait([self._judging[2]], timeout=0)[0]:
            self._settle()

    def _take_chunk(self, hand: Hand, pickled: bytes) -> None:
        agent, limit = self._agent, self._config.steps
        chunk: Chunk = pickle.loads(pickled)
        steps = chunk.steps[: None if limit is None else limit - agent.steps]
        self._seen = chunk.statistics if hand.index == 0 or not self._seen else self._seen
        if self._shards:
            self._shards.add(hand.index, pickled, len(steps), hand.prefix)
            fields = agent._obs_fields
            agent.absorb_batch(fields.nest(fields.flatten([s.obs for s in steps], len(steps))))
        for row, step in enumerate(steps):
            columns = {name: values[row] for name, values in chunk.columns.items()}
            self._waiting.append((step, f"{hand.prefix}{step.stream}", columns))

    def _request(self, hand: Hand) -> None:
        agent, first = self._agent, hand.updates < 0
        if self._sent[0] != agent.updates:
            self._sent = agent.updates, self._crew.ray.put(agent.acting_state())
        state = None if hand.updates == agent.updates else self._sent[1]
        hand.request = hand.actor.collect.remote(state, agent.steps, self._seen if first else None)
        hand.updates = agent.updates

    def _report(self) -> None:
        self._settle()
        if not self._judge_hand:
            return super()._report()
        self._run._statistics = self._seen
        self._question = self._agent.acting_state(), self._seen, self._config.eval_episodes
        state = pickle.loads(pickle.dumps(policy_state(self._run))) if self._folder else {}
        self._judging = self._row(), state, self._judge_hand.actor.evaluate.remote(*self._question)

    def _settle(self) -> None:
        """Wait for the evaluation that is under way, if any, and record it."""
        while self._judging and self._judge_hand:
            (row, state, request), hand = self._judging, self._judge_hand
            try:
                episodes = self._crew.get(request)
            except self._crew.deaths:
                self._judge_hand = self._replace(hand)
                self._judging = row, state, self._judge_hand.actor.evaluate.remote(*self._question)
                continue
            self._judging, hand.deaths = None, 0
            self._record(row, episodes, partial(dict, state, progress=self._run.progress))

    def _end(self, interrupted: bool) -> None:
        self._settle()
        super()._end(interrupted)

    def _statistics(self) -> State:
        return self._seen

    def _save(self, **more: Any) -> None:
        self._settle()
        if self._shards:
            self._agent.memory = self._shards.snapshot()
        super()._save(lives=self._lives)

    def _hire(self, index: int, deaths: int = 0) -> Hand:
        self._lives += 1
        actor = self._crew.start(Worker, self._blueprint, search_path(), index, self._lives)
        return Hand(actor, index, self._lives, deaths)

    def _replace(self, hand: Hand) -> Hand:
        name = f"worker {hand.index}" if hand is not self._judge_hand else "the evaluator"
        self._crew.dismiss(hand.actor)
        if hand.deaths + 1 == _MOST_DEATHS:
            raise WorkersFailedError(
                f"{name} died {_MOST_DEATHS} times in a row; train with workers=0 to see why"
            )
        self._log.warn(f"{name} died at step {self._agent.steps}, and is replaced")
        return self._hire(hand.index, hand.deaths + 1)

    def _pickled_blueprint(self) -> bytes:
        agent, config = self._agent, replace(self._config, data=[""] * len(self._config.data))
        spec = gymnasium.registry.get(config.env or "")
        settings = agent.settings
        blueprint = Blueprint(
            type(agent), settings, config, self._run._env, spec, rules.registered()
        )
        try:
            return self._crew.ray.cloudpickle.dumps(blueprint)
        except Exception as error:  # anything can refuse to be pickled
            raise InputError(
                f"cannot send the environment to workers ({error!s:.100}); "
                "pass its id, or a function that makes one"
            ) from None
