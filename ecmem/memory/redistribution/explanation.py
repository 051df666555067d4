"""What credit has found in a memory: in words, in tables and as a picture."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError, whole_number
from ecmem.credit.contest import Standing
from ecmem.credit.fit import Finding
from ecmem.memory.redistribution.causes import Causes
from ecmem.memory.redistribution.column import CLOSES, Credit
from ecmem.memory.redistribution.effects import ANY, LEVELS, Effects, verdicts
from ecmem.memory.redistribution.steps import StoredSteps
from ecmem.memory.storage.episode_names import episode_names
from ecmem.tables.schema import Schema

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_UNUSED = "Credit is off: it has not been used here, and the rewards are as they were paid."
_COLUMNS_OF_EFFECTS = ("action", "input", *LEVELS, "ranges", "margin")
_MAX_VERDICTS = 4  # that are printed
_WORTH_TELLING = 0.1  # a share of the credit


@dataclass(frozen=True)
class Explanation:
    """What `explain` returns. Print it for all of this in words.

    Attributes:
        in_use: whether credit differs from the rewards as they were paid. Of a run, whether the
            run learnt from such credit.
        explained: the share of the variance of held-out payments that the chosen model explains.
        reason: what was found; or why credit is off, and what would help.
        inputs: the observations and actions that carry the credit, by name, largest first.
        shares: by the same names, how much of the credit changes when each is shuffled.
        rivals: a row for each model that was tried: what it `predicts`, the share of that which it
            `explained` on held-out episodes, the `excess` of its loss over the best, the
            `standard_error` of that, and whether it was `chosen`.
        effects: a row for each `action` and each `input` that matters: the late reward that a step
            earns by the action where the input is `low`, `middle` and `high`, those three `ranges`
            in words, and the widest 95% `margin` of its lead over another action. It is NaN where
            the action was hardly taken, and the action is "any" if none matters.
        fresh: whether all this is of a fit that was made only to explain, and never learnt from.
    """

    in_use: bool
    explained: float
    reason: str
    inputs: list[str]
    shares: dict[str, float]
    episodes: list[ndarray] = field(repr=False)  # each [2, T]: as paid, and as credited
    rivals: "DataFrame" = field(repr=False)
    effects: "DataFrame" = field(repr=False)
    tables: list[Effects] = field(repr=False)  # the effects, with their levels in words
    choices: list[ndarray] = field(repr=False)  # each episode's [T] in words, if actions are such
    names: list[str] = field(repr=False)  # what its log calls each episode, or ""
    fresh: bool = False

    def plot(self, episode: int = -1) -> "Figure":
        """What was paid and what is credited along a trajectory.

        Args:
            episode: the trajectory, counted from 0 as in a list.
        """
        from matplotlib.figure import Figure

        count = len(self.episodes)
        if whole_number("episode", episode, -count) >= count:
            raise InputError(f"there are {count:,} episodes, counted from 0, and none is {episode}")
        paid, credit = self.episodes[episode]
        time = np.arange(len(paid))
        figure = Figure((7, 3.6), layout="constrained")
        above, below = figure.subplots(2, sharex=True)
        above.bar(time, paid, max(0.8, len(time) / 300), color="0.35")
        below.bar(time, credit, 1.0 if len(time) > 60 else 0.8, color="#0072b2")
        above.set(title=f"Episode {episode % count}", ylabel="Paid")
        below.set(xlabel="Step", ylabel="Credited")
        below.xaxis.get_major_locator().set_params(integer=True)
        for axes in (above, below):
            axes.axhline(0, color="0.6", lw=0.6)
            axes.spines[["top", "right"]].set_visible(False)
        return figure

    def __str__(self) -> str:
        lines = [self.reason]
        if self.inputs:
            carriers = ", ".join(f"{name} ({self.shares[name]:.0%})" for name in self.inputs[:8])
            verb = "would be" if self.fresh else "is"
            lines.append(f"It {verb} carried by {carriers}.")
            rest = 1 - sum(self.shares.values())
            if rest > _WORTH_TELLING:
                lines.append(f"The other {rest:.0%} is on inputs that may have fitted by chance.")
        sentences = verdicts(self.tables)[:_MAX_VERDICTS]
        if sentences:
            lines.append("Of the late reward, for each step and against the other actions:")
            lines += [f"  {sentence}" for sentence in sentences]
        for predicts, rivals in self.rivals.groupby("predicts", sort=False):
            scores = "; ".join(f"{x.rival} {x.explained:.0%}" for x in rivals.itertuples())
            lines.append(f"Of held-out {predicts}, the rivals explain: {scores}.")
        return "\n".join(lines)


def in_words(finding: Finding) -> str:
    """What a fit that is learnt from has found."""
    return f"Credit is {'on' if finding.in_use else 'off'}: {finding.reason}."


def explain(graph: StoredSteps, credit: Credit, schema: Schema | None, fresh: bool) -> Explanation:
    """Explain the last fit of `credit`, in the words of any log's `schema`."""
    import pandas as pd

    finding = credit.finding
    both = np.stack([graph.store.live("reward"), credit.values()])
    causes = Causes(graph, finding, graph.store.live(CLOSES), schema)
    shares = causes.shares()
    tables = causes.effects(list(shares))
    choices = causes.choices()
    episodes = [graph.store.slots(ids) for ids in graph.trajectories()]
    return Explanation(
        in_use=finding.in_use,
        explained=finding.explained,
        reason=_of_a_fresh_fit(finding) if fresh else in_words(finding),
        inputs=list(shares),
        shares=shares,
        episodes=[both[:, slots] for slots in episodes],
        rivals=pd.DataFrame(finding.standings, columns=Standing._fields),
        effects=pd.DataFrame(_rows_of(tables), columns=_COLUMNS_OF_EFFECTS),
        tables=tables,
        choices=[] if choices is None else [choices[slots] for slots in episodes],
        names=episode_names(graph.store, schema, np.array([slots[0] for slots in episodes], int)),
        fresh=fresh,
    )


def of_a_run(report: Explanation, used_by_shards: bool) -> Explanation:
    """The report of a run's memory, as a report of what the run learnt from.

    Shards fit their own steps, so the memory that is joined from them has never been fitted.
    """
    if not report.fresh:
        return report
    if not used_by_shards:
        return replace(report, in_use=False)
    reason = report.reason.replace(_UNUSED, "Credit is on in shards, each with a fit of its own.")
    return replace(report, in_use=True, reason=reason)


def _rows_of(tables: list[Effects]) -> list[tuple]:
    """An action, an input, the credit at its `LEVELS`, their ranges, and its margin.

    The action is `ANY` if none matters.
    """
    of_actions = [table for table in tables if table.part != ANY]
    rows = []
    for table in of_actions or tables:
        ranges = "; ".join(dict.fromkeys(filter(None, table.conditions)))
        margins = table.margins().max(axis=1, where=np.isfinite(table.credit), initial=0)
        for action, credit, margin in zip(table.actions, table.credit, margins, strict=True):
            rows.append((action, table.input, *credit, ranges, margin))
    return rows


def _of_a_fresh_fit(finding: Finding) -> str:
    outcome = "would move rewards" if finding.in_use else "would move nothing"
    return f"{_UNUSED} A fresh fit {outcome}: {finding.reason}."
