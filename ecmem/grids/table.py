"""An experiment's table: each agent on each task, and on each group of tasks."""

import html
import math
import re
from typing import NamedTuple

import numpy as np

from ecmem.core.errors import InputError
from ecmem.core.files import PathLike, as_path, write_text
from ecmem.diagnostics.statistics import Statistic
from ecmem.tables.spreadsheets import write_sheet

_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{mark: "{" + mark + "}" for mark in "[]*"},  # after \\, they would be its arguments
}


class Line(NamedTuple):
    """One agent on one task, or on one group of tasks."""

    task: str
    agent: str
    runs: int
    score: Statistic  # the IQM
    better: Statistic | None  # the probability that a run beats one of the baseline's
    steps_to_solve: tuple[float, ...] = ()  # of each run; infinite if it never did
    planned: int = 0  # the runs that there are to be
    worst_after_solving: float | None = None  # of all evaluations after their run's first success

    @property
    def solving(self) -> tuple[str, str]:
        """As text, how many runs solved the task, and their median steps, if most did."""
        if not self.steps_to_solve:
            return "", ""
        solved = sum(map(math.isfinite, self.steps_to_solve))
        median = float(np.median(self.steps_to_solve))
        median_text = f"{median:.0f}" if math.isfinite(median) else ""
        return str(solved), median_text


class Table(list[Line]):
    """What `experiment` returns: a list, with a line for each agent on each task and group.

    A notebook shows it as a table. Each line is a named tuple of:

    - `task`, the name of the task or of the group, and `agent`, the agent's label;
    - `runs`, how many have finished, and `planned`, how many there are to be;
    - `score`, the interquartile mean of the runs' scores: its `value`, and the `low` and `high`
      ends of its 95% interval;
    - `better`, in the same form, the probability that a run beats one of the baseline's; None for
      the baseline itself;
    - `steps_to_solve`, for each run the first step at which it reached the task's `solved`;
    - `worst_after_solving`, the lowest return of any evaluation after that, or None.
    """

    scored = ""  # what the score is, unless that is the final return

    def cells(self) -> list[tuple[str, ...]]:
        """The table as rows of text, of which the first is the header."""
        with_solving = any(line.steps_to_solve for line in self)
        goes_on = any(line.worst_after_solving is not None for line in self)
        score = f"IQM{self.scored} [95% interval]"
        header = ["task", "agent", "runs", score, "P(better than baseline)"]
        if with_solving:
            header += ["solved", "median steps to solve"]
        if goes_on:
            header.append("worst after solving")
        rows = [tuple(header)]
        for line in self:
            runs = f"{line.runs} of {line.planned}" if line.runs < line.planned else str(line.runs)
            row = [line.task, line.agent, runs, _shown(line.score), _shown(line.better)]
            if with_solving:
                row += line.solving
            if goes_on:
                worst = line.worst_after_solving
                row.append("" if worst is None else f"{worst:.4g}")
            rows.append(tuple(row))
        return rows

    def markdown(self) -> str:
        """The table in Markdown, with users' text escaped."""
        rows = self.cells()
        header, *body = ["| " + " | ".join(map(_in_markdown, row)) + " |" for row in rows]
        rule = "|" + "---|" * len(rows[0])
        return "\n".join([header, rule, *body]) + "\n"

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        header, *body = self.cells()
        rows = "".join(_in_html(row, "td") for row in body)
        return f"<table><thead>{_in_html(header, 'th')}</thead><tbody>{rows}</tbody></table>"

    def latex(self) -> str:
        """The table as a LaTeX `tabular`, with the rules of the package booktabs."""
        rows = self.cells()
        header, *body = [" & ".join(map(_in_latex, row)) + r" \\" for row in rows]
        alignment = "ll" + "r" * (len(rows[0]) - 2)
        begin = r"\begin{tabular}{" + alignment + "}"
        lines = [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def save(self, path: PathLike) -> None:
        """Write the table to a file.

        Args:
            path: a .csv, which has each number in a column of its own; or a .md or a .tex.
        """
        file = as_path(path)
        ending = file.suffix.lower()
        if ending == ".csv":
            write_sheet(file, [_as_csv_row(line) for line in self])
        elif ending == ".md":
            write_text(file, self.markdown())
        elif ending == ".tex":
            write_text(file, self.latex())
        else:
            raise InputError(f"cannot write a table to {file}; end its name in .csv, .md or .tex")


def _as_csv_row(line: Line) -> dict[str, object]:
    solved, median_steps = line.solving
    return {
        "task": line.task,
        "agent": line.agent,
        "runs": line.runs,
        **_as_csv_cells("iqm", line.score),
        **_as_csv_cells("improvement", line.better),
        "solved": solved,
        "median_steps_to_solve": median_steps,
        "worst_after_solving": line.worst_after_solving,
    }


def _as_csv_cells(name: str, statistic: Statistic | None) -> dict[str, float | None]:
    columns = [name, f"{name}_low", f"{name}_high"]
    if statistic is None:
        return dict.fromkeys(columns)
    rounded = [float(f"{number:.6g}") for number in statistic]
    return dict(zip(columns, rounded, strict=True))


def _shown(statistic: Statistic | None) -> str:
    if statistic is None:
        return ""
    digits = 0 if max(map(abs, statistic)) >= 100 else 2
    value, low, high = (f"{number:.{digits}f}" for number in statistic)
    return f"{value} [{low}, {high}]"


def _in_markdown(text: str) -> str:
    """Text with Markdown's marks escaped. An interval's brackets make no link, and are left."""
    marks = r"[\\`*_|<>&~$]|\](?=[(\[:])"
    return re.sub(marks, lambda found: f"\\{found[0]}", " ".join(text.split()))


def _in_html(row: tuple[str, ...], tag: str) -> str:
    cells = "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in row)
    return f"<tr>{cells}</tr>"


def _in_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(mark, mark) for mark in " ".join(text.split()))
