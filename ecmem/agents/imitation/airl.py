"""AIRL: Fu, Luo and Levine (2018), "Learning Robust Rewards with Adversarial Inverse Reinforcement
Learning".

D = exp f / (exp f + π(a|s)), where f = g(s, a) + γ·h(s') - h(s), and f is the reward. A base agent
that has no density, such as td3 or dqn, counts as π = 1.
"""

from ecmem.agents.imitation.gail import GAIL
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.perceptron import Perceptron
from ecmem.networks.xla import Tensors

_MOST_LOG_PROB = 5.0  # beyond this, π alone would decide, and f would learn nothing


class AIRL(GAIL):
    def make_discriminators(self) -> list[Perceptron]:
        return [*super().make_discriminators(), self.discriminator(0)]

    def score(self, rows: Tensors) -> Tensor:
        potential = self.discriminators[1]
        onward = self.config.gamma * rows["going"] * potential(rows["next_obs"])
        return super().score(rows) + (onward - potential(rows["obs"]))[:, 0]

    def logit(self, rows: Tensors) -> Tensor:
        if not hasattr(self, "log_prob"):
            return self.score(rows)
        log_prob = tf.stop_gradient(self.log_prob(rows["obs"], rows["taken"]))
        return self.score(rows) - tf.clip_by_value(log_prob, -_MOST_LOG_PROB, _MOST_LOG_PROB)

    def reward(self, rows: Tensors) -> Tensor:
        return self.score(rows)
