"""Learning a policy from a log, by sweeps of regrets (Murphy, 2003; Robins, 2004).

A step's regret is the effect of the best action there, less that of the one that was taken. The
return that a better policy would have had is the real one plus the later steps' regrets:

    G[t] = r[t] + γ·(regret[t + 1] + λ·G[t + 1] + (1 - λ)·V[t + 1])

The effects are fitted to G by the R-learner, the regrets follow from them, and so on in turns. At
λ = 1 nothing rests on a learnt value, so the observation need not sum up the past. One lower λ is
tried too: 0, or 0.8 in long episodes.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.fitting.additive import Additive
from ecmem.fitting.choice import Choice, choose
from ecmem.fitting.rivals import CONSTANT, LINEAR, Rival, best_of
from ecmem.fitting.sample import Sample
from ecmem.logs.methods.anchoring import Scores, Trust
from ecmem.logs.methods.baseline import LONG_DECAY, Baseline, Errors
from ecmem.logs.methods.chooser import Chooser, best_allowed, ranked
from ecmem.logs.methods.effects import (
    STANDARD_ERRORS,
    Effects,
    beat_none,
    effect_rivals,
    fit_effects,
)
from ecmem.logs.methods.episodes import MIN_EPISODES, Episodes
from ecmem.logs.methods.history import History
from ecmem.logs.methods.imitation import without_history
from ecmem.logs.methods.levels import Levels
from ecmem.logs.methods.repeats import exceeded, repeat_limits, within_limits
from ecmem.logs.methods.safety import is_borne_out
from ecmem.logs.methods.support import Support

BEST_SINGLE = "the best single action"
OWN_POLICY = "the log's own policy"
OWN_OR_CHEAPER = "the log's own policy, or a cheaper action"
OWN_CHANCES = "the log's own chances"

_SELDOM = 0.1  # of the likeliest action's chance; and the share of steps from which that matters
_MIN_DOSE_CHANCE = 0.15  # of an even one, for a dose to be supported
_CLEAR_ERRORS = 2.0
_SWEEPS = 3
_SETTLED = 0.02  # the share of choices that a sweep must change, for another to follow
_HISTORY_ERRORS = 1.0  # by which a model that needs no history may trail, and still be chosen


@dataclass(frozen=True)
class Learnt:
    """A log's policy, in two forms, and the evidence for it.

    Attributes:
        levels: The actions that it chooses among.
        history: What is remembered of an episode.
        chooser: The policy of the observation and that state, laid end to end.
        memoryless: The policy for a caller with no state. It takes the same inputs, and reads only
            the observation. It is `chooser` itself if that needs no more. If no such policy is
            seen to match the log, it draws its actions as the log did.
        values: The mean return from an observation on, for maps. It takes the same inputs.
        choice: The rival models of the actions' effects, with their held-out losses.
        basis: What the policy rests on: a rival's name, `BEST_SINGLE`, or else the log's likeliest
            action (`OWN_POLICY`, `OWN_OR_CHEAPER`) or its draws (`OWN_CHANCES`).
        limits: For each level that has a limit, the most times that an episode may have it.
    """

    levels: Levels
    history: History
    chooser: Chooser
    memoryless: Chooser
    values: Additive
    choice: Choice
    basis: str
    limits: dict[int, int]

    @property
    def uses_history(self) -> bool:
        return self.memoryless is not self.chooser

    @property
    def has_effects(self) -> bool:
        """Whether `memoryless` scores the levels by their effects, and not by the log's logits."""
        return self.basis not in (OWN_POLICY, OWN_OR_CHEAPER) and not self.memoryless.draws

    @classmethod
    def of_counts(cls, levels: Levels, obs_size: int, taken: ndarray) -> "Learnt":
        """The policy that takes the commonest of the levels `taken` [N], where nothing is known."""
        counts = np.bincount(taken.astype(int), minlength=len(levels))
        support = Support.everywhere(obs_size, len(levels))
        chooser = Chooser(Additive.fixed(obs_size, counts / max(len(taken), 1)), support)
        return cls(
            levels=levels,
            history=History(obs_size, np.zeros(0, int), np.zeros((len(levels), 0)), lags=0),
            chooser=chooser,
            memoryless=chooser,
            values=Additive.fixed(obs_size, np.zeros(1)),
            choice=Choice(OWN_POLICY, ()),
            basis=OWN_POLICY,
            limits={},
        )

    def along(self, log: Episodes, with_history: bool = True) -> ndarray:
        """The policy's level [N] at each step of a log, after the actions that the log took."""
        chooser = self.chooser if with_history else self.memoryless
        inputs = np.column_stack([log.obs, self.history.along(log)])
        return chooser(inputs, log.allowed, seed=0)

    def action_values(self, inputs: ndarray) -> ndarray:
        """The return [N, K] to expect of each level, with no history."""
        effects = self.memoryless.effects(inputs)
        if not self.has_effects:
            effects = np.zeros_like(effects)
        chances = self.memoryless.support(inputs)[1]
        return self.values(inputs) + effects - np.sum(chances * effects, axis=1, keepdims=True)

    def state_dict(self) -> dict[str, Any]:
        """All of it, as builtin values and arrays."""
        return {
            "levels": asdict(self.levels),
            "history": asdict(self.history),
            "chooser": self.chooser.state_dict(),
            "memoryless": self.memoryless.state_dict() if self.uses_history else None,
            "values": self.values.state_dict(),
            "choice": self.choice.state_dict(),
            "basis": self.basis,
            "limits": [[level, limit] for level, limit in self.limits.items()],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Learnt":
        """What `state_dict` was called on."""
        chooser = Chooser.from_state(state["chooser"])
        return cls(
            levels=Levels(**state["levels"]),
            history=History(**state["history"]),
            chooser=chooser,
            memoryless=Chooser.from_state(state["memoryless"]) if state["memoryless"] else chooser,
            values=Additive.from_state(state["values"]),
            choice=Choice.from_state(state["choice"]),
            basis=state["basis"],
            limits=dict(state["limits"]),
        )


def learn(
    log: Episodes,
    levels: Levels,
    rng: np.random.Generator,
    gamma: float = 1.0,
    history: int | None = None,
    extrapolate: bool = False,
) -> Learnt:
    """The policy that a log supports.

    Args:
        log: The episodes.
        levels: Of the log's actions.
        rng: Draws the folds.
        gamma: The discount.
        history: How many earlier steps the policy may see one by one; 0 for no history at all.
            With None it has the last step and running sums, if they help on held-out episodes.
        extrapolate: Whether it may take an action in states where the log did not.
    """
    obs_size = log.obs.shape[1]
    if len(log) < MIN_EPISODES:
        return Learnt.of_counts(levels, obs_size, log.actions)
    baseline = Baseline(log, levels, History.of(log, levels, max(history or 1, 1)), rng)
    blind = _Guide(baseline, obs_size, extrapolate)
    guide = blind
    if baseline.history.size:
        guide = _Guide(baseline, obs_size + baseline.history.size, extrapolate)
    effects, errors = _swept(baseline, guide, gamma)
    values = errors.fit_of_returns
    if blind.lacks_inputs_of(values.model):
        values = baseline.fit_values(errors.returns, blind.sample)
    if blind.lacks_inputs_of(effects.best.model):
        effects = _with_or_without_history(baseline, effects, blind.sample)

    basis, scores = _best_founded(baseline, blind, effects)
    chooser, memoryless = _policies(baseline, blind, guide, scores.model)
    limits = {}
    if basis not in (OWN_POLICY, OWN_OR_CHEAPER):
        unexplained = errors.returns - values.outputs[:, 0]
        limits = repeat_limits(baseline, effects, chooser, unexplained, anywhere=extrapolate)
        limits = exceeded(limits, baseline, chooser) | exceeded(limits, baseline, memoryless)
    if limits:
        limited = within_limits(limits, baseline, scores.model)
        chooser, memoryless = _policies(baseline, blind, guide, limited)
        if exceeded(limits, baseline, memoryless):
            memoryless = blind.as_logged()
    chosen = _held_out_choices(baseline, chooser, scores)
    if not is_borne_out(baseline, effects, chosen, is_limited=bool(limits), gamma=gamma):
        basis = OWN_CHANCES
        limits = {}
        chooser, memoryless = _as_logged(baseline, blind, guide)
    if history == 0:
        chooser = memoryless
    return Learnt(
        levels=levels,
        history=baseline.history,
        chooser=chooser,
        memoryless=memoryless,
        values=values.model.narrowed(obs_size + baseline.history.size),
        choice=effects.choice,
        basis=basis,
        limits=limits,
    )


class _Guide:
    """Where the log supports each level, as told from the first so many `inputs`."""

    def __init__(self, baseline: Baseline, inputs: int, extrapolate: bool) -> None:
        self.sample = baseline.sample.only(np.arange(inputs))
        self._log = baseline.log
        self._width = self._log.obs.shape[1] + baseline.history.size
        self._baseline = baseline
        if baseline.levels.continuous:
            behaviour = self.usual.model
        else:
            behaviour = baseline.behaviours[LINEAR].model
            if self.lacks_inputs_of(behaviour):
                behaviour = baseline.fit_behaviours(self.sample, trees=False)[LINEAR].model
        support = Support.of(self.sample, self._log.actions, behaviour, anywhere=extrapolate)
        if baseline.levels.continuous and not extrapolate:
            support = support.with_min_floor(_MIN_DOSE_CHANCE / len(baseline.levels))
        self._supported, self._chances = support(self.sample.inputs)
        self._support = support._replace(behaviour=behaviour.narrowed(self._width))

    @cached_property
    def usual(self) -> Rival:
        """The model of the log's own policy. It reads these inputs only if they clearly tell."""
        rivals = self._baseline.behaviours
        if any(self.lacks_inputs_of(rival.model) for rival in rivals.values()):
            rivals = self._baseline.fit_behaviours(self.sample)
        best = best_of(rivals, self.sample, standard_errors=0)[0]
        return best_of({CONSTANT: rivals[CONSTANT], "best": best}, self.sample, _CLEAR_ERRORS)[0]

    def lacks_inputs_of(self, model: Additive) -> bool:
        return not np.isin(model.used_columns(), self.sample.columns).all()

    def best(self, effects: ndarray) -> ndarray:
        """The supported level [N] with the highest of `effects` [N, K] in each row of the log."""
        return best_allowed(ranked(effects, self._supported, self._chances), self._log.allowed)

    def chooser(self, effects: Additive) -> Chooser:
        """The policy of those effects, which takes the observation and the state."""
        return Chooser(effects.narrowed(self._width), self._support)

    def as_logged(self) -> Chooser:
        """The policy that draws each level with the log's chances."""
        return self.chooser(self.usual.model)._replace(draws=True)


def _policies(
    baseline: Baseline, blind: _Guide, guide: _Guide, effects: Additive
) -> tuple[Chooser, Chooser]:
    """The policy of those effects, and one with no history: the same, if it needs none."""
    if not blind.lacks_inputs_of(effects):
        chooser = blind.chooser(effects)
        return chooser, chooser
    chooser = guide.chooser(effects)
    log_remembers = _does_the_log_remember(baseline, blind)
    return chooser, without_history(baseline, chooser, blind.as_logged(), log_remembers)


def _as_logged(baseline: Baseline, blind: _Guide, guide: _Guide) -> tuple[Chooser, Chooser]:
    """As `_policies`, for drawing each level with the log's chances."""
    memoryless = blind.as_logged()
    if _does_the_log_remember(baseline, blind) and blind.lacks_inputs_of(guide.usual.model):
        return guide.as_logged(), memoryless
    return memoryless, memoryless


def _does_the_log_remember(baseline: Baseline, blind: _Guide) -> bool:
    """Whether the log's own choices clearly go by more than the observation."""
    behaviours = {"without history": blind.usual, "with history": baseline.behaviour}
    return best_of(behaviours, baseline.sample, _CLEAR_ERRORS)[1].winner == "with history"


def _held_out_choices(baseline: Baseline, chooser: Chooser, scores: Scores) -> ndarray:
    """The chooser's level [N] at each step, had its `scores` been fitted without that episode."""
    inputs = baseline.sample.inputs
    own_part = scores.model(inputs) - scores.held_out
    seen = inputs[:, : baseline.history.obs_size + baseline.history.size]
    held_out = ranked(chooser.effects(seen) - own_part, *chooser.support(seen))
    return best_allowed(held_out, baseline.log.allowed)


def _swept(baseline: Baseline, guide: _Guide, gamma: float) -> tuple[Effects, Errors]:
    """The effects, and the errors that they explain, after a few turns of fitting both."""
    log = baseline.log
    regrets = np.zeros(len(log))
    chosen = np.full(len(log), -1)
    decays = [1.0]
    if log.horizon > 1:
        decays.insert(0, LONG_DECAY if log.is_long else 0.0)
    for _ in range(min(log.horizon, _SWEEPS)):
        earned = baseline.completed(log.rewards + gamma * log.following(regrets), gamma)
        errors = baseline.fit_errors(earned, gamma)
        effects = fit_effects(baseline, guide.sample, errors.errors, gamma, decays)
        decays = sorted({effects.decay, 1.0})

        outputs = effects.best.outputs
        earlier = chosen
        chosen = guide.best(outputs)
        regrets = outputs[np.arange(len(log)), chosen] - baseline.of_taken(outputs)
        if np.mean(chosen != earlier) < _SETTLED:
            break
    return effects, errors


def _with_or_without_history(baseline: Baseline, effects: Effects, seen: Sample) -> Effects:
    """Those effects, unless a rival that reads only what is `seen` is not clearly worse."""
    rivals = effect_rivals(baseline, seen, effects.residuals)
    rivals[f"{effects.choice.winner}, with history"] = effects.best
    best, choice = best_of(rivals, seen, _HISTORY_ERRORS)
    return effects._replace(best=best, choice=choice)


def _best_founded(baseline: Baseline, guide: _Guide, effects: Effects) -> tuple[str, Scores]:
    """What the policy rests on, in words, and the scores whose highest it takes."""
    trust = Trust.of(baseline, effects, guide.usual)
    if not trust.effects or _is_own_policy_safer(baseline, guide, effects):
        return _own_policy(guide.usual, trust, baseline.costs)
    if trust.logits:
        basis = f"{effects.choice.winner}, and the log's own preferences"
        return basis, trust.stacked(effects.best, guide.usual, baseline.costs)
    if not len(effects.best.model.used_columns()):
        return BEST_SINGLE, Scores.of(effects.best)
    return effects.choice.winner, Scores.of(effects.best)


def _own_policy(usual: Rival, trust: Trust, costs: ndarray) -> tuple[str, Scores]:
    """As `_best_founded`, for the log's `usual` action, unless `costs` [K] outweigh its preference.

    A preference that is not seen to earn anything holds only where the cheapest action is seldom.
    """
    if not costs.any():
        return OWN_POLICY, Scores.of(usual)
    worth_of_a_logit = trust.logits
    if not worth_of_a_logit:
        worth_of_a_logit = np.ptp(costs) / np.log(1 / _SELDOM)
    return OWN_OR_CHEAPER, Scores.of(usual).less(costs / worth_of_a_logit)


def _is_own_policy_safer(baseline: Baseline, guide: _Guide, effects: Effects) -> bool:
    """Whether the evidence is too thin to leave the log's usual action for the best effect.

    It is if the effects call for actions that the log seldom took there, and are not clearly better
    than none on held-out episodes. It is also if they are the same for all, and the log's own
    choices do better than the best single action.
    """
    sample = guide.sample
    chosen = guide.best(effects.best.outputs)
    is_seldom = baseline.coverage(chosen) < _SELDOM * baseline.chances.max(axis=1)
    if is_seldom.mean() > _SELDOM and not beat_none(baseline, effects, STANDARD_ERRORS):
        return True
    if len(effects.best.model.used_columns()) or not len(guide.usual.model.used_columns()):
        return False
    policies = {BEST_SINGLE: chosen, OWN_POLICY: guide.best(guide.usual.outputs)}
    losses = {
        name: -sample.totals(effects.residuals * baseline.shifts(levels))
        for name, levels in policies.items()
    }
    return choose(losses, STANDARD_ERRORS).winner == OWN_POLICY
