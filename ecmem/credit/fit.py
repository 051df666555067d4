"""Fitting a `CreditModel` to a sample of stored steps, whose size does not grow with theirs.

There are two questions, and a `Contest` settles each: what predicts the payments, and what
predicts the running rewards between them.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.credit import running
from ecmem.credit.contest import Standing
from ecmem.credit.features import StepFeatures
from ecmem.credit.lags import Lag
from ecmem.credit.model import CreditModel
from ecmem.credit.payments import AS_PAID, TOO_FEW, Verdict, choose_model, force_model
from ecmem.credit.rivals import RIVALS
from ecmem.credit.running import LAGS, Sample
from ecmem.credit.sampling import read_segments, read_trajectories
from ecmem.credit.segments import NEARLY_ALL
from ecmem.credit.steps import Slices, Source

SAMPLE_STEPS = 4096  # that running rewards are fitted on

# The names that can be forced.
METHODS = (AS_PAID, *(name for name, rival in RIVALS.items() if rival.moves), LAGS)

_SCREENED_STEPS = 32_768  # that must all be noise, before it is taken out
_SLIGHT = 0.01  # of the rewards' variance


class Finding(NamedTuple):
    """What a fit found."""

    explained: float  # the share of the variance of held-out rewards that its model predicts
    reason: str
    model: CreditModel | None = None  # None: the rewards are best left as they were paid
    noisy: bool = False  # whether no model predicts most of what is paid
    prompt: bool = False  # whether each step's own inputs predict most of what is paid
    chosen: tuple[str, ...] = ()  # the rivals in use
    standings: tuple[Standing, ...] = ()
    tested: int = 0  # the number of held-out rewards that `explained` is of
    method: str = ""  # the one that was asked for; empty if the evidence chose

    @property
    def in_use(self) -> bool:
        """Whether the credit differs from the rewards."""
        return bool(self.model or self.chosen)

    def state_dict(self) -> dict:
        state = self._asdict()
        state["model"] = self.model.state_dict() if self.model else None
        state["standings"] = [standing._asdict() for standing in self.standings]
        return state

    @classmethod
    def from_state(cls, state: dict) -> "Finding":
        finding = cls(**{name: state[name] for name in cls._fields})
        return finding._replace(
            model=CreditModel.from_state(state["model"]) if state["model"] else None,
            standings=tuple(Standing(**standing) for standing in state["standings"]),
        )


def fit_credit(
    source: Source, in_use: tuple[str, ...], forced: str | None, rng: np.random.Generator
) -> Finding:
    """Choose by evidence, where the rivals `in_use` need less; or fit the one that is `forced`."""
    if forced == AS_PAID:
        return Finding(0.0, "the rewards were asked for as they were paid")
    return _Fitting(source, in_use, forced, rng).finding()


class _Fitting:
    """One fit, with the sample that all its parts share."""

    def __init__(
        self, source: Source, in_use: tuple[str, ...], forced: str | None, rng: np.random.Generator
    ) -> None:
        self._source = source
        self._in_use = in_use
        self._forced = forced
        self._rng = rng
        self._features = StepFeatures.scaled_to(source.some_inputs(2048, rng))
        steps = source.short_slices(SAMPLE_STEPS, rng)
        inputs = source.inputs(steps.slots)
        blocks = [block for _, block in self._features.in_blocks(inputs, steps.terminated)]
        design = self._features.design(np.concatenate(blocks, dtype=float))
        self._sample = Sample(steps, inputs, design, source.begins_an_episode(steps))

    def finding(self) -> Finding:
        steps = self._sample.steps
        model = self._prompt_model()
        surprises = self._surprises(model)
        ordinary = ~steps.marked & (np.abs(surprises) <= model.threshold)
        is_exact = _is_slight(surprises[ordinary], steps.paid_at_once[ordinary])
        verdict = self._judge_payments(model)
        finding = _finding(model, verdict)
        if self._forced not in (None, LAGS):
            return finding

        # Where the ordinary rewards are known exactly, the others may be lagged and no payments.
        suspects = ~steps.marked if is_exact else ordinary
        is_settled = verdict.model and verdict.explained >= NEARLY_ALL
        is_scheduled = running.on_schedule(steps, ~steps.marked & ~ordinary)
        if is_exact and (is_settled or is_scheduled):
            return finding
        lag, standings = running.choose_lag(
            self._sample, suspects, self._in_use, forced=self._forced == LAGS, rng=self._rng
        )
        if lag and not (is_exact and verdict.model and verdict.explained > lag.explained + 0.1):
            return self._with_lag(lag, standings, None if is_exact else ordinary)

        standings = tuple(x._replace(chosen=False) if lag else x for x in standings)
        finding = finding._replace(standings=finding.standings + standings)
        if not is_exact and not self._forced and running.look_like_noise(self._sample):
            return self._among_noise(model, verdict, finding)
        is_prompt = not finding.model and np.mean(surprises**2) < 0.5 * steps.rewards.var()
        return finding._replace(prompt=bool(is_prompt and model.prompt is not None))

    def _prompt_model(self) -> CreditModel:
        model = CreditModel(self._features, running.prompt_weights(self._sample))
        if model.prompt is None:
            return model
        inner = ~self._sample.steps.marked
        return model._replace(threshold=running.payment_threshold(self._surprises(model), inner))

    def _surprises(self, model: CreditModel) -> ndarray:
        """What the model of the running rewards leaves of the sample's rewards [T]."""
        steps = self._sample.steps
        parts = model.parts_of_features(self._sample.features.rows)
        return steps.paid_at_once - model.expected(steps, parts)

    def _with_lag(
        self, lag: Lag, standings: tuple[Standing, ...], ordinary: ndarray | None
    ) -> Finding:
        """Payments are sought beside the lag only if `ordinary` [T] steps were told from them."""
        model = CreditModel(self._features, lag.prompt, np.inf, lag)
        if ordinary is not None:
            threshold = running.payment_threshold(self._surprises(model), ordinary)
            model = model._replace(threshold=threshold)
        verdict = self._judge_payments(model)
        reason = (
            f"rewards come {lag.in_words} after the steps that earn them, which explains "
            f"{lag.explained:.0%} of held-out ones"
        )
        finding = Finding(
            explained=max(lag.explained, 0.0),
            reason=reason,
            model=model,
            chosen=(LAGS,),
            standings=verdict.standings + standings,
            tested=len(self._sample.steps.slots),
        )
        if not verdict.model:
            return finding
        return finding._replace(
            reason=f"{reason}; and {verdict.reason}",
            model=model._replace(payments=verdict.model),
            chosen=(LAGS, verdict.rival),
        )

    def _among_noise(self, model: CreditModel, verdict: Verdict, finding: Finding) -> Finding:
        """Running rewards that have no cause give way to their mean, if payments do have one."""
        kinds = self._features.kinds
        if "middle" not in kinds:  # there are too many inputs to rule out every pair
            return finding
        steps, _, closes = read_trajectories(self._source, model, self._rng)
        between = steps.only(~closes)
        paying = steps.only(closes & ~steps.pending)
        if self._have_a_cause(between):
            return finding
        if not (verdict.model or (len(paying.slots) >= 30 and self._have_a_cause(paying))):
            return finding._replace(noisy=finding.noisy or "curved" in kinds)

        reason = (
            f"{len(between.slots):,} running rewards follow no input, pair or curve that was "
            "tried, while the late payments do, so their mean stands for them"
        )
        if verdict.model:
            reason += f"; and {verdict.reason}"
        mean = np.where(kinds == "constant", between.rewards.mean(), 0.0)
        model = model._replace(prompt=mean, payments=verdict.model, averaged=True)
        return finding._replace(reason=reason, model=model, noisy=False)

    def _have_a_cause(self, steps: Slices) -> bool:
        steps = steps.only(slice(_SCREENED_STEPS))
        return running.have_a_cause(self._source.inputs(steps.slots), steps.rewards)

    def _judge_payments(self, model: CreditModel) -> Verdict:
        """The model of what `model` leaves to be paid for whole segments."""
        if self._forced == LAGS:
            return Verdict(f"{LAGS!r} was asked for, and no lag shows in the rewards")
        if not self._forced and self._explains_everything(model):
            return TOO_FEW
        segments = read_segments(self._source, model, self._rng)
        if not segments:
            return TOO_FEW
        if self._forced:
            return force_model(segments, self._forced, self._rng)
        if model.prompt is not None and segments.share < _SLIGHT:
            return TOO_FEW
        verdict = choose_model(segments, self._in_use, len(self._source), self._rng)
        return verdict._replace(unpredicted=verdict.unpredicted and segments.share > 0.5)

    def _explains_everything(self, model: CreditModel) -> bool:
        """Whether the sample shows that no more need be read, as with most prompt rewards."""
        has_been_late = set(self._in_use) - {LAGS} or self._source.has_later_payments
        if model.prompt is None or has_been_late:
            return False
        steps = self._sample.steps
        surprises = self._surprises(model)
        closes = steps.marked | (np.abs(surprises) > model.threshold)
        has_an_end = steps.marked.any()
        return bool(has_an_end) and _is_slight(np.where(closes, surprises, 0.0), steps.rewards)


def _finding(model: CreditModel, verdict: Verdict) -> Finding:
    """The finding that the payments' verdict makes, beside prompt running rewards."""
    finding = Finding(
        explained=verdict.explained,
        reason=verdict.reason,
        noisy=verdict.unpredicted,
        standings=verdict.standings,
        tested=verdict.tested,
    )
    if not verdict.model:
        return finding
    return finding._replace(model=model._replace(payments=verdict.model), chosen=(verdict.rival,))


def _is_slight(errors: ndarray, rewards: ndarray) -> bool:
    return not len(errors) or bool(errors.var() <= _SLIGHT * rewards.var())
