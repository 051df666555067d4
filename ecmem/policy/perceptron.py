"""The built-in network's architecture, and its forward pass in NumPy, for acting."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.encoders import Image
from ecmem.policy.standalone import convolutions, dense_layers

Norm = Literal["none", "rms", "layer"]
Shape = tuple[int, ...]


class Convolution(NamedTuple):
    filters: int
    side: int
    stride: int


_NATURE_CNN = Convolution(32, 8, 4), Convolution(64, 4, 2), Convolution(64, 3, 1)  # Mnih, 2015
_MINATAR_CNN = (Convolution(16, 3, 1),)  # Young and Tian (2019)
_MIN_NATURE_SIDE = 36  # pixels
_CHUNK_ROWS = 256  # of a large batch, whose hidden layers would not fit the cache, or even the RAM


def convolutions_for(image: Image) -> tuple[Convolution, ...]:
    is_large = min(image.height, image.width) >= _MIN_NATURE_SIDE
    return _NATURE_CNN if is_large else _MINATAR_CNN


@dataclass(frozen=True)
class Architecture:
    """A multilayer perceptron, behind convolutions where its input begins with `images`.

    Attributes:
        sizes: the widths of its input, its hidden layers and its output.
        norm: what comes before each ReLU. "rms" has no parameters, and "layer" is LayerNorm.
        noisy: whether each weight also has a learnt deviation (Fortunato et al., 2018).
        head: the name and the shape of each weight that it keeps for a policy's head.
    """

    sizes: tuple[int, ...]
    norm: Norm
    noisy: bool = False
    images: tuple[Image, ...] = ()
    head: tuple[tuple[str, Shape], ...] = ()

    @cached_property
    def pixels(self) -> int:
        """How much of the input is images."""
        return sum(math.prod(image) for image in self.images)

    @cached_property
    def dense_sizes(self) -> tuple[int, ...]:
        """`sizes`, with the convolutions' features in place of the pixels."""
        features = sum(_feature_count(image) for image in self.images)
        return (self.sizes[0] - self.pixels + features, *self.sizes[1:])

    def layer_shapes(self) -> list[dict[str, Shape]]:
        """Each dense layer's weights, by name."""
        layers = []
        hidden_layers = len(self.sizes) - 2
        for depth, (inputs, outputs) in enumerate(itertools.pairwise(self.dense_sizes)):
            shapes: dict[str, Shape] = {"kernel": (inputs, outputs), "bias": (outputs,)}
            if self.norm == "layer" and depth < hidden_layers:
                shapes.update(gain=(outputs,), shift=(outputs,))
            if self.noisy:
                shapes.update(kernel_noise=(inputs, outputs), bias_noise=(outputs,))
            layers.append(shapes)
        return layers

    def filter_shapes(self) -> Iterator[tuple[Shape, Shape]]:
        """Those of each convolution's kernel and bias, image by image."""
        for image in self.images:
            channels = image.frames * image.channels
            for layer in convolutions_for(image):
                yield (layer.side, layer.side, channels, layer.filters), (layer.filters,)
                channels = layer.filters

    def shapes(self) -> list[Shape]:
        """Of all weights, as they are saved: dense layers, filters, the head's."""
        dense = [shape for layer in self.layer_shapes() for shape in layer.values()]
        filters = [shape for pair in self.filter_shapes() for shape in pair]
        return dense + filters + [shape for _, shape in self.head]

    def draw_noise(self, rng: np.random.Generator) -> ndarray:
        """Factorised noise for a noisy network: a number for each layer's inputs and outputs."""
        count = sum(self.dense_sizes[:-1]) + sum(self.dense_sizes[1:])
        normal = rng.standard_normal(count, np.float32)
        return np.sign(normal) * np.sqrt(np.abs(normal))


class Weights(NamedTuple):
    packed: ndarray  # all of them, in one vector
    layers: list[dict[str, ndarray]]
    filters: list[list[tuple[ndarray, ndarray, int]]]  # for each image: kernel, bias and stride
    head: dict[str, ndarray]


class NumpyPerceptron:
    """A perceptron's weights as arrays. A call into TensorFlow would cost more than it does."""

    weights: Weights

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self._shapes = architecture.shapes()
        self._names = [list(layer) for layer in architecture.layer_shapes()]
        ends = list(itertools.accumulate(map(math.prod, self._shapes), initial=0))
        self._spans = [slice(begin, end) for begin, end in itertools.pairwise(ends)]
        self.load(np.zeros(ends[-1], np.float32))

    def load(self, packed: ndarray) -> None:
        """Take new weights, as one vector. A thread that is acting finishes with the old ones."""
        packed = np.array(packed)
        places = zip(self._spans, self._shapes, strict=True)
        parts = (packed[span].reshape(shape) for span, shape in places)
        layers = [{name: next(parts) for name in names} for names in self._names]
        filters = [
            [(next(parts), next(parts), layer.stride) for layer in convolutions_for(image)]
            for image in self.architecture.images
        ]
        head = {name: next(parts) for name, _ in self.architecture.head}
        self.weights = Weights(packed, layers, filters, head)

    def __call__(self, inputs: ndarray, noise: ndarray | None = None) -> ndarray:
        """The output [N, outputs] for inputs [N, D], under any of `Architecture.draw_noise`."""
        weights = self.weights
        if len(inputs) <= _CHUNK_ROWS:
            return self._output(weights, inputs, noise)
        chunks = np.split(inputs, range(_CHUNK_ROWS, len(inputs), _CHUNK_ROWS))
        return np.concatenate([self._output(weights, chunk, noise) for chunk in chunks])

    def _output(self, weights: Weights, inputs: ndarray, noise: ndarray | None) -> ndarray:
        if weights.filters:
            inputs = self._convolved(weights, inputs)
        return dense_layers(perturbed(weights.layers, noise), self.architecture.norm, inputs)

    def _convolved(self, weights: Weights, inputs: ndarray) -> ndarray:
        parts = []
        for image, layers in zip(self.architecture.images, weights.filters, strict=True):
            parts.append(convolutions(layers, image, inputs[:, : math.prod(image)]))
            inputs = inputs[:, math.prod(image) :]
        return np.concatenate([*parts, inputs], axis=1)


def perturbed(layers: Sequence[dict[str, Any]], noise: Any) -> list[dict[str, Any]]:
    """Those layers under one draw of factorised noise, or under none. Arrays or tensors alike."""
    if noise is None:
        return list(layers)
    noisy_layers = []
    for layer in layers:
        inputs, outputs = layer["kernel"].shape
        inward = noise[:inputs]
        outward = noise[inputs : inputs + outputs]
        noise = noise[inputs + outputs :]
        kernel = layer["kernel"] + layer["kernel_noise"] * (inward[:, None] * outward)
        bias = layer["bias"] + layer["bias_noise"] * outward
        noisy_layers.append({**layer, "kernel": kernel, "bias": bias})
    return noisy_layers


def _feature_count(image: Image) -> int:
    """How many numbers the convolutions make of that image."""
    height = image.height
    width = image.width
    layers = convolutions_for(image)
    for layer in layers:
        height = (height - layer.side) // layer.stride + 1
        width = (width - layer.side) // layer.stride + 1
    return height * width * layers[-1].filters
