"""What looks wrong in a run, in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ecmem.agents.offline.brac import BRACConfig
from ecmem.agents.online.sac import SACConfig
from ecmem.diagnostics.chart import Chart
from ecmem.learning.agent import Agent
from ecmem.learning.config import OffPolicyConfig
from ecmem.learning.learner import Learner
from ecmem.runs.progress import Row, interval_of

_SLACK = 0.1  # of the range of possible returns, by which a value may lie beyond it
_MAX_SHARE_BEYOND = 0.05


def of_curve(progress: Sequence[Row], config: Mapping[str, Any]) -> Iterator[str]:
    """Whether a run stopped short, fell back or stood still, by its progress and its config."""
    evaluations = [row for row in progress if "eval_return" in row]
    if not evaluations:
        return
    steps = progress[-1]["step"]
    other_limits = [config.get(name) for name in ("stop_return", "minutes", "episodes")]
    if steps < (config.get("steps") or 0) and all(limit is None for limit in other_limits):
        yield f"It has made {steps:,} of its {config['steps']:,} steps."

    first = evaluations[0]
    last = evaluations[-1]
    best = max(evaluations, key=lambda row: row["eval_return"])
    low = high = last["eval_return"]
    interval = interval_of(last, config.get("eval_episodes", 0))
    if interval:
        low, high = interval
    halfway_up = (first["eval_return"] + best["eval_return"]) / 2
    if high < halfway_up:
        yield f"Its return has fallen, from {best['eval_return']:.4g} at step {best['step']:,}."
    elif len(evaluations) > 3 and low <= first["eval_return"]:
        yield f"Its return has not clearly risen since step {first['step']:,}."


def of_values(chart: Chart) -> Iterator[str]:
    """Whether many of the critic's values on a map are beyond any possible return.

    No return lies beyond the extremes of 0 and of each step's r / (1 - γ), with γ = 0 at a
    termination.
    """
    if chart.run is None or "value" not in chart.columns:
        return
    if not _values_only_the_reward(chart.run.agent):
        return
    graph = chart.memory.graph
    terminated = graph.oldest_first(graph.store.live("terminated"))
    discounts = np.where(terminated, 0.0, chart.memory.gamma)
    paid = chart.memory_columns["reward"]
    credited = chart.memory_columns.get("credit", paid)
    extremes = np.stack([paid, credited]) / np.maximum(1 - discounts, 1e-12)
    low = extremes.min(initial=0)
    high = extremes.max(initial=0)
    if low == high:
        return

    values = chart.columns["value"]
    slack = _SLACK * (high - low)
    share = np.mean((values < low - slack) | (values > high + slack))
    if share > _MAX_SHARE_BEYOND:
        yield (
            f"{share:.0%} of its critic's values are beyond any possible return. Those lie from "
            f"{low:.4g} to {high:.4g}, and values from {values.min():.4g} to {values.max():.4g}."
        )


def _values_only_the_reward(agent: Agent) -> bool:
    """Whether its critic learns the environment's reward, with no bonus and no relabelling."""
    if not isinstance(agent, Learner):
        return agent.learns_rewards
    config = agent.config
    if not agent.learns_rewards or config.relabel:
        return False
    if isinstance(config, OffPolicyConfig) and (config.novelty or config.hindsight):
        return False
    has_a_temperature = SACConfig | BRACConfig  # which weighs an entropy or a divergence
    return not any(isinstance(section, has_a_temperature) for section in agent.recipe.sections)
