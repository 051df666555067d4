"""A few rules that mimic a policy's choices, from a small tree."""

from collections.abc import Iterator
from itertools import permutations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy import ndarray

if TYPE_CHECKING:
    from sklearn.tree._tree import Tree

_MAX_RULES = 8
_MIN_GAIN = 0.02  # of the choices, that the rules left out must match for them to be kept
_NEAR = 0.1  # of the range of the policy's amounts


class Rule(NamedTuple):
    """The `rows` [R] that meet all `conditions`: for an input and a side, a threshold."""

    conditions: dict[tuple[int, bool], float]
    rows: ndarray


class Likeness:
    """Which levels count as the same: equal ones, or near ones among more amounts than rules."""

    def __init__(self, labels: list, chosen: ndarray) -> None:
        self.numbers = np.arange(len(labels), dtype=float)
        self.tolerance = 0.0
        are_numbers = all(isinstance(label, int | float) for label in labels)
        if are_numbers and len(np.unique(chosen)) > _MAX_RULES:
            self.numbers = np.array(labels, float)
            self.tolerance = _NEAR * float(np.ptp(self.numbers[chosen]))

    def __call__(self, levels: ndarray, others: ndarray | int) -> ndarray:
        return np.abs(self.numbers[levels] - self.numbers[others]) <= self.tolerance

    def typical(self, levels: ndarray) -> int:
        if self.tolerance:
            return int(np.sort(levels)[len(levels) // 2])
        return int(np.bincount(levels).argmax())


def share_matched(rules: list[Rule], chosen: ndarray, likeness: Likeness) -> float:
    """The share of the levels `chosen` [N] that are like their rule's."""
    groups = [chosen[rule.rows] for rule in rules]
    return sum(likeness(own, likeness.typical(own)).sum() for own in groups) / len(chosen)


def fewest_rules(values: ndarray, chosen: ndarray, likeness: Likeness) -> list[Rule]:
    """Of the smallest tree on `values` [N, D] that gives `chosen` [N] almost as well as any."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor  # slow to load

    kind = DecisionTreeRegressor if likeness.tolerance else DecisionTreeClassifier
    everything = Rule({}, np.arange(len(chosen)))
    fits = [[everything]]
    for count in range(2, _MAX_RULES + 1):
        tree = kind(max_leaf_nodes=count, random_state=0).fit(values, likeness.numbers[chosen])
        fits.append(list(_leaves(tree.tree_, 0, everything, values)))
    shares = [share_matched(rules, chosen, likeness) for rules in fits]
    enough = max(shares) - _MIN_GAIN
    rules = next(rules for rules, share in zip(fits, shares, strict=True) if share >= enough)
    return _merged(rules, chosen, likeness)


def _merged(rules: list[Rule], chosen: ndarray, likeness: Likeness) -> list[Rule]:
    """Joins rules that say the same on both sides of a threshold, as a tree's branches may."""
    for one, other in permutations(rules, 2):
        joined = _joined(one, other)
        if joined and likeness.typical(chosen[one.rows]) == likeness.typical(chosen[other.rows]):
            fewer = [joined if rule is one else rule for rule in rules if rule is not other]
            return _merged(fewer, chosen, likeness)
    return rules


def _joined(lower: Rule, upper: Rule) -> Rule | None:
    """One rule for both, if `lower` ends where `upper` begins, and they differ in nothing else."""
    for (column, above), threshold in lower.conditions.items():
        end = column, False
        start = column, True
        if above or upper.conditions.get(start) != threshold:
            continue
        from_lower = {key: value for key, value in lower.conditions.items() if key != end}
        from_upper = {key: value for key, value in upper.conditions.items() if key != start}
        differing = {key for key, _ in from_lower.items() ^ from_upper.items()}
        if differing <= {start, end}:
            return Rule(from_lower | from_upper, np.concatenate([lower.rows, upper.rows]))
    return None


def _leaves(tree: "Tree", node: int, rule: Rule, values: ndarray) -> Iterator[Rule]:
    """The rules at the leaves below a node of scikit-learn's tree, which `rule` leads to."""
    if tree.children_left[node] < 0:
        yield rule
        return
    column = int(tree.feature[node])
    threshold = float(tree.threshold[node])
    is_above = values[rule.rows, column].astype(np.float32) > np.float64(threshold)
    for above, child in ((False, tree.children_left[node]), (True, tree.children_right[node])):
        conditions = rule.conditions | {(column, above): threshold}
        yield from _leaves(tree, child, Rule(conditions, rule.rows[is_above == above]), values)
