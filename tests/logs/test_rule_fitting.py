import numpy as np
import pytest

from ecmem.logs.rule_fitting import Likeness, fewest_rules


def rules_for(values, chosen):
    return fewest_rules(values, chosen, Likeness(["a", "b", "c"], chosen))


def meets(rule, values):
    met = np.ones(len(values), bool)
    for (column, above), threshold in rule.conditions.items():
        met &= (values[:, column] > threshold) == above
    return met


def test_what_holds_in_both_branches_is_one_rule():
    values = np.random.default_rng(0).integers(10, size=(3000, 2)).astype(np.float32)
    chosen = np.where(values[:, 1] > 8, 2, values[:, 0] > 4)
    rules = rules_for(values, chosen)
    assert len(rules) == 3
    assert {(1, True): 8.5} in [rule.conditions for rule in rules]


@pytest.mark.parametrize("seed", range(20))
def test_each_case_meets_its_own_rule_and_no_other(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(3, size=(500, 2))
    chosen = rng.integers(3, size=(3, 3))[values[:, 0], values[:, 1]]
    rules = rules_for(values.astype(np.float32), chosen)
    for rule in rules:
        assert np.flatnonzero(meets(rule, values)).tolist() == sorted(rule.rows)
    unseen = rng.uniform(-1, 3, (500, 2))
    assert (sum(meets(rule, unseen) for rule in rules) == 1).all()
