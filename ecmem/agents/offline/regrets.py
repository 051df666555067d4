"""The default for a log: rival models of the actions' effects, and sweeps of regrets.

`ecmem.logs.methods.learner` has the method. It needs no TensorFlow, and learns in one update.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray
from threadpoolctl import threadpool_limits

from ecmem.core.batches import Batch
from ecmem.core.errors import InputError
from ecmem.core.settings import setting
from ecmem.history.past import AUTO, HISTORY_MEANING, as_history
from ecmem.learning.agent import ActsByPolicy, Agent, AgentConfig
from ecmem.logs import stored
from ecmem.logs.credit import credited
from ecmem.logs.estimates import Estimate, Estimator, policy_name
from ecmem.logs.methods.episodes import MIN_EPISODES
from ecmem.logs.methods.learner import Learnt, learn
from ecmem.logs.policy import LogPolicy

_MAX_LAGS = 32
# Forward validation learns from each of these shares of the episodes, and is judged on the next.
_STAGES = (0.4, 0.7, 1.0)


@dataclass(frozen=True)
class RegretsConfig(AgentConfig):
    history: object = setting(AUTO, HISTORY_MEANING)
    extrapolate: bool = setting(False, "Let it take an action in states where the log never did.")

    def __post_init__(self) -> None:
        super().__post_init__()
        history = as_history(self.history)
        if isinstance(history, int) and history > _MAX_LAGS:
            raise InputError(
                f"history must be auto, false or a number of steps up to {_MAX_LAGS}, "
                f"not {self.history!r:.60}"
            )
        object.__setattr__(self, "history", history)

    @property
    def lags(self) -> int | None:
        """The number of earlier steps, or None for `auto`."""
        return None if self.history == "auto" else int(self.history)  # type: ignore[call-overload]


class Regrets(ActsByPolicy, Agent):
    """Its `policy` is what it has learnt. Before its update, that takes the first action."""

    Config = RegretsConfig
    needs_data = True
    offline_steps = None
    config: RegretsConfig
    policy: LogPolicy  # type: ignore[assignment]

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        if not stored.is_tabular(self.observation_space, self.action_space):
            raise InputError(
                "regrets needs a row of numbers or a few categories, and a choice or one or two "
                f"amounts; for {self.observation_space} and {self.action_space}, use vem"
            )
        self._seed = int(self.rng.integers(2**63))
        self._validations: dict[bool, Estimate] = {}
        amounts = np.zeros((1, math.prod(self.action_space.shape or ())))
        if isinstance(self.action_space, spaces.Box):
            amounts = np.clip(
                amounts, self.action_space.low.ravel(), self.action_space.high.ravel()
            )
        levels = stored.levels_of(self.action_space, amounts)
        self._adopt(Learnt.of_counts(levels, spaces.flatdim(self.observation_space), np.zeros(0)))

    def update(self) -> dict[str, float]:
        """The first call learns all that there is to learn."""
        if self.updates:
            return {}
        log = stored.read(self.memory, min_episodes=1, open_too=True)
        self._adopt(self._learn(log, np.ones(log.episodes.count, bool)))
        self.updates = 1
        return {"uses_history": float(self.policy.learnt.uses_history)}

    def can_validate(self) -> bool:
        """Whether it has learnt, from enough episodes for `validation`."""
        count = len(stored.paid_episodes(self.memory)[0])
        return self.updates > 0 and count * _STAGES[0] >= MIN_EPISODES

    def validation(self, with_history: bool = True) -> Estimate:
        """An estimate from its own data, by forward validation (Luedtke and van der Laan, 2016).

        Each episode judges a policy that was learnt from earlier ones alone, in a random order.
        Unlike cross-validation's, the terms are then uncorrelated, so the interval holds.
        """
        if not self._validations:
            self._validations = self._validate()
        return self._validations[with_history]

    def values(self, batch: Batch) -> ndarray:
        values = self.embed(batch)
        taken = self.policy.codec.encode(batch["action"])
        return values[np.arange(len(values)), taken]

    def embed(self, batch: Batch) -> ndarray:
        """The value [N, K] of each level."""
        return self.policy.learnt.action_values(self.policy.inputs(batch["obs"], None))

    def warm_start(self, state: dict[str, Any]) -> None:
        """It acts as that agent did until its own update, which learns anew."""
        self._adopt(Learnt.from_state(state["learnt"]))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"learnt": self.policy.learnt.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._adopt(Learnt.from_state(state["learnt"]))

    def adopt_settings(self) -> None:
        self.updates = 0  # so that it learns again, under the new ones

    def _adopt(self, learnt: Learnt) -> None:
        self.policy = LogPolicy(learnt, self.observation_space, self.action_space)
        self._validations = {}

    def _learn(self, whole: stored.StoredLog, kept: ndarray) -> Learnt:
        """From the episodes that the mask `kept` [E] selects."""
        log = whole.episodes.only(kept)
        with threadpool_limits(1):  # or else its rounding would depend on the number of cores
            if log.is_long:
                ids = whole.steps["id"][kept[whole.episodes.ids]]
                log = credited(log, self.memory, ids, self.config.gamma)
            return learn(
                log,
                whole.levels,
                rng=np.random.default_rng(self._seed),
                gamma=self.config.gamma,
                history=self.config.lags,
                extrapolate=self.config.extrapolate,
            )

    def _validate(self) -> dict[bool, Estimate]:
        """The estimates with history and without."""
        whole = stored.read(self.memory, math.ceil(MIN_EPISODES / _STAGES[0]))
        log = whole.episodes
        place = np.random.default_rng(self._seed).permutation(log.count) / log.count
        chosen = {True: log.actions.copy(), False: log.actions.copy()}
        for begin, end in itertools.pairwise(_STAGES):
            learnt = self._learn(whole, place < begin)
            judged = (begin <= place) & (place < end)
            for with_history, levels in chosen.items():
                levels[judged[log.ids]] = learnt.along(log.only(judged), with_history)

        judged = place >= _STAGES[0]
        estimator = Estimator(whole, self.memory)
        estimates = {}
        for with_history, levels in chosen.items():
            name = f"{policy_name(self.policy, with_history)}, as learnt from other episodes"
            estimates[with_history] = estimator.of_levels(levels, name, judged=judged)
        if not self.policy.learnt.uses_history:
            estimates[False] = estimates[True]
        return estimates
