"""Random shooting: Nagabandi et al. (2018), "Neural Network Dynamics for Model-Based Deep
Reinforcement Learning with Model-Free Fine-Tuning".

At each step, random sequences of actions are played through a model, and the best one's first
action is taken.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.agents.planning.modelled import ModelConfig, Modelled, flat
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.xla import Compiled, Tensors
from ecmem.settings import setting


@dataclass(frozen=True)
class ShootingConfig(ModelConfig):
    candidates: int = setting(200, "The actions of which the best is taken.", least=1)


class RandomShooting(Modelled):
    Config = ShootingConfig

    def build(self) -> None:
        self.build_model()
        self._imagine = Compiled(self.imagine, self._device)

    def encode_actions(self, actions: ndarray) -> ndarray:
        return self.scale.to_unit(actions)

    def plans(self, rng: Any) -> ndarray:
        shape = self.config.lookahead, self.config.candidates, self.scale.size
        return rng.uniform(-1, 1, shape).astype(np.float32)

    def imagine(self, inputs: Tensors) -> list[Tensor]:
        """The ensemble's mean steps [H, N, S + 2] along plans [H, N, A]."""

        def step(before: Tensor, action: Tensor) -> Tensor:
            each = [
                self.model.step(member, before[:, :-2], action) for member in self.model.members
            ]
            return tf.add_n(each) / len(each)

        start = tf.pad(tf.tile(inputs["obs"], [self.config.candidates, 1]), [[0, 0], [0, 2]])
        return [tf.scan(step, inputs["plans"], start)]

    def act(self, obs: Any, deterministic: bool = False) -> ndarray:
        start = flat(self._obs_fields.batch_of_one(obs))
        if not (deterministic or self.updates):
            return self.scale.from_unit(self.rng.uniform(-1, 1, self.scale.size))
        # Seeded by the observation: one fixed set of plans would err the same way at every step.
        plans = self.plans(
            np.random.default_rng(start.view(np.uint32)[0]) if deterministic else self.rng
        )
        (steps,), (length, count, _) = self._imagine({"obs": start, "plans": plans}), plans.shape
        self.require_finite("an imagined step", steps)
        rows = steps.reshape(length * count, -1)
        before = np.concatenate([np.repeat(start, count, axis=0), rows[:-count, :-2]])
        rewards = self.rewards(before, plans.reshape(len(rows), -1), rows).reshape(length, count)
        going = np.cumprod(self.config.gamma * (1 - steps[:-1, :, -1]), axis=0)
        returns = rewards[0] + (going * rewards[1:]).sum(axis=0)
        return self.scale.from_unit(plans[0, returns.argmax()])

    def run_round(self) -> dict[str, float]:
        return self.fit_model()
