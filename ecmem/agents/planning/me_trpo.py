"""ME-TRPO: Kurutach et al. (2018), "Model-Ensemble Trust-Region Policy Optimization".

The policy learns in imagination alone, each step of which is taken by a random model of the
ensemble. A round ends when too few of the models agree that the policy has improved, and
the steps since they last agreed are taken back.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from ecmem.agents.on_policy.actor_critic import ActorCritic, OnPolicyConfig
from ecmem.agents.planning.modelled import ModelConfig, Modelled, flat
from ecmem.batches import joined, rows_of
from ecmem.memory.graph import Batch
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.distributions import ClippedGaussian, gaussian
from ecmem.networks.trust_region import TrustRegion
from ecmem.networks.xla import Compiled, Tensors
from ecmem.returns.rules import Steps
from ecmem.settings import changed, setting

_CHECK_EVERY = 5


@dataclass(frozen=True)
class METRPOConfig(ModelConfig, OnPolicyConfig):
    train_every: int = changed(ModelConfig, "train_every", 1000)
    warmup_steps: int = changed(ModelConfig, "warmup_steps", 0)
    models: int = changed(ModelConfig, "models", 5)
    lookahead: int = changed(ModelConfig, "lookahead", 50)
    epochs: int = changed(OnPolicyConfig, "epochs", 2)
    rollouts: int = setting(80, "The imagined trajectories of one policy step.", least=1)
    policy_steps: int = setting(20, "The most policy steps of a round.", least=1)
    trust_radius: float = setting(0.02, "The most mean KL of a policy step.", above=0)
    agreement: float = setting(0.7, "The share of models that must see a gain.", least=0, most=1)


class METRPO(Modelled, ActorCritic):
    Config = METRPOConfig
    distribution: ClippedGaussian

    def build(self) -> None:
        self.build_model()
        super().build()
        radius = self.config.trust_radius
        self._trust_region = TrustRegion(
            self.policy_network, self.distribution, radius, self._device
        )
        self._advance = Compiled(self.advance, self._device)

    def learnt_variables(self) -> list[Tensor]:
        return self.critic.variables

    def policy_loss(self, log_prob: Tensor, batch: Tensors) -> Tensor:
        return 0.0  # the policy moves by the trust region, and Adam moves the critic

    def advance(self, rows: Tensors) -> list[Tensor]:
        """The policy's action, and the step that each row's `member` expects of it."""
        mean, log_std = gaussian(self.policy_network(rows["features"]))
        action = tf.clip_by_value(mean + tf.exp(log_std) * rows["noise"], -1, 1)
        each = [self.model.step(member, rows["obs"], action) for member in self.model.members]
        return [action, tf.gather(tf.stack(each, axis=1), rows["member"], batch_dims=1)]

    def imagine(self, obs: ndarray, members: ndarray, noise: ndarray) -> Batch:
        """Trajectories from `obs` [N, S], as rows in time order. `members` is [H, N]."""
        steps, features = [], self.encoder(obs)
        for member, draw in zip(members, noise, strict=True):
            inputs = {"obs": obs, "features": features, "member": member, "noise": draw}
            action, outcome = self._advance(inputs)
            self.require_finite("an imagined step", outcome)
            step = {"obs": features, "action": action, "reward": self.rewards(obs, action, outcome)}
            obs, features = outcome[:, :-2], self.encoder(outcome[:, :-2])
            steps.append(step | {"next_obs": features, "terminated": outcome[:, -1] > 0.5})
        rows, ended = joined(steps), np.cumsum([step["terminated"] for step in steps], axis=0) > 0
        return rows | {"alive": np.r_[np.ones(len(obs), bool), ~ended[:-1].ravel()]}

    def returns_by_model(self, starts: ndarray) -> ndarray:
        shape = self.config.lookahead, len(starts)
        returns = []
        for member in range(self.config.models):
            rows = self.imagine(
                starts, np.full(shape, member), np.zeros((*shape, self.scale.size), "f")
            )
            returns.append(np.sum(rows["reward"] * rows["alive"]))
        return np.array(returns)

    def starts(self) -> ndarray:
        return flat(self.memory.sample(self.config.rollouts)["obs"])

    def improve(self) -> None:
        config = self.config
        shape, total = (config.lookahead, config.rollouts), config.lookahead * config.rollouts
        members = self.rng.integers(config.models, size=shape)
        rows = self.imagine(self.starts(), members, self.normal(*shape, self.scale.size))
        successors = np.arange(config.rollouts, total + config.rollouts, dtype=np.int32)
        successors[-config.rollouts :] = -1
        steps = Steps(rows["reward"].astype(float), rows["terminated"], successors)
        inputs, size = self.prepared(steps, rows), config.batch_size
        drawn = self.rng.choice(
            np.flatnonzero(rows["alive"]), -(-config.epochs * total // size) * size
        )
        self.fit(self._round, rows_of(inputs, drawn), size)
        inputs["advantage"] *= rows["alive"]
        self._policy.weights[:] = self._trust_region.step(inputs)

    def run_round(self) -> dict[str, float]:
        self.absorb_observations()
        figures, starts = self.fit_model(), self.starts()
        before, kept = self.returns_by_model(starts), self._policy.weights.copy()
        for count in range(1, self.config.policy_steps + 1):
            self.improve()
            if count % _CHECK_EVERY == 0:
                before, earlier = self.returns_by_model(starts), before
                if np.mean(before > earlier) < self.config.agreement:
                    self.policy_network.unpack(kept)
                    self._policy.weights[:] = kept
                    break
                kept = self._policy.weights.copy()
        return figures | {"policy_steps": count}
