"""How often a policy may take one action in an episode.

An effect is a mean over the log's pasts. A policy that follows it at every step reaches pasts that
the log seldom did, such as three messages in three weeks, and a model that was chosen for its fit
to all steps may be wrong there. So where the count of an action bears on the return, a policy goes
only as far in that count as the log's own steps at such counts bear out. This is after SPIBB
(Laroche et al., 2019), which changes a policy only where the log has enough steps.
"""

import numpy as np
from numpy import ndarray

from ecmem.fitting.additive import DEPTH, Additive, Trees, joined
from ecmem.logs.methods.baseline import Baseline
from ecmem.logs.methods.chooser import Chooser
from ecmem.logs.methods.effects import Effects
from ecmem.logs.methods.history import History
from ecmem.logs.methods.replay import Replay
from ecmem.logs.methods.support import MIN_TAKEN

_SELDOM = 50  # times taken, below which a repeat that seems to harm gets no benefit of the doubt
_MIN_REACHED = 0.05  # the share of the policy's episodes that a limit must change


def repeat_limits(
    baseline: Baseline, effects: Effects, chooser: Chooser, unexplained: ndarray, anywhere: bool
) -> dict[int, int]:
    """For each level whose count matters, the most times that an episode may have it.

    Args:
        baseline: Of the log.
        effects: The fitted effects.
        chooser: Their policy.
        unexplained: Each step's return less its mean given the observation alone, [N].
        anywhere: Whether a count that the log all but never reached is allowed.
    """
    log = baseline.log
    history = baseline.history
    if baseline.levels.continuous or not history.size:
        return {}
    levels = history.counted_levels()
    clear = np.sqrt(2 * np.log(len(levels) * log.horizon))  # the best z of so many idle tests
    levels = [level for level in levels if _does_count_matter(baseline, level, unexplained, clear)]
    if not levels:
        return {}

    chosen = chooser(np.column_stack([log.obs, history.along(log)]), log.allowed)
    limits = {}
    for level in levels:
        counts = log.sums_before(log.actions == level).astype(int)
        limit = _first_harmful(baseline, effects, level, counts, chosen == level, clear)
        if not anywhere:
            taken = _from_each_count(counts, log.actions == level)
            limit = min(limit, max(int(np.sum(taken >= MIN_TAKEN)), 1))
        if limit < log.horizon:
            limits[level] = limit
    return limits


def exceeded(limits: dict[int, int], baseline: Baseline, chooser: Chooser) -> dict[int, int]:
    """Those of the `limits` that a policy goes beyond, in the episodes that it would play."""
    if not limits or chooser.draws:
        return {}
    replay = Replay(baseline.log, baseline.history)
    played = replay(chooser).actions
    return {
        level: limit
        for level, limit in limits.items()
        if np.mean(replay.log.totals(played == level) > limit) >= _MIN_REACHED
    }


def within_limits(limits: dict[int, int], baseline: Baseline, effects: Additive) -> Additive:
    """Those effects, but a level ranks last once it has been taken as often as `limits` allow."""
    penalty = 2 * np.ptp(effects(baseline.sample.inputs), axis=1).max()
    plain = effects.scaled(1.0)
    trees = [plain.trees]
    for level, limit in limits.items():
        trees += _trees_at_limit(baseline.history, level, limit, baseline.log.horizon, penalty)
    return plain._replace(trees=joined(trees))


def _does_count_matter(baseline: Baseline, level: int, unexplained: ndarray, clear: float) -> bool:
    """Whether the level's earlier uses bear on the returns, beyond what the observation shows.

    They do if they tell the `unexplained` returns [N] by `clear` standard errors. A small log shows
    nothing clearly, so they also do if the level seems to help, and mostly in that hidden way.
    """
    log = baseline.log
    contrasts = baseline.weights * baseline.contrasts[:, level]

    def score(terms: ndarray) -> float:
        totals = np.bincount(log.groups, terms)
        return totals.sum() / (np.linalg.norm(totals) + 1e-300)

    if abs(score(log.sums_before(contrasts) * unexplained)) > clear:
        return True
    whole = contrasts * unexplained
    hidden = contrasts * log.following(unexplained)
    return bool(score(whole) > 1 and hidden.sum() > whole.sum() / 2)


def _first_harmful(
    baseline: Baseline, effects: Effects, level: int, counts: ndarray, wanted: ndarray, clear: float
) -> int:
    """The count from which the log's steps show the level to harm, or else the horizon.

    Args:
        baseline: Of the log.
        effects: The fitted effects.
        level: The level that is repeated.
        counts: How often it was taken before each step, [N].
        wanted: Whether the policy would take it at each step, [N].
        clear: By how many standard errors many steps must fall short of the fitted effects.
    """
    contrasts = np.where(wanted, baseline.weights * baseline.contrasts[:, level], 0.0)
    surprises = effects.residuals - np.sum(baseline.contrasts * effects.best.outputs, axis=1)
    gains = _from_each_count(counts, contrasts * effects.residuals)
    shortfalls = -_from_each_count(counts, contrasts * surprises)
    errors = np.sqrt(_from_each_count(counts, (contrasts * surprises) ** 2))
    taken = _from_each_count(counts, wanted & (baseline.log.actions == level))

    is_harmful = (gains < 0) & ((shortfalls > clear * errors) | (taken < _SELDOM))
    is_harmful &= taken > 0  # steps that never took it show nothing of it
    is_harmful[0] = False  # that is the effect itself, and no repeat
    if not is_harmful.any():
        return baseline.log.horizon
    return int(np.where(is_harmful, gains, 0).argmin())


def _from_each_count(counts: ndarray, values: ndarray) -> ndarray:
    """For each count from 0, the sum of `values` [N] where `counts` [N] are at least that."""
    return np.cumsum(np.bincount(counts, values)[::-1])[::-1]


def _trees_at_limit(
    history: History, level: int, limit: int, horizon: int, penalty: float
) -> list[Trees]:
    """Trees that take the `penalty` from a level that has been taken `limit` times or more."""
    steps = history.obs_size  # the input that counts them
    first_count = steps + 1
    loss = -penalty * np.eye(len(history.summary))[level]
    if history.summary[level].any():
        return [_tree([first_count + history.summary[level].argmax()], [limit - 0.5], loss)]
    # The first of two levels has no count of its own: it is the steps so far less the other's.
    trees = []
    for time in range(limit, horizon):
        until = time + 0.5 if time < horizon - 1 else np.inf
        thresholds = [time - 0.5, until, time - limit + 0.5]
        trees.append(_tree([steps, steps, first_count], thresholds, loss))
    return trees


def _tree(columns: list[int], thresholds: list[float], value: ndarray) -> Trees:
    """A tree that gives `value` [K] where only the first input is above its threshold, else 0."""
    tree = Trees(
        columns=np.zeros((1, DEPTH), np.int64),
        thresholds=np.full((1, DEPTH), np.inf, np.float32),
        leaves=np.zeros((1, 2**DEPTH, len(value))),
    )
    tree.columns[0, : len(columns)] = columns
    tree.thresholds[0, : len(columns)] = thresholds
    tree.leaves[0, 1] = value
    return tree
