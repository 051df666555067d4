"""Redraws every figure here from experiments/results: python plots/redraw.py"""

import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ecmem.diagnostics.curve_figures import draw_curves
from ecmem.diagnostics.curves import Curve, curve_of
from ecmem.diagnostics.figures import COLOURS, new_figure, save_figure
from ecmem.grids.plan import read_plan

PLOTS = Path(__file__).resolve().parent
EXPERIMENTS = PLOTS.parent / "experiments"

# The figure, its experiment, its column of progress.csv, and the panels in a row.
FIGURES = [
    ("default", "default", "eval_return", 3),
    ("offline", "offline", "eval_return", 3),
]
HEADLINE_ROWS = {
    "default": "ecmem",
    "ppo": "Stable-Baselines3 PPO",
    "sac": "Stable-Baselines3 SAC",
    "heuristic": "tuned heuristic",
}


def curves_of(name: str, column: str = "eval_return") -> list[Curve]:
    plan = read_plan(EXPERIMENTS / f"{name}.yaml", EXPERIMENTS / "results" / name)
    return [
        curve_of(job.task.name, job.settings["label"], job.settings, result.curve, y=column)
        for job, result in plan.finished()
    ]


def headline() -> Figure:
    """The README's: each seed's return on each public simulator, for ecmem and for its rivals."""
    from docs.figures import simulator_returns

    with new_figure(9, 3.6) as figure:
        panels = figure.subplots(2, 3, sharey=True).flat
        for axes, (task, returns) in zip(panels, simulator_returns().items(), strict=True):
            for learner, name in HEADLINE_ROWS.items():
                seeds = returns[learner]
                colour = COLOURS[0] if learner == "default" else "0.45"
                axes.plot(seeds, [name] * len(seeds), "o", color=colour, alpha=0.7)
            axes.set(title=task, ylim=(len(HEADLINE_ROWS) - 0.4, -0.6))
            axes.locator_params("x", nbins=3)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.supxlabel("Return after 50,000 steps, with a dot for each seed", size="medium")
    return figure


def main() -> None:
    sys.path.append(str(PLOTS.parent))  # an experiment may name an agent of its own
    save_figure(headline(), PLOTS / "headline.png")
    for figure, name, column, across in FIGURES:
        if curves := curves_of(name, column):
            save_figure(draw_curves(curves, y=column, columns=across), PLOTS / f"{figure}.png")


if __name__ == "__main__":
    main()
