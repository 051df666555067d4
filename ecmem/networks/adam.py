"""Adam (Kingma and Ba, 2015) on plain variables, so that Keras need not be loaded or tracked."""

from collections.abc import Callable, Sequence

from ecmem.networks.backend import Tensor, tf

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


class Adam:
    def __init__(self, parameters: Sequence[Tensor], learning_rate: float) -> None:
        self._parameters, self._learning_rate = list(parameters), learning_rate
        self._count = tf.Variable(0, dtype=tf.int64)
        self._means = [tf.Variable(tf.zeros_like(parameter)) for parameter in parameters]
        self._squares = [tf.Variable(tf.zeros_like(parameter)) for parameter in parameters]
        self.variables = [self._count, *self._means, *self._squares]

    def minimize(self, loss_fn: Callable[[], tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """Take one step down `loss_fn`, which returns the loss and anything else; return both."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self._parameters)
            loss, extra = loss_fn()
        gradients = tape.gradient(loss, self._parameters)
        count = tf.cast(self._count.assign_add(1), tf.float32)
        rate = self._learning_rate * tf.sqrt(1 - _BETA_2**count) / (1 - _BETA_1**count)
        for parameter, gradient, mean, square in zip(
            self._parameters, gradients, self._means, self._squares, strict=True
        ):
            new_mean = _BETA_1 * mean + (1 - _BETA_1) * gradient
            new_square = _BETA_2 * square + (1 - _BETA_2) * tf.square(gradient)
            mean.assign(new_mean)
            square.assign(new_square)
            parameter.assign_sub(rate * new_mean / (tf.sqrt(new_square) + _EPSILON))
        return loss, extra
