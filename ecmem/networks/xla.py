"""Running networks under XLA, with one compilation for each function."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.networks.backend import Tensor, tf

Tensors = dict[str, Tensor]


def compiled(function: Callable[..., Any]) -> Any:
    return tf.function(function, jit_compile=True, autograph=False)


class InChunks:
    """A function of rows, run on any number of them in padded chunks of one fixed size."""

    def __init__(self, function: Callable[..., Tensor], size: int, device: str) -> None:
        self.function, self._size, self._device = compiled(function), size, device

    def __call__(self, *arrays: ndarray) -> ndarray:
        count, results = len(arrays[0]), []
        with tf.device(self._device):
            for begin in range(0, count, self._size):
                chunk = [self._padded(array[begin : begin + self._size]) for array in arrays]
                results.append(self.function(*chunk).numpy())
        return np.concatenate(results)[:count]

    def _padded(self, rows: ndarray) -> ndarray:
        if len(rows) == self._size:
            return rows
        padded = np.zeros((self._size, *rows.shape[1:]), rows.dtype)
        padded[: len(rows)] = rows
        return padded


def fused_updates(
    update: Callable[[Tensors], tuple[Tensor, Tensor]],
    delayed_update: Callable[[Tensors], Tensor],
    delay: int,
    batches: Tensors,
    updates_before: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """One `update` on each of K batches [K, B, ...], and `delayed_update` after every delay-th.

    `update` returns its loss and its errors [B]. This returns the sums of the two losses, and the
    errors [K, B]. Call it inside a `compiled` function.
    """
    count, size = next(iter(batches.values())).shape[:2]

    def body(index: Tensor, total: Tensor, delayed_total: Tensor, errors: Any) -> tuple[Any, ...]:
        batch = {name: rows[index] for name, rows in batches.items()}
        loss, error = update(batch)
        due = tf.equal((updates_before + index + 1) % delay, 0)
        if delay == 1:
            delayed_loss = delayed_update(batch)
        else:
            delayed_loss = tf.cond(due, lambda: delayed_update(batch), lambda: 0.0)
        return index + 1, total + loss, delayed_total + delayed_loss, errors.write(index, error)

    errors = tf.TensorArray(tf.float32, count, element_shape=[size])
    _, total, delayed_total, errors = tf.while_loop(
        lambda index, *_: index < count, body, (0, 0.0, 0.0, errors), parallel_iterations=1
    )
    return total, delayed_total, errors.stack()
