"""Multilayer perceptrons on plain variables, with a NumPy twin for acting."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy import ndarray

from ecmem.networks.backend import Tensor, tf

Norm = Literal["none", "rms", "layer"]

_EPSILON = 1e-6


class Perceptron:
    """Dense layers of the given sizes, input first. Hidden ones end in `norm`, then a ReLU.

    "rms" has no parameters; "layer" is LayerNorm with a learnt gain and shift.
    """

    def __init__(
        self, sizes: Sequence[int], norm: Norm, rng: np.random.Generator, precision: str = "float32"
    ) -> None:
        self.sizes, self.norm, self.precision = sizes, norm, precision
        self.layers: list[list[Tensor]] = []
        for depth, (inputs, outputs) in enumerate(itertools.pairwise(sizes), start=2):
            bound = inputs**-0.5
            values = [rng.uniform(-bound, bound, shape) for shape in ((inputs, outputs), outputs)]
            if norm == "layer" and depth < len(sizes):
                values += [np.ones(outputs), np.zeros(outputs)]
            self.layers.append([tf.Variable(value.astype(np.float32)) for value in values])
        self.variables = [variable for layer in self.layers for variable in layer]

    def __call__(self, inputs: Tensor) -> Tensor:
        kernel, bias = self.layers[-1]
        return tf.matmul(self.features(inputs), kernel) + bias

    def features(self, inputs: Tensor) -> Tensor:
        """The last hidden layer's output."""
        hidden = inputs
        for kernel, bias, *affine in self.layers[:-1]:
            product = tf.matmul(tf.cast(hidden, self.precision), tf.cast(kernel, self.precision))
            hidden = tf.cast(product, tf.float32) + bias
            if self.norm == "layer":
                hidden -= tf.reduce_mean(hidden, axis=-1, keepdims=True)
            if self.norm != "none":
                power = tf.reduce_mean(tf.square(hidden), axis=-1, keepdims=True)
                hidden *= tf.math.rsqrt(power + _EPSILON)
            hidden = tf.nn.relu(hidden * affine[0] + affine[1] if affine else hidden)
        return hidden

    def clone(self) -> "Perceptron":
        twin = Perceptron(self.sizes, self.norm, np.random.default_rng(0), self.precision)
        for mine, its in zip(self.variables, twin.variables, strict=True):
            its.assign(mine)
        return twin

    def follow(self, leader: "Perceptron", rate: float) -> None:
        """Move `rate` of the way to `leader`."""
        for mine, its in zip(self.variables, leader.variables, strict=True):
            mine.assign_add(rate * (its - mine))

    def packed(self) -> Tensor:
        """All weights in one vector, which leaves the device in a single copy."""
        return tf.concat([tf.reshape(variable, [-1]) for variable in self.variables], axis=0)


class NumpyPerceptron:
    """A copy of a `Perceptron` that runs one input without TensorFlow's cost for each call."""

    def __init__(self, original: Perceptron) -> None:
        self._norm = original.norm
        self.weights = np.array(original.packed())
        ends = np.cumsum([variable.shape.num_elements() for variable in original.variables])
        parts = iter(np.split(self.weights, ends))
        self._layers = [[next(parts).reshape(v.shape) for v in layer] for layer in original.layers]

    def __call__(self, inputs: ndarray) -> ndarray:
        hidden = inputs
        for kernel, bias, *affine in self._layers[:-1]:
            hidden = hidden.dot(kernel) + bias
            if self._norm == "layer":
                hidden -= hidden.mean()
            if self._norm != "none":
                hidden *= (float(hidden.dot(hidden)) / len(hidden) + _EPSILON) ** -0.5
            hidden = np.maximum(hidden * affine[0] + affine[1] if affine else hidden, 0)
        kernel, bias = self._layers[-1]
        return hidden.dot(kernel) + bias
