"""Logs as people keep them."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import ecmem
from ecmem.cli.main import main
from tests.comparisons import snapshot
from tests.tables.samples import opened

pytestmark = pytest.mark.filterwarnings("ignore::ecmem.DataWarning")

VISITS = """patient,day,age,Ward,drug,chance,cured
b,2024-01-09,61.5,south,beta,0.5,no
a,2024-03-02,40.25,north,beta,0.25,yes
c,2024-01-01,33,north ,alpha,0.5,
a,2024-02-01,40,south,alpha,0.75,yes
b,2024-01-02,61,south,alpha,0.5,no
"""
COLUMNS = {"obs": ["age", "ward"], "action": "drug", "outcome": "cured", "episode": "patient"}
COLUMNS |= {"time": "day", "action_prob": "chance"}


def test_a_log_is_read_by_its_own_names():
    memory, steps = opened(VISITS, columns=COLUMNS)
    assert [ids.tolist() for ids in memory.trajectories()] == [[0, 1], [2, 3], [4]]
    assert steps["obs"].tolist() == [
        [61, 0, 1],
        [61.5, 0, 1],
        [40, 0, 1],
        [40.25, 1, 0],
        [33, 1, 0],
    ]
    assert (steps["action"].tolist(), memory.action_space) == ([0, 1, 0, 1, 0], spaces.Discrete(2))
    assert steps["reward"].tolist() == [0, 0, 0, 1, 0]
    assert steps["action_prob"].tolist() == [0.5, 0.5, 0.75, 0.25, 0.5]
    assert (steps["terminated"].tolist(), memory.pending().tolist()) == ([0, 1, 0, 1, 1], [4])
    assert memory.summary()["mean_return"] == 0.5


@pytest.mark.parametrize(
    "form",
    [
        "semicolons",
        "title",
        "pandas",
        "parquet",
        "polars",
        "spaces",
        "r",
        "gz",
        "bz2",
        "xz",
        "zip",
        "xlsx",
    ],
)
def test_every_form_of_it_gives_the_same_steps(form):
    clean = opened(VISITS, columns=COLUMNS)[0]
    source = Path("other")
    frame = pd.read_csv("log.csv", parse_dates=["day"])
    if form == "semicolons":
        source.write_bytes(VISITS.replace(",", ";").replace(".", ",").encode("utf-16"))
    elif form == "title":
        shouted = re.sub(",.*", lambda cells: cells[0].upper(), VISITS)  # ids are kept as written
        shouted = shouted.replace("patient", "PATIENT")
        source.write_text("Age,by patient\n\n" + shouted.replace("\n", "\r\n,,,\r\n"))
    elif form == "parquet":
        frame.to_parquet(source)
    elif form == "spaces":
        source.write_text(frame.to_string(index=False, na_rep="NA"))
    elif form == "r":
        frame.to_csv(source, sep=" ", na_rep="NA", index_label=False, quoting=csv.QUOTE_NONNUMERIC)
    elif form == "xlsx":
        with pd.ExcelWriter("book.xlsx") as book:
            pd.DataFrame({"about": ["visits in 2024"]}).to_excel(book, sheet_name="notes")
            frame.to_excel(book, sheet_name="visits", startrow=2, startcol=1, index=False)
        Path("book.xlsx").rename(source)
    elif form in ("gz", "bz2", "xz", "zip"):
        frame.to_csv(f"log.csv.{form}", index=False)
        Path(f"log.csv.{form}").rename(source)
    else:
        source = frame if form == "pandas" else pytest.importorskip("polars").read_csv("log.csv")
    np.testing.assert_equal(snapshot(ecmem.load_memory(source, columns=COLUMNS)), snapshot(clean))


ROWS = "id,x,act,r\n" + "".join(f"{i // 2},{i}.5,{i % 3},{{}}\n" for i in range(6))
ROLES = {"obs": "x", "action": "act", "episode": "id"}


@pytest.mark.parametrize(
    "cells", [(4, 4, 0, 0, 7, 7), ("", 4, "", 0, "", 7), (0, 4, 0, 0, 0, 7), (4, "", 0, "", 7, "")]
)
def test_an_outcome_counts_once_wherever_it_stands(cells):
    _, steps = opened(ROWS.format(*cells), columns=ROLES | {"outcome": "r"})
    assert steps["reward"].tolist() == [0, 4, 0, 0, 0, 7]


@pytest.mark.parametrize("ends", ["terminated", "truncated"])
def test_no_last_row_is_dropped(ends):
    _, steps = opened(ROWS.format(*range(6)), columns=ROLES | {"reward": "r"}, ends=ends)
    assert (steps["reward"].tolist(), steps[ends].tolist()) == ([*range(6)], [0, 1] * 3)


@pytest.mark.parametrize(
    ("cells", "columns", "message"),
    [
        (range(6), {"reward": "r"}, "say what an episode's last row means"),
        ((4, 4, 0, 0, 7, 7), {"reward": "r"}, "name it as outcome to count it once"),
        ((4, 5, 0, 0, 7, 7), {"outcome": "r"}, "line 2: r differs within its episode"),
        ((1, 2, "n/a", 4, 5, 6), {"reward": "r"}, "line 4: r is 'n/a'"),
        ((1, 1, 1, 0, 1, 1), {"action_prob": "r", "outcome": "id"}, "line 5: r is no probability"),
        (range(6), {"rewards": "r"}, "no role 'rewards'"),
        (range(6), {"reward": "revenue"}, "no column 'revenue'"),
        (range(6), {"obs": ["x", "r"], "outcome": "r"}, "not known before the action"),
    ],
)
def test_what_could_be_misread_is_refused_with_the_cause(cells, columns, message):
    with pytest.raises(ecmem.InputError, match=message):
        opened(ROWS.format(*cells), columns=ROLES | columns)


def test_two_spellings_of_a_category_are_one():
    memory, _ = opened(
        "x,a,r\ncaf\u00e9,0,1\ncafe\u0301.,1,0\n",
        columns={"obs": "x", "action": "a", "reward": "r"},
    )
    assert memory.observation_space.shape == (1,)


def test_a_bandit_log_is_episodes_of_one_step():
    for options in ({"columns": {"obs": "x", "action": "a", "reward": "r"}}, {"episode_length": 1}):
        text = ("x" if "columns" in options else "s") + ",a,r\n0.5,2,1\n0.1,0,0\n0.7,1,1\n"
        _, steps = opened(text, **options)
        assert (steps["terminated"].all(), steps["reward"].tolist()) == (True, [1, 0, 1])


def test_a_row_with_only_an_observation_is_where_the_last_step_led():
    memory, steps = opened("episode,state,action,reward\n0,1,0,1\n0,2,1,9\n0,3,,\n1,5,1,4\n1,6,,\n")
    assert (steps["next_obs"].tolist(), steps["reward"].tolist()) == ([2, 3, 6], [1, 9, 4])
    assert len(memory.trajectories()) == 2


def test_a_clock_that_begins_anew_marks_the_episodes():
    rows = "".join(f"{t},{t + episode}.5,0,1\n" for episode in range(3) for t in range(4))
    assert [
        len(ids) for ids in opened("timestep,obs,action,reward\n" + rows)[0].trajectories()
    ] == [4] * 3


def test_masks_are_read_for_each_step_and_the_next():
    text = 'id,x,act,r,ok\n0,1,0,0,"[1, 1]"\n0,2,1,1,"[False, True]"\n'
    _, steps = opened(text, columns=ROLES | {"outcome": "r", "action_mask": "ok"})
    assert (steps["action_mask"].tolist(), steps["next_mask"][0].tolist()) == (
        [[1, 1], [0, 1]],
        [0, 1],
    )


def test_inspect_offers_columns_that_work_and_shows_how_they_were_understood(capsys):
    Path("log.csv").write_text(VISITS)
    assert main(["inspect", "log.csv"]) == 0
    printed = capsys.readouterr()
    assert printed.err == ""
    offered = printed.out.split("'")[1]
    assert main(["inspect", "log.csv", "--columns", offered, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["columns"]["outcome"], summary["categories"]["drug"]) == (
        "cured",
        ["alpha", "beta"],
    )


@pytest.mark.parametrize(
    "text",
    [
        "s,a,r,sp\n5,1,-1,4\n4,0,3,0\n",
        "s0,s1,action,next_s0,next_s1,reward\n5,1,1,4,1,-1\n4,1,0,0,1,3\n",
        'state,next_state,action,reward\n"[[5, 1]]","[[4, 1]]",1,-1\n"[[4 1]]","[[0. 1.]]",0,3\n',
        "Reward;per step\ns;sp;a;reward\n0,5;0,4;1;-1\ns;sp;a;reward\n0,4;0;0;3\n",
    ],
)
def test_short_names_nested_cells_and_repeated_headers_open(text):
    memory, steps = opened(text)
    assert (len(memory.trajectories()), steps["reward"].tolist()) == (1, [-1, 3])


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ("Total,,,60", {}),
        ("Grand total,6,,", {}),
        ("TOTAL:,6,3,60", {}),
        ("Total,,,60", {"episode": "shop"}),
    ],
)
def test_a_total_row_is_no_step(row, columns):
    text = f"shop,x,a,r\nk,1,0,10\nl,2,1,20\nm,3,2,30\n{row}\n"
    memory, steps = opened(text, columns={"obs": "x", "action": "a", "reward": "r"} | columns)
    assert steps["reward"].tolist() == [10, 20, 30]
    assert "left out: 5" in " ".join(memory.metadata["notes"])


def test_a_category_that_is_called_total_is_a_step():
    text = "hip,a,r\npartial,0,10\npartial,1,25\ntotal,0,30\n"
    assert len(opened(text, columns={"obs": "hip", "action": "a", "reward": "r"})[0]) == 3
    text = "hip,why,a,r\ngood,p,0,1\nAverage,,1,2\npoor,q,0,3\nAverage,,0,4\ngood,q,1,5\n"
    assert len(opened(text, columns={"obs": "hip", "action": "a", "reward": "r"})[0]) == 5


@pytest.mark.parametrize("rows", [(1, 2), (1, 4)])
def test_stray_quotation_marks_swallow_no_rows(rows):
    lines = [f"{i},{i % 2},1," + ('"' if i in rows else "ok") for i in range(6)]
    with pytest.raises(ecmem.InputError, match="line 3: a quotation mark takes in the next rows"):
        opened("\n".join(["obs,action,reward,note", *lines]))


def test_wrapped_cells_and_unused_columns_change_nothing():
    text = (
        'x,a,r,"notes\n(free)",tags\n58.200,0,1,"one,\ntwo","1,2"\n1.500,1,2,charset=cp1252,"2,5"\n'
    )
    _, steps = opened(text, columns={"obs": "x", "action": "a", "reward": "r"})
    assert steps["obs"].ravel().tolist() == pytest.approx([58.2, 1.5])


def test_a_cell_that_names_an_encoding_does_not_set_it():
    text = "city,a,r,type\nBern,0,1,charset=windows-1252\n" + "Bern,0,1,\n" * 999 + "Zürich,1,0,\n"
    memory, _ = opened(text, columns={"obs": "city", "action": "a", "reward": "r"})
    assert memory.metadata["names"]["obs"] == ["city=Bern", "city=Zürich"]


def test_a_file_with_no_rows_or_with_two_sheets_of_them_is_refused():
    with pytest.raises(ecmem.InputError, match="holds no steps"):
        opened("obs,action,reward\n")
    with pd.ExcelWriter("book.xlsx") as book:
        for month in ("May", "June"):
            pd.DataFrame({"obs": [1], "action": [0]}).to_excel(book, sheet_name=month)
    with pytest.raises(ecmem.InputError, match="in the sheets May, June"):
        ecmem.load_memory("book.xlsx")


def test_the_offered_columns_leave_out_ids_and_take_no_measurement_for_a_role():
    rows = np.arange(20)
    log = pd.DataFrame({"key": [f"p{i}" for i in rows], "n": rows, "user_id": rows // 2})
    log = log.assign(month4BMI=rows % 7 + 0.5, disaster_prob=0.1, treat=rows % 2)
    offered = r"obs: \[month4BMI, disaster_prob\], action: treat, episode: user_id, outcome: NAME\}"
    with pytest.raises(ecmem.InputError, match=offered):
        ecmem.load_memory(log)


@pytest.mark.parametrize(
    ("header", "offered"),
    [
        ("age member offer renewed", "[age, member], action: offer, outcome: renewed"),
        ("age member offer churned", "[age, member], action: offer, final_cost: churned"),
        ("age member offer renewed note", "[age, member], action: offer, outcome: renewed"),
        ("age member offer clicked renewed", "[age, member], action: offer, outcome: clicked"),
        ("offer age member renewed", "[age, member], action: offer, outcome: renewed"),
        ("age member note renewed", "[age, member, note], action: NAME, outcome: renewed"),
        ("age member offer", "[age, member], action: offer, outcome: NAME"),
    ],
)
def test_what_follows_the_action_is_not_offered_as_an_input(header, offered, capsys):
    cells = {"age": [30, 41, 30], "offer": ["call", "mail", "call"], "note": ["p", "q", "p"]}
    log = pd.DataFrame({name: cells.get(name, ["Y", "N", "N"]) for name in header.split()})
    log.to_csv("log.csv", index=False)
    assert main(["inspect", "log.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["suggested_columns"] == f"{{obs: {offered}}}"


def test_the_episode_that_is_offered_names_runs_of_rows_and_is_no_category(capsys):
    rows = np.arange(120)
    log = pd.DataFrame({"plot": [f"F-{row // 4}" for row in rows], "week": rows % 4})
    log = log.assign(job=np.resize(["wait", "feed", "water"], 120), harvest=rows % 7)
    log.to_csv("log.csv", index=False)
    assert main(["inspect", "log.csv", "--json"]) == 0
    offered = json.loads(capsys.readouterr().out)["suggested_columns"]
    assert offered == "{obs: [job], action: NAME, episode: plot, time: week, outcome: harvest}"
