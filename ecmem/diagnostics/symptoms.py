"""What looks wrong in a run, in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ecmem.diagnostics.maps import Map
from ecmem.runs.progress import Row, interval_of

_SLACK, _TOO_MANY = 0.1, 0.05  # of the range of returns; of the values


def of_curve(progress: Sequence[Row], config: Mapping[str, Any]) -> Iterator[str]:
    if not (rows := [row for row in progress if "eval_return" in row]):
        return
    first, last, best = rows[0], rows[-1], max(rows, key=lambda row: row["eval_return"])
    ends_sooner = any(
        config.get(name) is not None for name in ("stop_return", "minutes", "episodes")
    )
    if progress[-1]["step"] < (config.get("steps") or 0) and not ends_sooner:
        yield f"It has made {progress[-1]['step']:,} of its {config['steps']:,} steps."
    ends = interval_of(last, config.get("eval_episodes", 0)) or (last["eval_return"],)
    if ends[-1] < (first["eval_return"] + best["eval_return"]) / 2:
        yield f"Its return has fallen, from {best['eval_return']:.4g} at step {best['step']:,}."
    elif len(rows) > 3 and ends[0] <= first["eval_return"]:
        yield f"Its return has not clearly risen since step {first['step']:,}."


def of_values(chart: Map) -> Iterator[str]:
    """No return lies beyond r / (1 - γ) of every step, where γ is 0 after a termination."""
    agent, columns = chart.run and chart.run.agent, chart.memory_columns
    if not (agent and agent.learns_rewards and "value" in chart.columns):
        return
    if any(agent.settings.get(name) for name in ("novelty", "relabel", "temperature", "hindsight")):
        return  # its values are of other rewards too
    graph, values = chart.memory.graph, chart.columns["value"]
    going = chart.memory.gamma * ~graph.oldest_first(graph.store.live("terminated"))
    rewards = np.stack([columns["reward"], columns.get("credit", columns["reward"])])
    extremes = rewards / np.maximum(1 - going, 1e-12)
    low, high = extremes.min(initial=0), extremes.max(initial=0)
    slack = _SLACK * (high - low)
    if slack and (share := np.mean((values < low - slack) | (values > high + slack))) > _TOO_MANY:
        yield (
            f"{share:.0%} of its critic's values are beyond any possible return. Those lie from "
            f"{low:.4g} to {high:.4g}, and values from {values.min():.4g} to {values.max():.4g}."
        )
