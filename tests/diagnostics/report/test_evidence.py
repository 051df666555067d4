import math

import numpy as np
import pytest
from scipy.stats import ttest_ind

from ecmem.diagnostics.report.evidence import Sample, difference, in_figures
from ecmem.diagnostics.statistics import Statistic


@pytest.mark.parametrize(("size", "spread"), [(3, 0.1), (3, 10), (40, 1), (40, 0.1)])
def test_a_difference_has_the_wider_of_students_and_welchs_intervals(size, spread):
    rng = np.random.default_rng(0)
    one = rng.normal(1, spread, size)
    other = rng.normal(0, 1, 12)
    both = [ttest_ind(one, other, equal_var=x).confidence_interval() for x in (True, False)]
    found = difference(Sample.of(one), Sample.of(other))
    assert found.low == pytest.approx(min(each.low for each in both))
    assert found.high == pytest.approx(max(each.high for each in both))


def test_an_evaluations_row_gives_the_sample_of_its_episodes():
    returns = [1.0, 4.0, 9.0]
    row = {"eval_return": np.mean(returns), "eval_return_std": np.std(returns)}
    assert Sample.of_evaluation(row, 3) == pytest.approx(Sample.of(returns))


def test_one_return_has_no_interval_and_two_lone_ones_no_difference():
    assert math.isnan(Sample.of([1.0]).statistic.low)
    assert math.isnan(difference(Sample.of([1.0]), Sample.of([9.0])).low)


@pytest.mark.parametrize(
    ("statistic", "text"),
    [
        ((0.6412, 0.3011, 0.9813), "0.64 [0.30, 0.98]"),
        ((-1321.6, -1352.2, -1291.0), "-1,322 [-1,352, -1,291]"),
        ((500.0, 500.0, 500.0), "500 [500, 500]"),
        ((-0.001, -0.5, 0.5), "0.0 [-0.5, 0.5]"),
        ((0.0, 0.0, 0.0), "0 [0, 0]"),
        ((2e-9, 1e-9, 3e-9), "2e-09 [1e-09, 3e-09]"),
        ((0.123456, math.nan, math.nan), "0.123"),
    ],
)
def test_figures_have_the_digits_that_their_interval_warrants(statistic, text):
    assert in_figures(Statistic(*statistic)) == text.replace("-", "\N{MINUS SIGN}")
