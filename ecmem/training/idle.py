"""Settings that an agent has, but that its other settings leave with nothing to do.

An ablation of such a setting would show no effect, and so its user is told.
"""

from collections.abc import Iterator

from ecmem.agents.online.dqn import DQNConfig
from ecmem.core.errors import InputWarning, warn
from ecmem.learning.config import LearnerConfig, OffPolicyConfig
from ecmem.learning.recipe import Recipe
from ecmem.learning.values.targets import Swept, Windowed

Idle = Iterator[tuple[str, tuple[str, ...]]]  # each cause, with the settings that it makes idle

_EPSILON = "epsilon", "epsilon_steps"
_TRACES = "watkins", "watkins_floor", "cut_slips"


def warn_of_idle_settings(recipe: Recipe, defaults: Recipe, warm_started: bool = False) -> None:
    """Warn of each idle setting in which the `recipe` differs from the same agent's `defaults`."""
    usual = defaults.settings
    changed = {name for name, value in recipe.settings.items() if value != usual.get(name, value)}
    for cause, names in (*_of_exploration(recipe, warm_started), *_of_learning(recipe)):
        for name in names:
            if name in changed:
                changed.remove(name)
                warn(f"{name} has no effect {cause}", InputWarning)


def _of_exploration(recipe: Recipe, warm_started: bool) -> Idle:
    if warm_started:
        yield "with init, whose policy acts at once", ("epsilon_steps", "gentle_warmup", "search")
    if isinstance(recipe.config, LearnerConfig) and recipe.config.exploration:
        yield "with an exploration of your own", (*_EPSILON, "exploration_noise", "narrow_amounts")
    dqn = _dqn_config(recipe)
    if dqn and dqn.noisy:
        yield "with noisy=true", _EPSILON


def _of_learning(recipe: Recipe) -> Idle:
    config = recipe.config
    if isinstance(config, OffPolicyConfig) and not config.prioritized:
        yield "with prioritized=false", ("priority_alpha", "priority_beta")
    if isinstance(config, OffPolicyConfig) and (config.prioritized or config.policy_network):
        yield "with prioritized=true, or a policy_network of your own", ("policy_lag",)
    if isinstance(config, OffPolicyConfig) and config.prioritized:
        yield "with prioritized=true", ("recent_steps",)
    dqn = _dqn_config(recipe)
    if dqn and not dqn.categorical:
        yield "with categorical=false", ("atoms", "value_min", "value_max")

    targets = recipe.targets
    if isinstance(targets, Swept) and targets.target_rule != "lean":
        unused = ("rise",) if targets.target_rule == "blend" else ("rise", "blend")
        yield "with that target_rule", unused
    if not isinstance(targets, Windowed):
        return
    if targets.merge:
        yield "with merge, which sweeps in full", (*_TRACES, "window")
    elif targets.horizon and targets.horizon >= targets.window:
        yield f"unless it is below window={targets.window}", ("horizon",)
    if targets.trace_width:
        yield "with trace_width", _TRACES


def _dqn_config(recipe: Recipe) -> DQNConfig | None:
    config = recipe.algorithm.config if recipe.algorithm else None
    return config if isinstance(config, DQNConfig) else None
