"""Steps down a loss, by Adam (Kingma and Ba, 2015) on plain variables or by a user's optimizer."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ecmem.networks.backend import Tensor, tf
from ecmem.networks.layers import tf_variables

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


class Adam:
    """The default, which spares a run the loading of Keras."""

    def __init__(self, learning_rate: float | Callable[[], Tensor]) -> None:
        self._learning_rate = learning_rate

    def build(self, parameters: Sequence[Tensor]) -> None:
        self._count = tf.Variable(0, dtype=tf.int64)
        self._means = [tf.Variable(tf.zeros_like(parameter)) for parameter in parameters]
        self._squares = [tf.Variable(tf.zeros_like(parameter)) for parameter in parameters]
        self.variables = [self._count, *self._means, *self._squares]

    def apply_gradients(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        count = tf.cast(self._count.assign_add(1), tf.float32)
        rate = self._learning_rate() if callable(self._learning_rate) else self._learning_rate
        rate = rate * tf.sqrt(1 - _BETA_2**count) / (1 - _BETA_1**count)
        for (gradient, parameter), mean, square in zip(
            pairs, self._means, self._squares, strict=True
        ):
            new_mean = _BETA_1 * mean + (1 - _BETA_1) * gradient
            new_square = _BETA_2 * square + (1 - _BETA_2) * tf.square(gradient)
            mean.assign(new_mean)
            square.assign(new_square)
            parameter.assign_sub(rate * new_mean / (tf.sqrt(new_square) + _EPSILON))


class Minimizer:
    """An optimizer with the parameters that it moves."""

    def __init__(
        self, optimizer: Any, parameters: Sequence[Tensor], max_grad_norm: float | None = None
    ) -> None:
        self._optimizer = optimizer
        self._parameters = list(parameters)
        self._max_grad_norm = max_grad_norm
        optimizer.build(self._parameters)
        self.variables = tf_variables(optimizer.variables)

    def minimize(self, loss_fn: Callable[[], tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """Take one step down `loss_fn`, which returns the loss and anything else; return both."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self._parameters)
            loss, extra = loss_fn()
        gradients = tape.gradient(loss, self._parameters, unconnected_gradients="zero")
        if self._max_grad_norm:
            gradients = tf.clip_by_global_norm(gradients, self._max_grad_norm)[0]
        self._optimizer.apply_gradients(list(zip(gradients, self._parameters, strict=True)))
        return loss, extra
