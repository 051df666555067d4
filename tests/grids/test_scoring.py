"""Scores, tables and figures, from results that are laid out by hand."""

import csv
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import ecmem
from ecmem.cli.main import main
from ecmem.grids.plan import read_plan
from ecmem.runs.progress import write_progress
from tests.probes import DRIFTER, STEER

LABEL = r"=a_b & 50% {c} \d | <e> [f](g) #$^~*"
GRID = {
    "steps": 30,
    "seeds": [0, 1],
    "agents": [{"agent": DRIFTER, "label": x} for x in ("ours", LABEL)],
}
GRID["tasks"] = [{"env": STEER, "name": name, "score_range": [0, 10]} for name in ("one", "two")]


@pytest.fixture(autouse=True)
def finished():
    """Each of ours earns 0, 8 and 4, plus its seed. The rival earns half of that."""
    for job in read_plan(GRID, Path("grid")).jobs:
        share = 1 if job.settings["label"] == "ours" else 0.5
        returns = share * (np.array([0, 8, 4]) + job.settings["seed"])
        rows = [
            {
                "step": step,
                "episodes": 0,
                "updates": 0,
                "eval_return": value,
                "eval_info_is_success": value / 10,
            }
            for step, value in zip((0, 10, 30), returns, strict=True)
        ]
        write_progress(job.folder.progress, rows)
        job.folder.config.write_text(json.dumps(job.settings))
        job.folder.result.write_text(json.dumps({"limits": job.limits}))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 4.5),
        ({"summary": "best"}, 8.5),
        ({"summary": "auc"}, (4 * 10 + 6 * 20) / 30 + 0.5),
        ({"metric": "success"}, 0.45),
    ],
)
def test_any_column_is_scored_by_its_end_its_best_or_its_area(options, expected):
    first, second, *_ = ecmem.experiment(GRID, "grid", **options)
    assert (first.score.value, second.score.value) == pytest.approx((expected, expected / 2))
    figure = ecmem.plot(
        "grid", y=options.get("metric", "eval_return"), summary=options.get("summary", "final")
    )
    assert figure.axes[0].lines[0].get_xdata().mean() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("solved", "cells"),
    [(4, ["2", "10", "4", "2", "10", "2"]), (9, ["1", "", "5", "0", "", ""]), (10, ["0", ""] * 2)],
)
def test_a_table_shows_when_runs_solved_their_task_and_their_worst_return_since(solved, cells):
    tasks = [task | {"solved": solved} for task in GRID["tasks"]]
    header, ours, rival, *_ = ecmem.experiment(GRID | {"tasks": tasks}, "grid").cells()
    assert [*ours[5:], *rival[5:]] == cells
    assert ("worst after solving" in header) == (solved < 10)


@pytest.mark.parametrize(("span", "has_aggregate"), [({}, False), ({"score_range": [0, 10]}, True)])
def test_lone_runs_have_an_aggregate_only_on_a_given_range(span, has_aggregate):
    tasks = [{"env": STEER, "name": name} | span for name in ("one", "two")]
    lone = GRID | {"seeds": [0], "agents": GRID["agents"][:1], "tasks": tasks}
    assert ("normalised" in ecmem.experiment(lone, "grid").markdown()) == has_aggregate


def test_tables_keep_a_user_s_text_as_text():
    ecmem.experiment(GRID, "grid")
    with open("grid/table.csv") as file:
        assert list(csv.DictReader(file))[1]["agent"] == f"'{LABEL}"
    assert (
        r"| =a\_b \& 50% {c} \\d \| \<e\> [f\](g) #\$^\~\* |" in Path("grid/table.md").read_text()
    )
    escaped = r"=a\_b \& 50\% \{c\} \textbackslash{}d \textbar{} \textless{}e\textgreater{} {[}f{]}"
    assert escaped in Path("grid/table.tex").read_text()


def test_a_profile_is_the_share_of_runs_above_each_normalised_score():
    ecmem.experiment(GRID, "grid")
    for task in ("one", "two"):
        shutil.rmtree(f"grid/{task}")  # the tables are enough
    ours = ecmem.plot("grid", kind="profile").axes[0].lines[0]
    assert np.interp([0.3, 0.45, 0.6], *ours.get_data()).tolist() == [1, 0.5, 0]


def test_figures_take_titles_labels_and_task_names():
    ecmem.experiment(GRID, "grid")
    figure = ecmem.plot(["grid"], title="$T", xlabel="X", ylabel="Y", task_names={"one": "First"})
    first, second = figure.axes
    assert (figure.get_suptitle(), first.get_title(), second.get_title()) == ("$T", "First", "two")
    assert (first.get_xlabel(), first.get_ylabel()) == ("X", "Y")
    assert main(["plot", "grid", "--out", "a.pdf", "--kind=profile", "--task-name=one=First"]) == 0
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "eval_retrun"}, "did you mean 'eval_return'"),
        ({"summary": "last"}, "summary cannot be"),
        ({"task_names": {"three": "3"}}, "no task 'three'"),
        ({"task_names": {"one": "two"}}, "be averaged"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_refused_unwritten(options, message):
    ecmem.experiment(GRID, "grid")
    with pytest.raises(ecmem.InputError, match=message):
        ecmem.plot("grid", "figure.png", **options)
    assert not Path("figure.png").exists()


def test_a_notebook_shows_the_table_with_its_labels_as_text_and_no_progress(capsys):
    table = ecmem.experiment(GRID, "grid", progress=False)
    assert capsys.readouterr() == ("", "")
    shown = ElementTree.fromstring(table._repr_html_())
    assert [tuple(cell.text or "" for cell in row) for row in shown.iter("tr")] == table.cells()
