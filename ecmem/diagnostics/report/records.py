"""What the report knows of a run before it opens it: its names, its settings and its progress."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ecmem.diagnostics.finding import FoundRun
from ecmem.diagnostics.labels import distinct_names
from ecmem.diagnostics.report.evidence import Sample
from ecmem.diagnostics.statistics import Statistic
from ecmem.runs.folder import RunFolder
from ecmem.runs.progress import Row, as_rows, interval_of, rows_in
from ecmem.runs.run import Run

# The settings that decide which episodes a run is evaluated on.
OF_THE_EVALUATION = ("eval_env", "eval_env_kwargs", "eval_max_steps")


@dataclass(frozen=True)
class Record:
    """One run of a report.

    Attributes:
        label: the name that it shares with the runs which differ from it in their seeds alone.
        source: the `Run` or its folder; None where only an experiment's tables are left.
    """

    task: str
    label: str
    config: dict[str, Any]
    progress: list[Row]
    source: Run | Path | None = None

    @property
    def title(self) -> str:
        title = f"{self.label} on {self.task}, seed {self.config.get('seed')}"
        folder = self.source.folder if isinstance(self.source, Run) else self.source
        return f"{title} ({folder.name})" if folder else title

    @property
    def is_of_a_log(self) -> bool:
        """Whether it had no environment, so that its returns are estimates."""
        return self.config.get("held_out") is not None

    @property
    def last(self) -> Row:
        return self.progress[-1] if self.progress else {}

    @property
    def steps(self) -> int:
        return int(self.last.get("step", 0))

    @property
    def evaluations(self) -> list[Row]:
        """The rows that have a return."""
        return [row for row in self.progress if _has_a_return(row)]

    @property
    def score(self) -> Statistic | None:
        """Its last row's return, if it has one. The interval's ends are NaN if it has none."""
        if not _has_a_return(self.last):
            return None
        interval = interval_of(self.last, self.config.get("eval_episodes", 0))
        low, high = interval or (math.nan, math.nan)
        return Statistic(self.last["eval_return"], low, high)

    def returns_in(self, row: Row) -> Sample:
        """The episodes' returns in one of its `evaluations`."""
        return Sample.of_evaluation(row, self.config.get("eval_episodes", 0))


def records_of(runs: list[FoundRun]) -> list[Record]:
    names = distinct_names([run.task for run in runs], [run.config for run in runs])
    return [
        Record(task, label, run.config, _progress_of(run), run.source)
        for run, (task, label) in zip(runs, names, strict=True)
    ]


def _progress_of(run: FoundRun) -> list[Row]:
    if isinstance(run.source, Path):
        return rows_in(RunFolder(run.source).progress)
    return as_rows(run.read(run.columns))


def _has_a_return(row: Row) -> bool:
    return math.isfinite(row.get("eval_return", math.nan))
