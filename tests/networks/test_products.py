"""A layer's product has the gradients of a plain one, and they do not follow the threads."""

import numpy as np
import pytest

from ecmem.networks.backend import tf
from ecmem.networks.products import product
from tests.probes import python

WAYS_TO_RUN = {
    "eagerly": lambda function: function,
    "as a graph": tf.function,
    "by XLA": lambda function: tf.function(function, jit_compile=True),
}

A_RUN = """
import hashlib, ecmem
run = ecmem.train(
    {env!r}, steps=400, warmup_steps=200, batch_size={batch_size}, threads={threads},
    eval_episodes=0, progress=False,
)
weights = run.agent.state_dict()["weights"]
print(hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest())
"""


def two_orders_of_gradients(multiply, inputs, kernel):
    with tf.GradientTape(watch_accessed_variables=False) as outer:
        outer.watch([inputs, kernel])
        with tf.GradientTape() as inner:
            inner.watch([inputs, kernel])
            loss = tf.reduce_sum(tf.sin(multiply(inputs, kernel)))
        first = inner.gradient(loss, [inputs, kernel])
        size = sum(tf.reduce_sum(tf.square(gradient)) for gradient in first)
    return first + outer.gradient(size, [inputs, kernel])


@pytest.mark.parametrize("way", WAYS_TO_RUN.values(), ids=WAYS_TO_RUN)
def test_its_first_and_second_gradients_are_those_of_a_plain_product(way):
    rng = np.random.default_rng(0)
    inputs, kernel = (tf.constant(rng.normal(0, 0.3, shape)) for shape in ((128, 100), (100, 90)))
    found = way(lambda: two_orders_of_gradients(product, inputs, kernel))()
    expected = two_orders_of_gradients(tf.matmul, inputs, kernel)
    for ours, plain in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(("env", "batch_size"), [("Pendulum-v1", 256), ("Taxi-v4", 128)])
def test_a_run_is_the_same_on_any_number_of_tensorflow_s_threads(env, batch_size):
    """A process can set them only once."""
    programs = [A_RUN.format(env=env, batch_size=batch_size, threads=count) for count in (1, 8)]
    alone, shared = (python("-c", program, check=True).stdout.strip() for program in programs)
    assert len(alone) == 64
    assert alone == shared
