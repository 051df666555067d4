"""The cross-fitted regressions by which pasts are weighed, and their features."""

import numpy as np
from numpy import ndarray

from ecmem.fitting.folds import splits

MAX_PRODUCTS = 200  # of inputs with actions, in one regression

_CURVES = 96  # random features of the present
_NETWORK_UPDATES = 600
_MAX_DEVIATIONS = 6.0
_RIDGE = 3.0  # for standardised features, in rows


def curves(present: ndarray, actions: ndarray) -> ndarray:
    """Features [N, F] for a regression on the present and the action that is not linear."""
    rng = np.random.default_rng(0)
    both = np.column_stack([present, actions])
    width = both.shape[1]
    directions = rng.standard_normal((width, _CURVES), np.float32) / max(width, 1) ** 0.5
    hinges = np.maximum(both @ directions + rng.standard_normal(_CURVES, np.float32), 0)
    features = [actions, actions**2, hinges]
    if present.shape[1] * actions.shape[1] <= MAX_PRODUCTS:
        features.append(products(present, actions))
    return np.column_stack(features)


def action_contrasts(present: ndarray, actions: ndarray, folds: ndarray) -> ndarray:
    """What the present [N, F] leaves unpredicted of the actions [N, A]."""
    features = np.column_stack([present, curves(present, actions[:, :0])])
    return ridge_residuals(features, actions, folds)


def products(one: ndarray, other: ndarray) -> ndarray:
    """Each column of `one` [N, I] times each of `other` [N, J], as [N, I·J]."""
    pairs = one[:, :, None] * other[:, None, :]
    return pairs.reshape(len(one), one.shape[1] * other.shape[1])


def ridge_residuals(
    features: ndarray, targets: ndarray, folds: ndarray, weights: ndarray | None = None
) -> ndarray:
    """What a ridge regression from the other folds leaves of each row's targets [N, K].

    `weights` [N, 1] are those of the rows in the fit.
    """
    features = np.column_stack([np.ones(len(features), np.float32), features])
    residuals = np.array(targets)
    for fitted, held_out in splits(folds):
        rows = features[fitted]
        weighted = rows if weights is None else rows * weights[fitted]
        gram = (weighted.T @ rows).astype(float) + _RIDGE * np.eye(rows.shape[1])
        slopes = np.linalg.solve(gram, weighted.T @ targets[fitted]).astype(np.float32)
        residuals[held_out] -= features[held_out] @ slopes
    return residuals


def network_residuals(features: ndarray, targets: ndarray, folds: ndarray) -> ndarray:
    """As `ridge_residuals`, of a small multilayer perceptron."""
    from sklearn.neural_network import MLPRegressor  # it is slow to load

    rng = np.random.default_rng(0)
    residuals = np.array(targets)
    columns = targets if targets.shape[1] > 1 else targets[:, 0]
    for fitted, held_out in splits(folds):
        network = MLPRegressor(hidden_layer_sizes=(64, 64), batch_size=100, random_state=0)
        network.set_params(learning_rate_init=5e-3, shuffle=False)
        if fitted.any():
            rows = rng.choice(np.flatnonzero(fitted), _NETWORK_UPDATES * network.batch_size)
            network.partial_fit(features[rows], columns[rows])
            predicted = network.predict(features[held_out])
            residuals[held_out] -= predicted.reshape(len(predicted), -1)
    return residuals


def standardised(columns: ndarray, limit: float = _MAX_DEVIATIONS) -> ndarray:
    """Those of the columns [N, F] that vary, as float32 with mean 0 and deviation 1, clipped."""
    if not len(columns):
        return columns.astype(np.float32)
    mean = columns.mean(axis=0, dtype=float)
    deviation = columns.std(axis=0, dtype=float)
    varies = deviation > 1e-4 * np.abs(mean)  # rounding alone moves a clock's change
    scores = (columns[:, varies] - mean[varies]) / deviation[varies]
    return np.clip(scores, -limit, limit).astype(np.float32)
