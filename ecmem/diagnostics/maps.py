"""Maps of a memory: `ecmem.embed`, and the `Map` that it gives."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy import ndarray
from numpy.typing import ArrayLike

from ecmem.core.batches import Batch
from ecmem.core.errors import InputError, InputWarning, hint, warn, whole_number
from ecmem.core.features import flatten
from ecmem.core.fields import as_numbers
from ecmem.core.files import PathLike, as_path
from ecmem.diagnostics import explorer, map_figures, projection
from ecmem.diagnostics.chart import Color
from ecmem.diagnostics.colours import SCALES
from ecmem.diagnostics.columns import TITLES, memory_columns, step_columns
from ecmem.diagnostics.figures import FORMATS, save_figure
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.loading import load_memory
from ecmem.runs.folder import RunFolder
from ecmem.runs.run import Run
from ecmem.tables.spreadsheets import write_sheet
from ecmem.training.api import load_run
from ecmem.training.trust import UntrustedError

SPACES = {
    "observation": "observations",
    "critic": "the critic's features",
    "learned": "the learnt embedding",
}
MAX_ROWS = 200_000

Space = str | Callable[[Batch], ArrayLike]
CountOrList = int | Sequence[int] | ndarray

# A random choice of steps includes a few trajectory slices, which can be drawn as lines.
_SLICES = 6
_MAX_SLICE_STEPS = 150


def embed(
    source: Run | EpisodicMemory | PathLike,
    space: Space | None = None,
    method: str = "tsne",
    rows: CountOrList = 3000,
    seed: int = 0,
    *,
    progress: bool = True,
    trust: bool = False,
) -> "Map":
    """Map the steps of a run, of a memory, or of the file or folder of either.

    Args:
        source: a `Run`, an `EpisodicMemory`, a run folder, or a file that `load_memory` opens.
        space: "observation"; "critic", the last hidden layer of the first critic; "learned", as by
            `learn_embedding`; or a function from a batch to [N, D]. By default the critic's, if
            there is one.
        method: how that space is reduced to two dimensions: "tsne", "pca" or "umap".
        rows: how many steps to draw, or their ids.
        seed: of the choice of steps, and of the method.
        progress: whether a large map shows a progress bar.
        trust: whether a run's config may name code that you have not run before. Without it, the
            map of such a run has no critic.
    """
    if method not in projection.METHODS:
        raise InputError(f"method cannot be {method!r}; {hint(method, projection.METHODS)}")
    if not (space is None or callable(space) or space in SPACES):
        raise InputError(f"space cannot be {space!r}; {hint(space, SPACES)}")
    if not isinstance(source, Run | EpisodicMemory):
        source = run_or_memory(source, trust)
    seed = whole_number("seed", seed, 0) % 2**32  # scikit-learn takes no larger one
    return Map(source, space=space, method=method, rows=rows, seed=seed, progress=progress)


def run_or_memory(path: PathLike, trust: bool) -> Run | EpisodicMemory:
    """The run at `path`; or its memory alone, where it is no run or needs untrusted code."""
    if RunFolder(path).config.exists():
        try:
            return load_run(path, trust=trust)
        except UntrustedError as error:
            warn(f"only the memory is shown, since {error}", InputWarning)
    return load_memory(path)


class Map:
    """N stored steps as points in two dimensions. Every figure of it reuses its coordinates.

    `embed` makes one, and explains the arguments.

    Attributes:
        ids: [N], the steps that are drawn, oldest first.
        coordinates: [N, 2].
        features: [N, D], the space that was mapped.
        columns: [N] by name: all that can be a `color`.
    """

    def __init__(
        self,
        source: Run | EpisodicMemory,
        space: Space | None,
        method: str,
        rows: CountOrList,
        seed: int,
        progress: bool,
    ) -> None:
        self.run = source if isinstance(source, Run) else None
        self.memory = source.memory if isinstance(source, Run) else source
        if not len(self.memory):
            raise InputError("the memory is empty, so there is nothing to draw")
        self.method = method
        self._seed = seed
        self._progress = progress
        self.ids, self.slices = _choose_steps(self.memory, rows, seed)
        self.steps = self.memory.get(self.ids)

        agent = self.run.agent if self.run else None
        values = agent.expected_returns(self.steps) if agent else None
        if not space:
            has_critic = agent is not None and agent.embed(self.steps) is not None
            space = "critic" if has_critic else "observation"
        self.space: Space = space
        self.features = self._features(space)
        self.coordinates = projection.project(self.features, method, seed, progress=progress)
        # The maps of these steps, by space or by a snapshot's step. All of them share this dict.
        self._related: dict[Space | int, Map] = {space: self}

        self.memory_columns = memory_columns(self.memory, agent)
        own_rows = self.ids - self.memory.ids()[0]
        columns = {name: column[own_rows] for name, column in self.memory_columns.items()}
        columns = _with_values(columns, values)
        self.columns = {name: columns[name] for name in TITLES if name in columns}
        self.columns |= step_columns(self.steps, self.memory)

    @cached_property
    def quality(self) -> dict[str, float]:
        """`trustworthiness`, from 0.5 by chance to 1; and `return_r2`, the share of the variance
        of returns that a step's neighbours in this space explain.
        """
        enough_are_known = np.isfinite(self.columns["return"]).mean() > 0.2
        returns = self.columns["return" if enough_are_known else "mc_return"]
        trajectories = self.columns["trajectory"]
        return projection.quality(self.features, self.coordinates, returns, trajectories)

    @property
    def title(self) -> str:
        """The method and the space, in words."""
        space = SPACES[self.space] if isinstance(self.space, str) else "your features"
        return f"{projection.METHODS[self.method]} of {space}"

    def in_space(self, space: Space) -> "Map":
        """The same steps in another space, turned to lie as these do.

        Args:
            space: "observation", "critic", "learned", or a function from a batch to [N, D].
        """
        if space not in self._related:
            other = self._projected(space)
            other.coordinates = projection.aligned(other.coordinates, self.coordinates)
            self._related[space] = other
        return self._related[space]

    def through_training(self, most: int = 5) -> dict[int, "Map"]:
        """The same steps in the critic's space, by the step of each of the run's snapshots.

        Each map begins from the next later one, so what moves has moved in the critic.

        Args:
            most: the greatest number of maps. They are spread evenly, and the last is of now.
        """
        most = whole_number("most", most)
        run = self.run
        steps = [step for step in run.snapshots.steps() if step < run.agent.steps] if run else []
        if not run or not steps:
            raise InputError("there are no snapshots; map a run that has critics and snapshots > 0")
        picks = np.linspace(0, len(steps), most).round().astype(int)[:-1]  # the last is now
        chosen = {steps[pick] for pick in picks if pick < len(steps)}

        later = self.in_space("critic")
        maps = {run.agent.steps: later}
        for step in sorted(chosen, reverse=True):
            if step not in self._related:
                with run.snapshots.restored(run.agent, step):
                    earlier = self._projected("critic", start=later.coordinates)
                    earlier.columns = _with_values(
                        self.columns, run.agent.expected_returns(self.steps)
                    )
                self._related[step] = earlier
            maps[step] = self._related[step]
            later = maps[step]
        return dict(reversed(maps.items()))

    def column(self, color: Color = None) -> tuple[str, ndarray]:
        """The name and the values [N] of a colour. An array's name is empty.

        Args:
            color: a name among `columns`, or an array [N]. By default the target, or the Monte
                Carlo return where there is none.
        """
        if color is None:
            color = "target" if np.isfinite(self.columns["target"]).any() else "mc_return"
        if isinstance(color, str):
            if color not in self.columns:
                raise InputError(f"this map has no column {color!r}; {hint(color, self.columns)}")
            return color, self.columns[color]
        values = as_numbers("color", color)
        if values.shape != self.ids.shape:
            raise InputError(
                f"color has shape {values.shape}, but the map has {len(self.ids)} steps"
            )
        return "", values

    def plot(
        self, color: Color = None, *, trajectories: CountOrList = 0, scale: str = "auto"
    ) -> Figure:
        """Draw the map as one panel.

        Args:
            color: a name among `columns`, or an array [N]; by default the target.
            trajectories: how many to draw as lines with arrows, or a list of their numbers.
            scale: "linear", "rank", or "auto", which goes by rank where values crowd together.
        """
        if scale not in SCALES:
            raise InputError(f"scale cannot be {scale!r}; {hint(scale, SCALES)}")
        return map_figures.one(self, color, self._lines(trajectories), scale)

    def plot_overview(self) -> Figure:
        """Three panels: by target, by age, and with some trajectories."""
        return map_figures.overview(self, self._lines(_SLICES))

    def plot_spaces(self, color: Color = None) -> Figure:
        """What did the network learn? The raw and the learnt space, side by side.

        Args:
            color: a name among `columns`, or an array [N]; by default the target.
        """
        learnt = self
        if self.space == "observation":
            learnt = self.in_space("critic" if self.run and "value" in self.columns else "learned")
        return map_figures.side_by_side([self.in_space("observation"), learnt], color)

    def plot_training(self, color: Color = None, panels: int = 5) -> Figure:
        """When did it learn it? The same steps through training.

        Args:
            color: a name among `columns`, or an array [N]; by default the target.
            panels: the greatest number of moments to show.
        """
        maps = self.through_training(panels)
        titles = [f"Step {step:,}" for step in maps]
        return map_figures.side_by_side(list(maps.values()), color, titles)

    def plot_lift(self, trajectory: int | None = None) -> Figure:
        """Where did the memory help? The lift, and credit beside reward along one trajectory.

        Args:
            trajectory: its number, from 1; by default the last but one, since the last is open.
        """
        self.column("lift")  # refuses a map that has none
        return map_figures.lift(self, trajectory)

    def plot_errors(self) -> Figure:
        """Where is the critic wrong? Value less true return, on the map and as a scatter."""
        _, errors = self.column("error")
        if not np.isfinite(errors).any():
            raise InputError("no true return is known: every episode was cut off too soon for γ")
        return map_figures.errors(self)

    def save(self, path: PathLike, color: Color = None, **options: Any) -> None:
        """Write the map as a table, as a page to explore, or as a picture.

        Args:
            path: a .csv of coordinates and columns, an .html explorer, or a .png, .pdf or .svg.
            color: a name among `columns`, or an array [N]; by default the target.
            **options: for a picture, those of `plot`. For the explorer, `frames`, the most steps
                to render (300), and `training`, whether it can slide through the run's snapshots.
        """
        file = as_path(path)
        ending = require_savable(file)
        if ending == "html":
            explorer.write_page(self, file, color, **options)
        elif ending == "csv":
            write_sheet(file, self._as_rows())
        else:
            save_figure(self.plot(color, **options), file)

    def _as_rows(self) -> list[dict[str, Any]]:
        x, y = self.coordinates.T
        table = {"id": self.ids, "x": x, "y": y, **self.columns}
        rows = zip(*(column.tolist() for column in table.values()), strict=True)
        return [dict(zip(table, row, strict=True)) for row in rows]

    def _projected(self, space: Space, start: ndarray | None = None) -> "Map":
        """A copy with features and coordinates of its own. The projection begins at `start`."""
        other = copy.copy(self)
        vars(other).pop("quality", None)  # which is cached
        other.space = space
        other.features = self._features(space)
        other.coordinates = projection.project(
            other.features, self.method, self._seed, start=start, progress=self._progress
        )
        return other

    def _features(self, space: Space) -> ndarray:
        """The steps in that space: [N, D]."""
        if space == "observation":
            return _standardised(flatten(self.memory.observation_space, self.steps["obs"], float))
        if space == "learned":
            return self.memory.neighbours.learnt_features(self.steps["obs"]).astype(float)

        result = None
        if callable(space):
            result = space(self.steps)
        elif self.run:
            result = self.run.agent.embed(self.steps)
        if result is None:
            raise InputError(
                "there is no critic here; map a run that has one, or use 'observation'"
            )
        features = as_numbers("the space's result", result).astype(float)
        has_a_row_each = features.shape[:1] == self.ids.shape and features.size > 0
        if not (has_a_row_each and np.isfinite(features).all()):
            raise InputError(
                f"the space gave shape {features.shape}; it needs finite ({len(self.ids)}, D)"
            )
        return features.reshape(len(features), -1)

    def _lines(self, trajectories: CountOrList) -> list[ndarray]:
        """The rows of each trajectory to draw: those listed, or so many from oldest to newest."""
        numbers = self.columns["trajectory"]
        if np.ndim(trajectories):
            listed = np.asarray(trajectories).tolist()
            absent = [number for number in listed if number not in numbers]
            if absent:
                raise InputError(f"no step of trajectory {absent[0]} is on this map")
            return [np.flatnonzero(numbers == number) for number in listed]

        if self.slices:
            lines = [np.searchsorted(self.ids, ids) for ids in self.slices]
        else:
            lines = [np.flatnonzero(numbers == number) for number in np.unique(numbers)]
        count = min(whole_number("trajectories", trajectories, 0), len(lines))
        newest_first = np.linspace(len(lines) - 1, 0, count).astype(int)
        return [lines[index] for index in reversed(newest_first)]


def require_savable(path: PathLike) -> str:
    """The ending of a file that a map can be saved as, without its dot."""
    ending = as_path(path).suffix.lower().removeprefix(".")
    if ending not in (*FORMATS, "csv", "html"):
        raise InputError(f"cannot draw {path}; end its name in .png, .pdf, .svg, .csv or .html")
    return ending


def _with_values(columns: dict[str, ndarray], values: ndarray | None) -> dict[str, ndarray]:
    """The columns with a critic's `values` [N] and their errors, if there are any."""
    if values is None:
        return columns
    return {**columns, "value": values, "error": values - columns["return"]}


def _standardised(features: ndarray) -> ndarray:
    """Features [N, D] with mean 0 and, unless they are constant, standard deviation 1."""
    largest = np.abs(features).max(axis=0)
    features = features / np.where(largest > 0, largest, 1)  # so that their squares fit in floats
    varies = np.ptp(features, axis=0) > 0
    return (features - features.mean(axis=0)) / np.where(varies, features.std(axis=0), 1)


def _choose_steps(
    memory: EpisodicMemory, rows: CountOrList, seed: int
) -> tuple[ndarray, list[ndarray]]:
    """The ids to draw, and those of each trajectory slice among them.

    Of a random choice, up to a fifth are slices: the beginnings of episodes from old to new.
    """
    if np.ndim(rows):
        ids = np.unique(memory.get(rows)["id"])
        count = len(ids)
    else:
        ids = memory.ids()
        count = min(whole_number("rows", rows), len(ids))
    if not 0 < count <= MAX_ROWS:
        raise InputError(f"a map has from 1 to {MAX_ROWS:,} steps, and not {count:,}")
    if count == len(ids):
        return ids, []

    slices = []
    length = min(count // 5 // _SLICES, _MAX_SLICE_STEPS)
    if length > 1:
        trajectories = memory.trajectories()
        newest_whole = max(len(trajectories) - 2, 0)  # the last is open
        picks = np.unique(np.linspace(0, newest_whole, _SLICES).round().astype(int))
        slices = [trajectories[pick][:length] for pick in picks]
    in_slices = np.concatenate(slices) if slices else ids[:0]
    rng = np.random.default_rng(seed)
    others = rng.choice(ids[~np.isin(ids, in_slices)], count - len(in_slices), replace=False)
    return np.sort(np.concatenate([in_slices, others])), slices
