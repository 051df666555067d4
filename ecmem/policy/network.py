"""The policy of one network: observations → encoder → network → head."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy import ndarray

from ecmem.core.encoders import ObservationEncoder
from ecmem.policy.base import Observations, Policy
from ecmem.policy.distributions import Distribution
from ecmem.policy.heads import Head
from ecmem.policy.perceptron import Architecture, Norm, NumpyPerceptron

LATENT_CLIP = 0.5  # a VAE's drawn latents are clipped to this, which keeps their actions typical


class ActingNetwork(Protocol):
    """A network as it is run for acting: arrays in, and arrays out."""

    def __call__(self, inputs: ndarray, noise: ndarray | None = None) -> ndarray:
        """The output [N, outputs] for float32 inputs [N, D]. Only noisy layers take `noise`."""

    def load(self, packed: ndarray) -> None:
        """Be told the network's new weights, as one vector."""


@dataclass(frozen=True)
class PolicyDesign:
    """What an algorithm's policy is made of. It follows from the settings and the spaces alone.

    Attributes:
        head: makes actions of the network's output.
        norm: of the network's hidden layers.
        noisy: whether the network explores by noise in its weights.
        latents: random inputs after the observation, as a VAE's decoder has. Greedy ones are 0.
    """

    head: Head
    norm: Norm = "rms"
    noisy: bool = False
    latents: int = 0

    def architecture(self, encoder: ObservationEncoder, hidden: tuple[int, ...]) -> Architecture:
        """That of the built-in network for this policy."""
        sizes = (encoder.size + self.latents, *hidden, self.head.outputs)
        head = tuple(self.head.weight_shapes.items())
        return Architecture(sizes, self.norm, self.noisy, tuple(encoder.images), head)


class NetworkPolicy(Policy):
    def __init__(
        self, design: PolicyDesign, encoder: ObservationEncoder, network: ActingNetwork
    ) -> None:
        self.design = design
        self.encoder = encoder
        self.network = network
        self.codec = design.head.codec

    def distribution(
        self,
        obs: Observations,
        state: ndarray | None,
        mask: ndarray | None,
        rng: np.random.Generator | None,
    ) -> Distribution:
        inputs = self.encoder.as_floats(obs)
        if self.design.latents:
            inputs = np.concatenate([inputs, self._latents(len(inputs), rng)], axis=1)
        noise = None
        if self.design.noisy and rng is not None:
            assert isinstance(self.network, NumpyPerceptron)
            noise = self.network.architecture.draw_noise(rng)
        head = self.design.head
        output = self.network(inputs, noise)
        if head.weight_shapes:
            assert isinstance(self.network, NumpyPerceptron)
            return head.with_weights(output, mask, self.network.weights.head)
        return head(output, mask)

    def _latents(self, rows: int, rng: np.random.Generator | None) -> ndarray:
        shape = rows, self.design.latents
        if rng is None:
            return np.zeros(shape, np.float32)
        return rng.standard_normal(shape, np.float32).clip(-LATENT_CLIP, LATENT_CLIP)
