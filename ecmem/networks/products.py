"""A layer's matrix product, whose gradient is rounded alike on any number of threads.

A kernel's gradient is inputsᵀ · upstream, a sum over the batch. XLA leaves a product with a
transposed factor to Eigen, which splits that sum among its threads. Behind a barrier the transpose
is made first, and threads then share the plain product by its results, each of which is one sum.
"""

import math
from collections.abc import Callable

from ecmem.networks.backend import Tensor, barrier, tf

_MIN_SPLIT = 2**20  # multiplications; Eigen leaves a smaller product to one thread


def product(inputs: Tensor, kernel: Tensor) -> Tensor:
    """inputs [N, D] · kernel [D, F]."""
    is_a_batch = inputs.shape.rank == 2 and inputs.shape.is_fully_defined()
    if not is_a_batch or math.prod(inputs.shape) * kernel.shape[1] < _MIN_SPLIT:
        return tf.matmul(inputs, kernel)
    return tf.custom_gradient(_with_gradients)(inputs, tf.convert_to_tensor(kernel))


def _with_gradients(inputs: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
        transposed = tf.grad_pass_through(barrier)(tf.transpose(inputs))
        return tf.matmul(upstream, kernel, transpose_b=True), tf.matmul(transposed, upstream)

    return tf.matmul(inputs, kernel), gradients
