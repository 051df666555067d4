"""Multilayer perceptrons on plain TensorFlow variables."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from ecmem.core.encoders import Image
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.convolution import Convolutions
from ecmem.networks.layers import Layers
from ecmem.networks.products import product
from ecmem.policy.perceptron import Architecture, Norm, NumpyPerceptron, Shape, perturbed
from ecmem.policy.standalone import NORM_EPSILON

_FIRST_NOISE = 0.5  # a noisy weight's deviation, as a share of the bound on its first value


class Perceptron(Layers):
    """The network that an `Architecture` of those arguments describes.

    `rng` draws its first weights, and `precision` is the type of its hidden layers' products.
    Those of a `head` begin as 0.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        norm: Norm,
        rng: np.random.Generator,
        precision: str = "float32",
        noisy: bool = False,
        images: Sequence[Image] = (),
        head: Sequence[tuple[str, Shape]] = (),
    ) -> None:
        self.architecture = Architecture(tuple(sizes), norm, noisy, tuple(images), tuple(head))
        self.norm = norm
        self.precision = precision
        self.front = Convolutions(self.architecture, rng)
        self.layers = [_new_layer(shapes, rng) for shapes in self.architecture.layer_shapes()]
        self.variables = [variable for layer in self.layers for variable in layer.values()]
        self.head = {name: tf.Variable(tf.zeros(shape), name=name) for name, shape in head}
        self.variables += [*self.front.variables, *self.head.values()]
        self.trainable = self.variables

    def __call__(self, inputs: Tensor, noise: Tensor = None) -> Tensor:
        last = perturbed(self.layers, noise)[-1]
        return product(self.features(inputs, noise), last["kernel"]) + last["bias"]

    def features(self, inputs: Tensor, noise: Tensor = None) -> Tensor:
        hidden = self.front(inputs)
        for layer in perturbed(self.layers, noise)[:-1]:
            kernel = tf.cast(layer["kernel"], self.precision)
            weighted = product(tf.cast(hidden, self.precision), kernel)
            hidden = tf.cast(weighted, tf.float32) + layer["bias"]
            if self.norm == "layer":
                hidden -= tf.reduce_mean(hidden, axis=-1, keepdims=True)
            if self.norm != "none":
                power = tf.reduce_mean(tf.square(hidden), axis=-1, keepdims=True)
                hidden *= tf.math.rsqrt(power + NORM_EPSILON)
            if self.norm == "layer":
                hidden = hidden * layer["gain"] + layer["shift"]
            hidden = tf.nn.relu(hidden)
        return hidden

    def noise(self, rng: np.random.Generator) -> ndarray:
        return self.architecture.draw_noise(rng)

    def another(self) -> "Perceptron":
        like = self.architecture
        rng = np.random.default_rng(0)
        return Perceptron(
            like.sizes, like.norm, rng, self.precision, like.noisy, like.images, like.head
        )

    def for_acting(self, device: str) -> NumpyPerceptron:
        copy = NumpyPerceptron(self.architecture)
        copy.load(self.packed().numpy())
        return copy


def _new_layer(shapes: dict[str, Shape], rng: np.random.Generator) -> dict[str, Tensor]:
    """One dense layer's variables. Weights begin uniform within ±1 / √inputs."""
    bound = shapes["kernel"][0] ** -0.5
    noise = _FIRST_NOISE * bound
    constants = {"gain": 1.0, "shift": 0.0, "kernel_noise": noise, "bias_noise": noise}
    variables = {}
    for name, shape in shapes.items():
        if name in constants:
            values = np.full(shape, constants[name])
        else:
            values = rng.uniform(-bound, bound, shape)
        variables[name] = tf.Variable(values.astype(np.float32), name=name)
    return variables
