"""The lasso (Tibshirani, 1996) for a perceptron, as a proximal step after each of Adam's."""

import math

from ecmem.networks.backend import Tensor, tf
from ecmem.networks.perceptron import Perceptron

_MIN_SIZE = 0.3  # of a normalised layer's weights, as a share of their first size


class Drift:
    """How far chance moves a weight in one update, as a `share` of the learning rate: √(B / N).

    Adam divides a gradient by its noise in a batch of B rows. So this is what a chance likeness
    between a weight's input and N targets comes to, whatever the targets' scale or noise.
    """

    def __init__(self) -> None:
        self.share = tf.Variable(0.0)
        self.variables = [self.share]

    def follow(self, batch_size: int, steps: int) -> None:
        self.share.assign(math.sqrt(batch_size / max(steps, 1)))


def shrink(network: Perceptron, amount: Tensor) -> None:
    """Move each weight of its kernels so far toward 0, and no further."""
    for layer in *network.layers, network.head:
        if "kernel" in layer:
            kernel = layer["kernel"]
            kernel.assign(kernel - tf.clip_by_value(kernel, -amount, amount))
    if network.norm != "none":
        for layer in network.layers[:-1]:
            _keep_size(layer["kernel"], layer["bias"])


def _keep_size(kernel: Tensor, bias: Tensor) -> None:
    """Scale a normalised layer up if it has become small, which changes none of its outputs.

    No loss holds such a layer's size, so it would shrink until each step of Adam's overturned it.
    """
    first_size = math.sqrt(kernel.shape[1] / 3)
    size = tf.sqrt(tf.reduce_sum(tf.square(kernel)) + tf.reduce_sum(tf.square(bias)))
    factor = tf.maximum(_MIN_SIZE * first_size / (size + 1e-6), 1.0)
    kernel.assign(factor * kernel)
    bias.assign(factor * bias)
