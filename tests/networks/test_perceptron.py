import numpy as np
import pytest

from ecmem.networks.perceptron import Perceptron


@pytest.mark.parametrize("norm", ["none", "rms", "layer"])
@pytest.mark.parametrize("noisy", [False, True])
def test_the_numpy_copy_equals_the_network(norm, noisy):
    rng = np.random.default_rng(0)
    network, inputs = (
        Perceptron((5, 16, 8, 3), norm, rng, noisy=noisy),
        rng.normal(size=(9, 5)).astype("f"),
    )
    for variable in network.variables:
        variable.assign_add(rng.normal(0, 0.1, variable.shape).astype("f"))
    copy = network.for_acting("CPU:0")
    noise = network.noise(rng) if noisy else None
    np.testing.assert_allclose(copy(inputs, noise), network(inputs, noise), atol=1e-5)
    assert np.array_equal(network(inputs, noise), network(inputs)) != noisy


def test_a_row_s_output_is_the_same_in_a_batch_of_several_chunks():
    rng = np.random.default_rng(0)
    network = Perceptron((5, 16, 3), "rms", rng, noisy=True)
    copy = network.for_acting("CPU:0")
    inputs = rng.normal(size=(600, 5)).astype("f")
    noise = network.noise(rng)
    one_by_one = [copy(row[None], noise)[0] for row in inputs]
    np.testing.assert_array_equal(copy(inputs, noise), one_by_one)
