"""A t-SNE map of a memory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy import ndarray
from sklearn.manifold import TSNE
from sklearn.random_projection import SparseRandomProjection

from ecmem.diagnostics.figures import figure_at
from ecmem.errors import InputError
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.features import flatten
from ecmem.memory.graph import Batch

_PERPLEXITY, _MOST_FEATURES, _HIGHLIGHTED = 30.0, 512, 8
_BAR: Any = {"location": "bottom", "shrink": 0.85, "aspect": 30, "pad": 0.02}


class Map(NamedTuple):
    points: ndarray  # [N, 2]
    steps: Batch
    age: ndarray  # steps stored since
    trajectory: ndarray  # the index in `memory.trajectories()`
    of: str


def map_memory(
    memory: EpisodicMemory,
    embed: Callable[[Batch], ndarray | None] | None = None,
    rows: int = 3000,
    seed: int = 0,
) -> Map:
    """Map at most `rows` steps, chosen by `seed`, by their embedding or else their observations."""
    if not len(memory):
        raise InputError("the memory is empty, so there is nothing to draw")
    ids = memory.ids()
    chosen = np.sort(
        np.random.default_rng(seed).choice(len(ids), min(rows, len(ids)), replace=False)
    )
    steps = memory.get(ids[chosen])
    features, of = embed(steps) if embed else None, "the critic's embedding"
    if features is None:
        features, of = flatten(memory.observation_space, steps["obs"]), "observations"
        features = features.astype(float)  # whose squares may not fit float32
        spread = features.std(axis=0)
        features = (features - features.mean(axis=0)) / np.where(spread > 0, spread, 1)
    trajectory = np.empty(len(ids), np.int64)
    for index, members in enumerate(memory.trajectories()):
        trajectory[members - ids[0]] = index
    return Map(tsne(features, seed), steps, ids[-1] - steps["id"], trajectory[chosen], of)


def tsne(features: ndarray, seed: int) -> ndarray:
    """Points [N, 2] for features [N, D]. Equal rows share a point."""
    distinct, inverse = np.unique(features, axis=0, return_inverse=True)
    if len(distinct) < 3:
        return np.array([[0.0, 0.0], [1.0, 0.0]])[inverse.ravel()]
    if distinct.shape[1] > _MOST_FEATURES:
        distinct = SparseRandomProjection(_MOST_FEATURES, random_state=seed).fit_transform(distinct)
    perplexity = min(_PERPLEXITY, max((len(distinct) - 1) / 3, 1.0))
    start = "pca" if distinct.shape[1] > 1 else "random"
    points = TSNE(perplexity=perplexity, init=start, random_state=seed).fit_transform(distinct)
    return points[inverse.ravel()]


def draw_map(drawn: Map, path: Path) -> None:
    """Three panels: by target, by age and by trajectory."""
    values, name = drawn.steps["target"].reshape(len(drawn.age), -1).mean(axis=1), "Target"
    if np.isnan(values).all():
        values, name = drawn.steps["mc_return"], "Monte Carlo return (no targets stored)"
    dots: Any = {"s": np.clip(12_000 / len(values), 4, 40), "linewidths": 0, "rasterized": True}
    with figure_at(path, 9.6, 3.9) as figure:
        panels = figure.subplots(1, 3)
        for axes, colours, label, scale in [
            (panels[0], values, name, "viridis"),
            (panels[1], drawn.age, "Age (steps)", "plasma"),
        ]:
            palette = mpl.colormaps[scale].with_extremes(bad="0.85")
            layer = axes.scatter(
                *drawn.points.T, c=colours, cmap=palette, plotnonfinite=True, **dots
            )
            figure.colorbar(layer, ax=axes, ticks=MaxNLocator(5), **_BAR)
            axes.set_title(label)
        _draw_trajectories(figure, panels[2], drawn, dots)
        for axes in panels:
            axes.set_aspect("equal", adjustable="datalim")
            axes.set_axis_off()
        figure.suptitle(f"t-SNE of {drawn.of}, {len(values):,} steps", fontsize=10, color="0.3")


def _draw_trajectories(figure: Any, axes: Any, drawn: Map, dots: dict[str, Any]) -> None:
    """Colours can tell only a few apart, so those few are spread from oldest to newest."""
    present = np.unique(drawn.trajectory)
    count = min(len(present), _HIGHLIGHTED)
    chosen = present[np.linspace(0, len(present) - 1, count).round().astype(int)]
    lit = np.isin(drawn.trajectory, chosen)
    palette = mpl.colors.ListedColormap(
        [mpl.colormaps["tab10"](i) for i in (0, 1, 2, 3, 4, 5, 6, 9)][:count]
    )
    axes.scatter(*drawn.points[~lit].T, color="0.87", **dots)
    layer = axes.scatter(
        *drawn.points[lit].T,
        c=np.searchsorted(chosen, drawn.trajectory[lit]),
        cmap=palette,
        vmin=-0.5,
        vmax=count - 0.5,
        **dots | {"s": 2 * dots["s"] if count < len(present) else dots["s"]},
    )
    bar = figure.colorbar(layer, ax=axes, **_BAR)
    bar.set_ticks(range(count), labels=[str(index + 1) for index in chosen])
    axes.set_title(
        "Trajectory" + (f" ({count} of {len(present):,})" if count < len(present) else "")
    )
