"""Does distance in an embedding follow the way through a maze? python experiments/embedding/maze.py

A memory holds 20,000 random steps. For all pairs of cells, Euclidean distance in each space is
correlated with the length of the shortest path. Observations are coordinates, or pictures.
"""

from pathlib import Path

import numpy as np
from gymnasium import spaces
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import pdist, squareform
from sklearn.decomposition import PCA

import ecmem
from ecmem.diagnostics.figures import new_figure, save_figure

EXPERIMENTS = Path(__file__).resolve().parents[1]
MAZE = [
    "...#...#...",
    "...#...#...",
    "...#...#...",
    "...#...#...",
    "...#...#...",
    "...#.......",
    "...#...####",
    ".......#...",
    "####...#...",
    "...........",
    "...........",
]
CELLS = np.argwhere(np.array([list(row) for row in MAZE]) == ".")
ADJACENT = squareform(pdist(CELLS)) == 1
VIEWS = {
    "coordinates": CELLS.astype("f"),
    "picture": np.array([np.eye(11)[y, :, None] * np.eye(11)[x] for y, x in CELLS], "f"),
}
SEEDS = (0, 1, 2)


def explored(view, seed):
    """A memory of random walks, and the id of one step from each cell."""
    rng, moves = np.random.default_rng(seed), np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
    index = {tuple(cell): number for number, cell in enumerate(CELLS)}
    memory = ecmem.EpisodicMemory(20_000, spaces.Box(0, 10, view.shape[1:]), spaces.Discrete(4))
    ids = np.full(len(CELLS), -1)
    for _ in range(200):
        path, actions = [rng.integers(len(CELLS))], rng.integers(4, size=100)
        for action in actions:
            path.append(index.get(tuple(CELLS[path[-1]] + moves[action]), path[-1]))
        ids[path[:-1]] = memory.add_episode(view[path], actions, np.zeros(100), terminated=False)
    return memory, ids


def spaces_of(view, seed):
    memory, ids = explored(view, seed)
    found = {"raw": view.reshape(len(view), -1)}
    found["random projection"] = found["raw"] @ np.random.default_rng(seed).normal(
        size=(view[0].size, 8)
    )
    memory.learn_embedding(seed=seed)
    return found | {"learned": memory.embeddings(ids)}


def draw(found, paths):
    along = squareform(paths)[0]
    with new_figure(10, 3) as figure:
        maze, chart, *scatters = figure.subplots(1, 4)
        maze.imshow([[x == "#" for x in row] for row in MAZE], cmap="Greys", vmax=1.5)
        dots = maze.scatter(*CELLS.T[::-1], c=along, s=60)
        chart.scatter(*PCA(2).fit_transform(found["learned"]).T, c=along, s=25)
        chart.set_aspect("equal", "datalim")
        figure.colorbar(dots, ax=chart, label="steps from the top left corner")
        for axes, title in ((maze, "The maze"), (chart, "Its learned embedding (PCA)")):
            axes.set(title=title, xticks=[], yticks=[])
        for axes, name in zip(scatters, ("raw", "learned"), strict=True):
            distances = pdist(found[name])
            axes.scatter(paths, distances, s=3, alpha=0.2, linewidths=0)
            title = f"{name.capitalize()}: r = {np.corrcoef(paths, distances)[0, 1]:.2f}"
            axes.set(title=title, xlabel="shortest path", ylabel="distance")
    save_figure(figure, EXPERIMENTS.parent / "plots/maze_embedding.png")


def main() -> None:
    paths = squareform(shortest_path(ADJACENT))
    lines = ["observation,raw,random projection,learned"]
    for name, view in VIEWS.items():
        each = [spaces_of(view, seed) for seed in SEEDS]
        scores = [[np.corrcoef(paths, pdist(x))[0, 1] for x in found.values()] for found in each]
        lines.append(",".join([name, *(f"{x:.2f}" for x in np.mean(scores, axis=0))]))
        if name == "coordinates":
            draw(each[0], paths)
    (EXPERIMENTS / "results/maze_embedding.csv").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
