"""`ecmem.experiment`: run a grid, and write its table."""

from collections.abc import Mapping
from typing import Any

from ecmem.core.errors import InputError, RunsFailedError
from ecmem.core.files import PathLike, as_path
from ecmem.grids.plan import read_plan
from ecmem.grids.runner import run_all
from ecmem.grids.scoring import tabulate
from ecmem.grids.table import Table


def experiment(
    grid: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    workers: int | None = None,
    address: str | None = None,
    table_only: bool = False,
    metric: str | None = None,
    summary: str | None = None,
    progress: bool = True,
) -> Table:
    """Train every agent on every task with every seed, and return the table of their scores.

    Finished runs are skipped. The table is written to `out` as CSV, Markdown and LaTeX. The runs
    are made in other processes, so a script must call this under `if __name__ == "__main__":`.

    Args:
        grid: a YAML or JSON file, or a dict, of tasks, agents, seeds and the settings to vary; see
            docs/experiments.md.
        out: the folder of the runs and of the table.
        workers: how many runs are made at a time; by default one a core.
        address: a Ray cluster to spread the runs over.
        table_only: run nothing, and tabulate the finished runs.
        metric: the column of progress.csv that is scored, or "success", in place of the grid's.
        summary: how that column gives a run's score, in place of the grid's: its "final" value,
            its "best", or "auc", its mean over training.
        progress: whether each finished run is named on standard error. One that fails always is.
    """
    changes = {}
    if metric:
        changes["metric"] = metric
    if summary:
        changes["summary"] = summary
    plan = read_plan(grid if isinstance(grid, Mapping) else as_path(grid), as_path(out), **changes)
    failed = [] if table_only else run_all(plan, workers, address, progress)
    plan.gather()
    table = tabulate(plan)
    if table:
        for ending in ("csv", "md", "tex"):
            table.save(plan.out / f"table.{ending}")
    if failed:
        raise RunsFailedError(
            f"{len(failed)} of {len(plan.jobs)} runs failed, such as {failed[0].folder.path}; "
            "run it again to resume them"
        )
    if not table:
        raise InputError(f"{plan.out} holds no finished run of that experiment")
    return table
