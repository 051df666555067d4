"""Choosing the model of the segments' payments, and what becomes of what it leaves."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.spatial import KDTree

from ecmem.credit.contest import Contest, Standing
from ecmem.credit.features import OF_THE_STATE
from ecmem.credit.rivals import RIVALS, Fit, Rival
from ecmem.credit.segments import MIN_PAYMENTS, NEARLY_ALL, RewardModel, Segments
from ecmem.fitting.folds import episode_folds, splits

AS_PAID = "as paid"

_MIN_EPISODES = 15  # with fewer, each segment is held out by itself
_MANY_PAYMENTS = 100
_HALF_KEPT_AT = 10_000  # outcomes; with so many, half of their noise is no longer dropped


class Verdict(NamedTuple):
    """What was found of the payments."""

    reason: str
    explained: float = 0.0  # the share of the variance of held-out payments
    model: RewardModel | None = None  # None: they are best left where they were paid
    rival: str = AS_PAID
    standings: tuple[Standing, ...] = ()
    tested: int = 0  # the number of held-out payments
    unpredicted: bool = False  # whether there are many, and no rival predicts them


TOO_FEW = Verdict(
    f"fewer than {MIN_PAYMENTS} payments have come after a wait, so the rewards look prompt; "
    "if they are late, more episodes would help"
)
_ALL_EQUAL = Verdict(
    "all late payments are equal, and so say nothing of the steps; episodes that end in other ways "
    "would help"
)


def choose_model(
    segments: Segments, in_use: tuple[str, ...], stored_steps: int, rng: np.random.Generator
) -> Verdict:
    """The rival that held-out payments bear out. The memory has `stored_steps` in all."""
    refusal = _refusal(segments)
    if refusal:
        return refusal
    folds = _folds(segments, rng)
    late = segments.late
    contest = Contest("payments", segments.payments[late], in_use)
    rivals = {}
    predictions = {}
    for name, price in _prices(segments).items():
        rival = RIVALS[name](segments)
        if contest.could_win(price) and rival.applies():
            rivals[name] = rival
            predictions[name] = _held_out(rival, folds)
            contest.enter(name, predictions[name][late], rival.moves, price)

    winner = contest.winner()
    verdict = Verdict(
        reason="",
        explained=contest.explained(winner),
        standings=contest.standings(winner),
        tested=int(late.sum()),
    )
    if not rivals[winner].moves:
        return _left_as_paid(verdict, rivals[winner].summary)

    fit = rivals[winner].fit(segments.all)
    errors = segments.payments - predictions[winner]
    kept = _share_kept(segments, errors, verdict.explained, stored_steps)
    reason = (
        f"{rivals[winner].summary} explains {verdict.explained:.0%} of {verdict.tested:,} late "
        f"payments on held-out episodes, where the paying step explains "
        f"{contest.explained_as_paid():.0%}"
    )
    return verdict._replace(reason=reason, model=_with_remainder(segments, fit, kept), rival=winner)


def force_model(segments: Segments, name: str, rng: np.random.Generator) -> Verdict:
    """The rival of that name, whatever the evidence. It keeps all that it leaves unexplained."""
    rival = RIVALS[name](segments)
    model = rival.fit(segments.all).model
    if not model:
        return Verdict(f"{name!r} was asked for, and finds nothing that earlier steps earned")
    verdict = Verdict(f"{rival.summary} was asked for", model=model, rival=name)
    if _refusal(segments):
        return verdict
    folds = _folds(segments, rng)
    late = segments.late
    contest = Contest("payments", segments.payments[late], in_use=())
    contest.enter(name, _held_out(rival, folds)[late], rival.moves)
    explained = contest.explained(name)
    return verdict._replace(
        reason=f"{verdict.reason}, and explains {explained:.0%} of held-out payments",
        explained=explained,
        standings=contest.standings(name),
        tested=int(late.sum()),
    )


def _refusal(segments: Segments) -> Verdict | None:
    """Why those segments cannot tell rivals apart, if they cannot."""
    payments = segments.payments[segments.late]
    if np.count_nonzero(payments) < MIN_PAYMENTS:
        return TOO_FEW
    if np.ptp(payments) <= 1e-9 * np.abs(payments).max():
        return _ALL_EQUAL
    return None


def _prices(segments: Segments) -> dict[str, float]:
    """Each rival's price, in the order in which they enter.

    The less the payments matter beside the running rewards, the more of them a rival must explain.

    A payment that comes by the clock owes nothing to its step, though that may tell of the steps
    before it. There a sum is the simpler account, and need only do as well.
    """
    weight = min(segments.share, 1.0)
    prices = {name: rival.price / weight for name, rival in RIVALS.items()}
    if not segments.on_schedule:
        return prices
    first = {name: prices[name] for name in ("mean", "even", "sums")}
    return {**first, **prices, "paying step": prices["actions"]}


def _folds(segments: Segments, rng: np.random.Generator) -> ndarray:
    """The fold [B] of each segment. Those of one step are in none, and always fitted on."""
    late = segments.late
    episodes = segments.episodes[late]
    if len(np.unique(episodes)) < _MIN_EPISODES:
        episodes = np.arange(len(episodes))
    folds = np.full(len(late), -1)
    folds[late] = episode_folds(episodes, 5 if len(episodes) < 3 * _MANY_PAYMENTS else 3, rng)
    return folds


def _held_out(rival: Rival, folds: ndarray) -> ndarray:
    """Each late payment [B], as predicted by a fit on the other folds."""
    predictions = np.zeros(len(folds))
    for train, held_out in splits(folds):
        if folds[held_out][0] >= 0:
            predictions[held_out] = rival.fit(train).predictions[held_out]
    return predictions


def _left_as_paid(verdict: Verdict, summary: str) -> Verdict:
    payments = f"{verdict.tested:,} payments"
    if verdict.explained > 0.1:
        return verdict._replace(
            reason=f"{verdict.explained:.0%} of {payments} is explained by {summary}, and no more "
            "by earlier steps, so each stays where it was paid and sweeps carry it back"
        )
    return verdict._replace(
        reason=f"no model that was tried predicts the {payments} on held-out episodes. They may "
        "be noise, rest on a hidden state, or have a cause that these models cannot fit; more "
        "episodes, more varied actions, or observations of what causes them may help",
        unpredicted=verdict.tested >= _MANY_PAYMENTS,
    )


def _with_remainder(segments: Segments, fit: Fit, kept: float) -> RewardModel:
    """The fit's model, with how it is to share out what it leaves of a payment."""
    assert fit.model
    if not fit.model.spread:
        return fit.model
    remainders = segments.payments - fit.predictions
    ending = _ending_weight(remainders, segments.sizes, segments.terminated)
    return fit.model._replace(ending=ending, kept=kept, mean=float(remainders.mean()))


def _share_kept(segments: Segments, errors: ndarray, explained: float, stored_steps: int) -> float:
    """The share of the remainders that stays in the credit, given the held-out `errors` [B].

    What a model leaves may be real reward, so it is kept. Only a yes-or-no outcome is taken to be
    a draw from the chance that the model predicts. Even that noise comes back as outcomes become
    many enough to average it out, so that in the end the agent learns from the true returns.
    """
    payments = segments.payments[segments.late]
    to_an_extreme = np.minimum(payments - payments.min(), payments.max() - payments)
    is_yes_or_no = to_an_extreme.max() < 0.05 * np.ptp(payments)
    if not is_yes_or_no or explained >= NEARLY_ALL or _has_a_pattern(segments, errors):
        return 1.0
    outcomes = stored_steps / segments.sizes.mean()
    dropped = (1 - explained**2) * _HALF_KEPT_AT / (_HALF_KEPT_AT + outcomes)
    return float(1 - dropped)


def _has_a_pattern(segments: Segments, errors: ndarray) -> bool:
    """Whether segments that are alike have errors [B] that are alike, as noise would not."""
    rows = np.flatnonzero(segments.late)[:1500]
    errors = errors[rows] - errors[rows].mean()
    plain = np.isin(segments.features.kinds, (*OF_THE_STATE, "action"))
    if not 0 < plain.sum() <= 64:
        return False
    paying = segments.paying.rows[rows][:, plain]
    means = segments.sums.rows[rows][:, plain] / segments.sizes[rows, None]
    for points in (paying, means):
        nearest = KDTree(points).query(points, min(11, len(rows)))[1]
        is_another = nearest != np.arange(len(rows))[:, None]
        around = np.sum(errors[nearest], axis=1, where=is_another)
        if errors @ around > 4 * np.linalg.norm(errors * around):
            return True
    return False


def _ending_weight(remainders: ndarray, sizes: ndarray, terminated: ndarray) -> float:
    """How many steps' worth of unexplained variance a termination has, such as a crash."""
    if terminated.all() or not terminated.any():
        return 1.0
    of_a_step = np.sum(remainders[~terminated] ** 2) / np.sum(sizes[~terminated])
    of_an_ending = np.mean(remainders[terminated] ** 2 - of_a_step * (sizes[terminated] - 1))
    return max(float(of_an_ending / max(of_a_step, 1e-12 * remainders.var(), 1e-300)), 1.0)
