"""Growing one oblivious tree: its questions and its leaves, from a loss's derivatives."""

import numpy as np
from numpy import ndarray

from ecmem.core.compiled import kernel
from ecmem.fitting.additive import DEPTH

# A deeper question must gain more than the best of many useless ones would: this many noise
# variances, and two more for each value that it adds, as in Akaike's criterion.
_SEARCH_COST = 6.0


@kernel
def best_questions(
    bins: ndarray,
    bin_counts: ndarray,
    derivatives: ndarray,
    first_cut: int,
    noise: float,
    penalty: float,
) -> tuple[ndarray, ndarray]:
    """The questions whose leaves' Newton steps lower a loss most, chosen a depth at a time.

    Args:
        bins: The bin of each of C inputs in each row, [C, N].
        bin_counts: How many bins each input has, [C].
        derivatives: For each row [N, 2F], minus the loss's gradient, and then the diagonal of
            its Hessian.
        first_cut: The bin after which the first question cuts the first input; -1 to search.
        noise: The variance of a gradient for a unit of curvature.
        penalty: The ridge penalty on a leaf's values.

    Returns:
        For each depth, the input that is asked about, and the last bin that answers no. That bin
        is -1 where nothing is asked.
    """
    outputs = derivatives.shape[1] // 2
    columns = np.zeros(DEPTH, np.int64)
    cuts = np.full(DEPTH, -1)
    leaf = np.zeros(len(derivatives), np.uint8)
    for depth in range(DEPTH):
        leaves = 1 << depth
        if depth == 0 and first_cut >= 0:
            cuts[0] = first_cut
        else:
            best = noise * (_SEARCH_COST + 2 * leaves * outputs) if depth else 0.0
            for column in range(len(bins)):
                sums = _histogram(bins[column], bin_counts[column], leaf, leaves, derivatives)
                gain, cut = _best_cut(sums, penalty)
                if gain > best:
                    best = gain
                    columns[depth] = column
                    cuts[depth] = cut
        if cuts[depth] < 0:
            break
        asked = bins[columns[depth]]
        for row in range(len(leaf)):
            leaf[row] += leaves if asked[row] > cuts[depth] else 0
    return columns, cuts


@kernel
def leaf_sums(leaf: ndarray, rows: ndarray, values: ndarray) -> ndarray:
    """The sums [leaves, F] of those `rows` of `values` [N, F], by each row's `leaf` [N]."""
    sums = np.zeros((2**DEPTH, values.shape[1]))
    for column in range(values.shape[1]):
        for row in rows:
            sums[leaf[row], column] += values[row, column]
    return sums


@kernel
def _histogram(
    bins: ndarray, bin_count: int, leaf: ndarray, leaves: int, derivatives: ndarray
) -> ndarray:
    """The sums [leaves, bins, 2F] of `derivatives` [N, 2F], by each row's `leaf` and bin [N]."""
    width = derivatives.shape[1]
    sums = np.zeros((leaves, bin_count, width))
    if width == 2:  # the usual case, which is much quicker without an inner loop
        for row in range(len(bins)):
            descent = derivatives[row, 0]
            curvature = derivatives[row, 1]
            own_leaf = leaf[row]
            own_bin = bins[row]
            sums[own_leaf, own_bin, 0] += descent
            sums[own_leaf, own_bin, 1] += curvature
        return sums
    for row in range(len(bins)):
        own_leaf = leaf[row]
        own_bin = bins[row]
        for part in range(width):
            sums[own_leaf, own_bin, part] += derivatives[row, part]
    return sums


@kernel
def _best_cut(sums: ndarray, penalty: float) -> tuple[float, int]:
    """The most that cutting every leaf after one bin gains, and that bin."""
    leaves, bin_count, width = sums.shape
    outputs = width // 2
    gains = np.zeros(bin_count)
    for leaf in range(leaves):
        for output in range(outputs):
            descent = 0.0
            curvature = 0.0
            for cut in range(bin_count):
                descent += sums[leaf, cut, output]
                curvature += sums[leaf, cut, outputs + output]
            uncut = descent**2 / (curvature + penalty)
            descent_below = 0.0
            curvature_below = 0.0
            for cut in range(bin_count - 1):
                descent_below += sums[leaf, cut, output]
                curvature_below += sums[leaf, cut, outputs + output]
                below = descent_below**2 / (curvature_below + penalty)
                above = (descent - descent_below) ** 2 / (curvature - curvature_below + penalty)
                gains[cut] += below + above - uncut
    return gains.max(), int(gains.argmax())
