"""A variational autoencoder of actions, given the observation (Sohn et al., 2015)."""

from collections.abc import Callable

from ecmem.networks.backend import Tensor, tf
from ecmem.networks.distributions import gaussian
from ecmem.networks.perceptron import Perceptron

LATENT_CLIP = 0.5  # of drawn latents, which keeps their actions typical


class ActionVAE:
    """`network(extra_inputs, outputs)` makes its halves. A latent is twice an action's size."""

    def __init__(
        self, network: Callable[[int, int], Perceptron], action_size: int, kl_weight: float
    ) -> None:
        self.latent_size, self._kl_weight = 2 * action_size, kl_weight
        self.encoder = network(action_size, 2 * self.latent_size)
        self.decoder = network(self.latent_size, action_size)
        self.variables = self.encoder.variables + self.decoder.variables

    def draw(self, obs: Tensor, noise: Tensor) -> Tensor:
        return self._decode(obs, tf.clip_by_value(noise, -LATENT_CLIP, LATENT_CLIP))

    def loss(self, obs: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The mean squared error, plus kl_weight times the mean KL from N(0, 1); and each row's."""
        mean, log_std = gaussian(self.encoder(tf.concat([obs, action], axis=1)))
        errors = self._decode(obs, mean + tf.exp(log_std) * noise) - action
        kl = (tf.square(mean) + tf.exp(2 * log_std) - 1) / 2 - log_std
        losses = tf.reduce_mean(tf.square(errors), 1) + self._kl_weight * tf.reduce_mean(kl, 1)
        return tf.reduce_mean(losses), losses

    def _decode(self, obs: Tensor, latent: Tensor) -> Tensor:
        return tf.tanh(self.decoder(tf.concat([obs, latent], axis=1)))
