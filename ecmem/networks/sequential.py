"""A `SequentialHead` in TensorFlow, for losses and targets. `ecmem.policy` has it for acting."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.networks.backend import Tensor, tf
from ecmem.networks.distributions import only
from ecmem.networks.layers import Layers
from ecmem.networks.perceptron import Perceptron
from ecmem.policy.sequential import SequentialHead


class _Block(NamedTuple):
    """K neighbouring parts of one form, which are worked on together."""

    places: slice  # among the parts
    columns: slice  # among the scores
    basis: ndarray | None
    is_masked: bool

    @property
    def size(self) -> int:
        return self.places.stop - self.places.start

    @property
    def width(self) -> int:
        return (self.columns.stop - self.columns.start) // self.size

    def of_each_level(self, columns: Tensor) -> Tensor:
        """From the scores' columns [N, K, width] to a score for each level [N, K, L]."""
        return columns if self.basis is None else tf.einsum("nkw,lw->nkl", columns, self.basis)

    def features(self, levels: Tensor) -> Tensor:
        """From levels [N, K] to what each column counts for in their scores [N, K, width]."""
        if self.basis is None:
            return tf.one_hot(levels, self.width)
        return tf.gather(self.basis, levels)


class InTurnValues:
    """The values and the greedy actions of networks that have that head."""

    def __init__(self, head: SequentialHead) -> None:
        self._head = head
        counts = head.codec.levels.counts
        choices = head.codec.choice_count
        self._singles = [self._block(place, place + 1) for place in range(len(counts))]
        self._blocks = []
        for _, alike in itertools.groupby(range(len(counts)), lambda i: (counts[i], i < choices)):
            places = list(alike)
            self._blocks.append(self._block(places[0], places[-1] + 1))

    def initialise(self, network: Perceptron, rng: np.random.Generator) -> None:
        """Make all earlier parts together about as large as the context. The kernel stays 0."""
        earlier = network.head["earlier"]
        bound = math.sqrt(3 / len(self._singles))
        earlier.assign(rng.uniform(-bound, bound, earlier.shape).astype(np.float32))

    def values(self, network: Layers, obs: Tensor, mask: Tensor, action: Tensor) -> Tensor:
        """Q [N, 1] of actions [N, P], where a mask [N, M], if any, says what else was allowed."""
        output = network(obs)
        value = output[:, -1]
        earlier = tf.zeros([1, 1, self._head.context_size])
        for block in self._blocks:
            features = block.features(action[:, block.places])
            embedded = self._embedded(network, block, features)
            before_each = earlier + tf.cumsum(embedded, axis=1, exclusive=True)
            earlier += tf.reduce_sum(embedded, axis=1, keepdims=True)

            own = self._own_scores(output, block)
            scores = own + self._interactions(network, output, block, before_each)
            best = tf.reduce_max(self._allowed(scores, block, mask), axis=2)
            advantages = tf.reduce_sum(scores * features, axis=2) - best

            # With no interactions, Q is then linear in the output, which is much quicker to learn.
            own_best = tf.reduce_max(self._allowed(own, block, mask), axis=2)
            own_gains = own_best - tf.reduce_mean(own, axis=2)
            value += tf.reduce_sum(advantages + own_gains, axis=1)
        return value[:, None]

    def greedy(self, network: Layers, obs: Tensor, mask: Tensor) -> Tensor:
        """Each part's best allowed level [N, P], given those before it."""
        output = network(obs)
        earlier = tf.zeros([1, 1, self._head.context_size])
        levels = []
        for part in self._singles:
            scores = self._own_scores(output, part)
            scores += self._interactions(network, output, part, earlier)
            level = tf.argmax(self._allowed(scores, part, mask), axis=2, output_type=tf.int32)
            earlier += self._embedded(network, part, part.features(level))
            levels.append(level)
        return tf.concat(levels, axis=1)

    def _block(self, first: int, stop: int) -> _Block:
        turns = self._head.turns
        columns = slice(turns[first].start, turns[stop - 1].stop)
        is_masked = first < self._head.codec.choice_count
        return _Block(slice(first, stop), columns, turns[first].basis, is_masked)

    @staticmethod
    def _own_scores(output: Tensor, block: _Block) -> Tensor:
        return tf.reshape(output[:, block.columns], [-1, block.size, block.width])

    @staticmethod
    def _embedded(network: Layers, block: _Block, features: Tensor) -> Tensor:
        """What the block's parts show to later ones [N, K, C]."""
        assert isinstance(network, Perceptron)
        rows = tf.reshape(network.head["earlier"][block.columns], [block.size, block.width, -1])
        return tf.einsum("nkw,kwc->nkc", features, rows)

    def _interactions(
        self, network: Layers, output: Tensor, block: _Block, earlier: Tensor
    ) -> Tensor:
        """What the `earlier` parts [N, K, C] add to the scores [N, K, width]."""
        assert isinstance(network, Perceptron)
        context, gate = tf.split(output[:, None, self._head.turns[-1].stop : -1], 2, axis=2)
        hidden = tf.nn.relu(context + (1 + gate) * earlier)
        kernel = tf.reshape(network.head["kernel"][:, block.columns], [-1, block.size, block.width])
        return tf.einsum("nkc,ckw->nkw", hidden, kernel)

    @staticmethod
    def _allowed(scores: Tensor, block: _Block, mask: Tensor) -> Tensor:
        """Each level's score [N, K, L], with those that a mask forbids far below the rest."""
        if mask is None or not block.is_masked:
            return block.of_each_level(scores)
        return only(scores, tf.reshape(mask[:, block.columns], [-1, block.size, block.width]))
