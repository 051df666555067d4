"""GAIL: Ho and Ermon (2016), "Generative Adversarial Imitation Learning".

A discriminator D tells the demonstrations from the agent's steps, and -log(1 - D) is the reward.
The memory is relabelled before each round, so n-step returns, GAE and sweeps see today's rewards.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ecmem.agents.imitation.imitator import Imitator
from ecmem.agents.overlay import OverlaySettings
from ecmem.memory.features import flatten
from ecmem.memory.graph import Batch
from ecmem.networks.adam import Adam
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.perceptron import Perceptron
from ecmem.networks.xla import InChunks, Tensors
from ecmem.settings import setting

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class GAILSettings(OverlaySettings):
    discriminator_hidden: tuple[int, ...] = setting((64, 64), "Its hidden layers.", least=1)
    discriminator_rate: float = setting(1e-3, "Its step size.", above=0)
    discriminator_updates: float = setting(0.1, "Its updates for each environment step.", above=0)
    gradient_penalty: float = setting(0.1, "The cost of its squared slope.", least=0)
    rival_steps: int = setting(5000, "The newest steps that it tells the data from.", least=1)
    relabel_steps: int = setting(50_000, "Older steps that are relabelled in a round.", least=1)


class GAIL(Imitator):
    Own: ClassVar[type[OverlaySettings]] = GAILSettings

    def build(self) -> None:
        super().build()  # type: ignore[safe-super]
        self._action_size = self.inputs_of(None)["action"].shape[1]
        self.discriminators = self.make_discriminators()
        variables = [variable for part in self.discriminators for variable in part.variables]
        self.discriminator_optimizer = Adam(variables, self.own.discriminator_rate)
        self._discriminate = self.fuse(self.update_discriminator, finish=None)
        self._reward = InChunks(self._reward_of_columns, _ROWS_AT_ONCE, self._device)

    def discriminator(self, extra_inputs: int) -> Perceptron:
        sizes = self.encoder.size + extra_inputs, *self.own.discriminator_hidden, 1
        return Perceptron(sizes, "none", self.rng, images=self.encoder.images)

    def make_discriminators(self) -> list[Perceptron]:
        return [self.discriminator(self._action_size)]

    def score(self, rows: Tensors) -> Tensor:
        """The learnt part of D's logit [N]."""
        return self.discriminators[0](tf.concat([rows["obs"], rows["action"]], axis=1))[:, 0]

    def logit(self, rows: Tensors) -> Tensor:
        return self.score(rows)

    def reward(self, rows: Tensors) -> Tensor:
        return tf.math.softplus(self.score(rows))

    def update_discriminator(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """The first half of a batch is demonstrations."""
        half = batch["obs"].shape[0] // 2
        labels, share = tf.repeat([1.0, 0.0], half), batch["share"][:half]
        between = {
            k: share * v[:half] + (1 - share) * v[half:] for k, v in batch.items() if k != "taken"
        }

        def loss() -> tuple[Tensor, Tensor]:
            losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, self.logit(batch))
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(inputs := [between[name] for name in ("obs", "action", "next_obs")])
                scores = self.score(between)
            slopes = [slope for slope in tape.gradient(scores, inputs) if slope is not None]
            penalty = tf.reduce_sum(tf.square(tf.concat(slopes, axis=1))) / half
            return tf.reduce_mean(losses) + self.own.gradient_penalty * penalty, losses

        return self.discriminator_optimizer.minimize(loss)

    def run_round(self) -> dict[str, float]:
        if not self.updates:
            self.absorb_observations()
        store, size = self.memory._store, self.config.batch_size
        count = max(round(self.own.discriminator_updates * self.config.train_every), 1)
        ages = self.rng.integers(min(self.own.rival_steps, len(store)), size=count * size)
        halves = self.demonstrations.sample(count * size), self.memory.get(store.next_id - 1 - ages)
        shown, own = map(self.inputs_of, halves)
        rows = {
            name: np.hstack(
                [x.reshape(count, size, *x.shape[1:]) for x in (shown[name], own[name])]
            )
            for name in own
        }
        rows["share"] = self.rng.random((count, 2 * size, 1), np.float32)
        outcome = self.fit(self._discriminate, {}, size, **rows)
        self.relabel()
        return super().run_round() | {"discriminator_loss": outcome.loss}  # type: ignore[safe-super]

    def relabel(self) -> None:
        """The new steps, and the others in turn, so that a round's cost does not grow."""
        ids, config, most = self.memory.ids(), self.config, self.own.relabel_steps
        if not hasattr(self, "targets"):
            ids = ids[-config.train_every :]
        elif self.updates and len(ids) > most + config.train_every:
            turns = -(-len(ids) // most)
            due = ids % turns == self.updates // config.round_updates % turns
            ids = ids[due | (ids > ids[-1] - config.train_every)]
        for part in np.split(ids, range(_ROWS_AT_ONCE, len(ids), _ROWS_AT_ONCE)):
            rewards = self._reward(*self.inputs_of(self.memory.get(part)).values())
            self.require_finite("a learnt reward", rewards)
            self.memory.update(part, reward=rewards)

    def inputs_of(self, batch: Batch | None) -> dict[str, ndarray]:
        """`action` is a vector, one-hot if need be, and `taken` as the base agent encodes it."""
        batch = batch or self.memory.get([])
        taken = self.encode_actions(batch["action"])
        return {
            "obs": self.encoder(batch["obs"]),
            "next_obs": self.encoder(batch["next_obs"]),
            "action": taken if taken.ndim == 2 else flatten(self.action_space, batch["action"]),
            "taken": taken,
            "going": (~batch["terminated"][:, None]).astype("f"),
        }

    def _reward_of_columns(self, *columns: Any) -> Tensor:
        names = "obs", "next_obs", "action", "taken", "going"
        return self.reward(dict(zip(names, columns, strict=True)))
