"""A log's names, from its table to a run and out again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ecmem
from ecmem.cli.main import main
from ecmem.tables.schema import Schema

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ecmem.DataWarning")]

COLUMNS = {"obs": ["age", "ward"], "action": "drug", "reward": "gain"}
CLONING = {"agent": "bc", "hidden": (8, 8), "progress": False, "held_out": 0}


def month(wards=("east", "west"), drugs=("a", "b"), seed=0):
    """The young get the first drug, and the old the last."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"age": rng.uniform(20, 80, 200), "ward": rng.choice(wards, 200)})
    return log.assign(drug=np.where(log["age"] < 50, drugs[0], drugs[-1]), gain=rng.random(200))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names") / "run"
    return ecmem.train(data=month(), columns=COLUMNS, steps=600, out=folder, **CLONING)


def test_a_warm_start_reads_its_log_as_the_earlier_run_did(run):
    later = month(wards=("north", "west"), seed=1)
    assert set(run.policy(later)) == {"a", "b"}
    for options in (
        {"init": run},
        {"init": run.folder, "columns": COLUMNS | {"obs": ["ward", "age"]}},
    ):
        new = ecmem.train(data=later, steps=1, **options, **CLONING)
        assert Schema.of(new.memory) == Schema.of(run.memory)
        assert np.mean(new.policy(later) == run.policy(later)) > 0.97


def test_the_default_learner_takes_in_next_month_s_categories_and_actions():
    quick = {"steps": 1, "progress": False}
    old = ecmem.train(data=month(), columns=COLUMNS, **quick)
    later = month(wards=("north", "West"), drugs=("a", "aa"), seed=1)
    schema = Schema.of(ecmem.train(data=[month(), later], init=old, **quick).memory)
    assert schema.categories == {"ward": ["east", "north", "west"], "drug": ["a", "aa", "b"]}


def test_memories_of_two_logs_are_joined_by_name():
    first = ecmem.load_memory(month(), columns=COLUMNS)
    later = month(wards=("north",), drugs=("c",))
    second = ecmem.load_memory(later, columns=COLUMNS | {"obs": ["ward", "age"]})
    memory = ecmem.train(data=[first, second], steps=1, **CLONING).memory
    steps = memory.get(memory.ids()[200:])
    np.testing.assert_allclose(steps["obs"], np.c_[later["age"], [[0, 1, 0]] * 200], rtol=1e-6)
    assert set(steps["action"]) == {2}


def test_the_range_of_amounts_spans_all_the_data():
    logs = [month().assign(drug=np.linspace(0, most, 200)) for most in (1, 10)]
    for data in (logs, [ecmem.load_memory(log, columns=COLUMNS) for log in logs]):
        run = ecmem.train(data=data, columns=COLUMNS, steps=1, **CLONING)
        assert run.agent.action_space.high.tolist() == [10]


@pytest.mark.parametrize(
    ("env", "width", "actions"), [("Acrobot-v1", 6, [0, 2]), ("Pendulum-v1", 3, [-1.5, 0.5])]
)
def test_an_environment_gets_a_log_s_numbers_and_not_their_indices(env, width, actions):
    obs = [f"x{index}" for index in range(width)]
    log = pd.DataFrame(np.random.default_rng(0).random((20, width)), columns=obs)
    log = log.assign(a=actions * 10, r=1.0)
    columns = {"obs": obs, "action": "a", "reward": "r"}
    run = ecmem.train(env, "bc", 1, data=log, columns=columns, eval_episodes=0, progress=False)
    assert run.memory.get(run.memory.ids())["action"].ravel().tolist() == actions * 10


def test_rows_in_any_form_get_the_log_s_labels(run):
    rows = month(wards=("west", "north"), seed=2)[["ward", "gain", "age"]][:30]
    rows.loc[3, "age"] = None
    labels = run.policy(rows).tolist()
    assert set(labels) == {"a", "b"}
    assert rows.apply(run.policy, axis=1).tolist() == labels
    assert [run.predict(row)[0] for row in rows.to_dict("records")] == labels
    assert [run.schema.labels[index] for index in run.policy(run.schema.encode(rows))] == labels


def test_a_run_has_its_schema_without_its_memory(run):
    shutil.copytree(run.folder, "copy")
    Path("copy/episodic_memory.pkl").unlink()
    assert ecmem.load_run("copy").policy({"age": 75, "ward": "east"}) == "b"


def test_an_export_holds_the_names(run):
    onnx = pytest.importorskip("onnx")
    run.export("policy.npz")
    run.export("policy.onnx")
    text = str(np.load("policy.npz")["schema"])
    assert [(x.key, x.value) for x in onnx.load("policy.onnx").metadata_props] == [("schema", text)]
    assert json.loads(text)["inputs"] == ["age", "ward=east", "ward=west"]
    assert json.loads(text)["labels"] == ["a", "b"]
    assert Schema.from_dict(json.loads(text)) == run.schema


def test_the_policy_obeys_a_row_s_own_mask_columns():
    names = ["can_900", "can_250", "can_100"]
    log = month(drugs=(100, 900)).assign(**dict.fromkeys(names, 1))
    run = ecmem.train(data=log, columns=COLUMNS | {"action_mask": names}, steps=1, **CLONING)
    rows = log[:20].assign(can_900=[0, 1] * 10, can_100=[1, 0] * 10)
    wanted = [100, 900] * 10
    bare = rows[["age", "ward"]]
    assert run.policy(rows).tolist() == wanted
    assert rows.apply(run.policy, axis=1).tolist() == wanted
    assert run.policy(bare, mask=rows[names[::-1]]).tolist() == wanted
    assert run.policy(bare, mask=rows[names].to_numpy()).tolist() == wanted
    with pytest.raises(ecmem.InputError, match="forbids every action"):
        run.policy(rows, mask=[1, 1, 0])


@pytest.mark.parametrize(("delimiter", "decimal"), [(";", ","), ("\t", "."), (",", ".")])
def test_decide_writes_as_its_file_does_and_the_result_reads_back(delimiter, decimal):
    style = {"sep": delimiter, "decimal": decimal, "index": False, "float_format": "%.3f"}
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"x": rng.uniform(0.5, 2.5, 200), "a": rng.choice([0.5, 1.5], 200)})
    log.assign(r=(log.a > log.x).astype(int)).to_csv("log.csv", **style)
    columns = {"obs": ["x"], "action": "a", "reward": "r"}
    run = ecmem.train(data="log.csv", columns=columns, out="run", eval_episodes=0)
    today = pd.DataFrame({"id": range(200), "x": rng.uniform(1, 2.5, 200).round(3)})
    today.assign(a=[0.5] + [None] * 199).to_csv("today.csv", **style)
    assert main(["decide", "run", "--data=today.csv", "--out=out.csv", "--explore=0.2"]) == 0

    given = Path("today.csv").read_text().splitlines()
    header, *lines = Path("out.csv").read_text().splitlines()
    assert [line.rsplit(delimiter, 2)[0] for line in lines] == given[2:]
    assert {line.split(delimiter)[-2] for line in lines} == {f"0{decimal}5", f"1{decimal}5"}
    filled = [f"{header}{delimiter}r", *(f"{line}{delimiter}1" for line in lines)]
    Path("out.csv").write_text("\n".join(filled))
    memory = ecmem.load_memory("out.csv", schema=run.schema)
    steps = memory.get(memory.ids())
    np.testing.assert_allclose(steps["obs"].ravel(), today.x[1:], rtol=1e-6)
    assert ((steps["action_prob"] > 0) & (steps["action_prob"] <= 1)).all()
