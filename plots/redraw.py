"""Redraws every figure here from experiments/results: python plots/redraw.py"""

import sys
from pathlib import Path

from ecmem.diagnostics.curves import Curve, curve_of, draw_curves
from ecmem.diagnostics.figures import save_figure
from ecmem.grids.plan import read_plan

PLOTS = Path(__file__).resolve().parent
EXPERIMENTS = PLOTS.parent / "experiments"

# The figure, its experiment, its column of progress.csv, and the panels in a row.
FIGURES = [
    ("pendulum", "pendulum", "eval_return", 1),
    ("default", "default", "eval_return", 3),
    ("default_discrete", "default_discrete", "eval_return", 3),
    ("other_tasks", "other_tasks", "eval_return", 3),
    ("longer", "longer", "eval_return", 1),
    ("mujoco", "mujoco", "eval_return", 3),
    ("mujoco_value_bias", "mujoco", "eval_value_bias", 3),
    ("rules", "rules", "eval_return", 2),
    ("rules_value_bias", "rules", "eval_value_bias", 2),
    ("discrete", "discrete", "eval_return", 2),
    ("near_joins", "near_joins", "eval_return", 1),
    ("minatar", "minatar", "eval_return", 1),
    ("offline", "offline", "eval_return", 3),
]


def curves_of(name: str, column: str = "eval_return") -> list[Curve]:
    plan = read_plan(EXPERIMENTS / f"{name}.yaml", EXPERIMENTS / "results" / name)
    return [
        curve_of(job.task.name, job.settings["label"], job.settings, result.curve, y=column)
        for job, result in plan.finished()
    ]


def headline() -> list[Curve]:
    """The README's: the default agent under delay, beside what one would otherwise use."""
    rivals = {"td3": "TD3", "td3 20-step": "TD3, 20-step returns"}
    curves = [x._replace(label="ecmem's default") for x in curves_of("default")]
    curves += [x._replace(label=rivals[x.label]) for x in curves_of("mujoco") if x.label in rivals]
    return [curve for curve in curves if curve.task.endswith("delay 20")]


def main() -> None:
    sys.path.append(str(PLOTS.parent))  # an experiment may name an agent of its own
    save_figure(draw_curves(headline()), PLOTS / "headline.png")
    for figure, name, column, across in FIGURES:
        if curves := curves_of(name, column):
            save_figure(draw_curves(curves, y=column, columns=across), PLOTS / f"{figure}.png")


if __name__ == "__main__":
    main()
