"""The lasso clears small weights, and leaves a normalised layer large enough to learn steadily."""

import numpy as np

from ecmem.networks import lasso
from ecmem.networks.perceptron import Perceptron


def test_each_weight_moves_toward_zero_and_stops_there():
    network = Perceptron((4, 12, 2), "none", np.random.default_rng(0))
    before = [layer["kernel"].numpy() for layer in network.layers]
    lasso.shrink(network, 0.2)
    for layer, old in zip(network.layers, before, strict=True):
        expected = np.sign(old) * np.maximum(np.abs(old) - 0.2, 0)
        np.testing.assert_allclose(layer["kernel"].numpy(), expected, atol=1e-7)


def test_a_small_normalised_layer_is_scaled_up_and_gives_the_same_outputs():
    rng = np.random.default_rng(0)
    network = Perceptron((4, 12, 2), "rms", rng)
    hidden = network.layers[0]
    for variable in hidden.values():
        variable.assign(0.05 * variable)
    inputs = rng.standard_normal((9, 4), np.float32)
    before = network(inputs).numpy()
    size = np.linalg.norm(hidden["kernel"].numpy())
    lasso.shrink(network, 0.0)
    assert np.linalg.norm(hidden["kernel"].numpy()) > 4 * size
    np.testing.assert_allclose(network(inputs).numpy(), before, atol=2e-3)
