"""A log's policy in words: as a few rules, and what it rests on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.batches import Batch
from ecmem.core.masks import MASK
from ecmem.logs import stored
from ecmem.logs.methods.learner import (
    BEST_SINGLE,
    OWN_CHANCES,
    OWN_OR_CHEAPER,
    OWN_POLICY,
    Learnt,
)
from ecmem.logs.policy import LogPolicy
from ecmem.logs.rule_fitting import Likeness, Rule, fewest_rules, share_matched
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.redistribution.explanation import Explanation
from ecmem.policy.base import Policy
from ecmem.tables.features import Input
from ecmem.tables.schema import Schema

_MAX_STEPS = 20_000  # that rules are fitted to
_MAX_NAMED = 4  # of the inputs that a policy remembers


@dataclass(frozen=True, kw_only=True)
class LogExplanation(Explanation):
    """What `explain` returns for a run that learnt from data alone: an `Explanation`, and more.

    Attributes:
        rules: the policy as a few if-then lines, the share of its choices that they match, and how
            it differs from the log's own.
        history: what the policy remembers, in words; empty if nothing.
        basis: what the default learner rests on, or fell back on; empty for another agent. Its
            `rivals` are the models of the actions' effects, with their held-out `loss`.
    """

    rules: str
    history: str
    basis: str

    def __str__(self) -> str:
        evidence = self.basis or super().__str__()
        return "\n".join(part for part in (self.rules, self.history, evidence) if part)


def explain(policy: Policy, memory: EpisodicMemory) -> LogExplanation:
    """Explain a policy by the memory that it learnt from."""
    parts: dict[str, Any] = vars(memory.explain()) | {"history": "", "basis": ""}
    if isinstance(policy, LogPolicy):
        learnt = policy.learnt
        parts["history"] = history_in_words(learnt, memory)
        parts["basis"] = basis_in_words(learnt)
        parts["rivals"] = learnt.choice.frame()
    return LogExplanation(rules=rules_in_words(policy, memory), **parts)


def basis_in_words(learnt: Learnt) -> str:
    """What the learner found, what it fell back on if it found little, and what it avoids."""
    sentences = [_evidence_in_words(learnt)]
    if learnt.limits:
        most = " or ".join(map(str, sorted(set(learnt.limits.values()))))
        sentences.append(
            f"It limits the repeats of an action to {most} in an episode, as the log does not "
            "bear out more."
        )
    if learnt.memoryless.draws and learnt.basis != OWN_CHANCES:
        sentences.append(
            "Without history no policy is seen to match the log, so run.policy falls back to "
            f"{OWN_POLICY}: it draws each action at random, with the log's chances."
        )
    return " ".join(sentences)


def _evidence_in_words(learnt: Learnt) -> str:
    if learnt.basis == BEST_SINGLE:
        return (
            "No input is seen to change which action is best, so the policy falls back to "
            f"{BEST_SINGLE}, wherever the log supports it."
        )
    if learnt.basis == OWN_POLICY:
        return (
            f"The evidence on the actions is thin, so the policy falls back to {OWN_POLICY}: "
            "its likeliest action in each state."
        )
    if learnt.basis == OWN_OR_CHEAPER:
        return (
            f"The evidence on the actions is thin, so the policy falls back to {OWN_POLICY}: "
            "its likeliest action in each state, or a cheaper one that it also takes there."
        )
    if learnt.basis == OWN_CHANCES:
        return (
            "Too few episodes go as the best policy that was found would, and they do not show "
            f"that it gains. So the policy falls back to {OWN_POLICY}: it draws each action at "
            "random, with the log's chances."
        )
    return f"The best model of the actions' effects, on held-out episodes: {learnt.basis}."


def history_in_words(learnt: Learnt, memory: EpisodicMemory) -> str:
    """What the policy remembers. It is empty if that is nothing."""
    if not learnt.uses_history:
        return ""
    effects = learnt.chooser.effects
    asked = np.isfinite(effects.trees.thresholds)
    uses = np.bincount(effects.trees.columns[asked], minlength=len(effects.slopes))
    used = effects.used_columns()
    used = used[used >= learnt.history.obs_size]
    inputs = _inputs(memory, learnt)
    names = [inputs[column].name for column in sorted(used, key=lambda column: -uses[column])]
    return (
        f"predict and decide use each episode's history: {', '.join(names[:_MAX_NAMED])}. "
        "run.policy acts without it."
    )


def rules_in_words(policy: Policy, memory: EpisodicMemory) -> str:
    """A small tree that mimics the policy at the memory's steps, with a line for each leaf."""
    if isinstance(policy, LogPolicy) and policy.learnt.chooser.draws:
        return "always: an action at random, with the log's own chances"
    log = stored.read(memory, min_episodes=1, open_too=True)
    values = log.episodes.obs
    learnt = None
    if isinstance(policy, LogPolicy) and policy.learnt.uses_history:
        learnt = policy.learnt
        values = np.column_stack([values, learnt.history.along(log.episodes)])
    some = np.random.default_rng(0).permutation(len(values))[:_MAX_STEPS]

    def levels_along(steps: Batch) -> ndarray:
        actions = stored.actions_along(policy, log._replace(steps=steps))
        return log.levels.nearest(stored.as_numbers(memory.action_space, actions))[some]

    chosen = levels_along(log.steps)
    wanted = levels_along({name: rows for name, rows in log.steps.items() if name != MASK})
    taken = log.episodes.actions[some]
    inputs = _inputs(memory, learnt)
    labels = stored.level_labels(memory, log.levels)
    likeness = Likeness(labels, wanted)
    rules = fewest_rules(values[some], wanted, likeness)
    lines = []
    for rule in rules:
        level = likeness.typical(wanted[rule.rows])
        tests = _tests_of(rule, inputs)
        start = f"if {' and '.join(tests)}" if tests else "always"
        lines.append(
            f"{start}: {labels[level]}  ({len(rule.rows) / len(wanted):.0%} of steps; "
            f"the log did so in {likeness(taken[rule.rows], level).mean():.0%} of them)"
        )
    if (chosen != wanted).any():
        lines.append(
            f"At the {np.mean(chosen != wanted):.0%} of steps whose mask forbids that, it takes "
            "the best action that is allowed."
        )
    within = f", to within {likeness.tolerance:.3g}" if likeness.tolerance else ""
    matched = share_matched(rules, wanted, likeness)
    lines.append(
        f"These rules match {matched:.0%} of the policy's choices{within}. "
        f"It differs from the log at {1 - likeness(chosen, taken).mean():.0%} of steps."
    )
    return "\n".join(lines)


def _tests_of(rule: Rule, inputs: list[Input]) -> list[str]:
    """A rule's conditions in words, with one for each column of categories."""
    tests: dict[object, tuple[Input, float, bool]] = {}
    for (column, above), threshold in _by_input(rule):
        tested = inputs[column]
        key = tested.column if tested.kind == "category" else (column, above)
        if key in tests and not above:  # one more category that it is not
            earlier, _, is_named = tests[key]
            if is_named:
                continue
            tested = tested._replace(labels=earlier.labels + tested.labels)
        tests[key] = tested, threshold, above
    return [tested.condition(threshold, above) for tested, threshold, above in tests.values()]


def _by_input(rule: Rule) -> list[tuple[tuple[int, bool], float]]:
    """A rule's conditions, with an input's lower and upper bounds side by side."""
    order = [column for column, _ in rule.conditions]
    return sorted(rule.conditions.items(), key=lambda x: (order.index(x[0][0]), not x[0][1]))


def _inputs(memory: EpisodicMemory, learnt: Learnt | None) -> list[Input]:
    """What each number of an observation is, and then each of the learnt policy's state."""
    schema = Schema.of(memory)
    if schema:
        inputs = list(schema.inputs)
    else:
        names = [f"obs[{index}]" for index in range(spaces.flatdim(memory.observation_space))]
        inputs = [Input(name, name, "number") for name in names]
    if learnt is None:
        return inputs
    columns = schema.actions.names if schema and schema.actions else []
    if not columns:
        count = learnt.levels.values.shape[1]
        columns = [f"action[{index}]" for index in range(count)] if count > 1 else ["action"]
    taken = columns
    if not learnt.levels.continuous:
        taken = [f"{columns[0]}={label}" for label in stored.level_labels(memory, learnt.levels)]
    names = learnt.history.names([each.name for each in inputs], taken, learnt.levels.continuous)
    return inputs + [Input(name, name, "number") for name in names]
