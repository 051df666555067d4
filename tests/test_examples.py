"""Each example runs on public names alone, and learns a task that is quicker than its own."""

import ast
import importlib

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import ecmem
from tests.probes import DRIFTER, ROOT, STEER, TINY, steering

QUICK = TINY | {"gamma": 0.8, "eval_every": 0, "memory_size": 999, "progress": False}


def main_of(name):
    return importlib.import_module(f"examples.{name}").main


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_it_uses_public_names_alone(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.module.startswith("ecmem")
        elif isinstance(node, ast.Import):
            assert not any(alias.name.startswith("ecmem.") for alias in node.names)
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
            if ast.unparse(node.value) == "ecmem":
                assert node.attr in ecmem.__all__


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["residual_critic", "adamw", "pink_noise", "retrace", "neighbour_bonus", "new_algorithm"],
)
def test_it_learns(name):
    assert main_of(name)(STEER, 900, **QUICK).evaluate().mean() > -2  # chance scores -8


@pytest.mark.slow
def test_td3_bc_learns_from_data_alone():
    run = main_of("td3_bc")(steering(), STEER, 500, **QUICK)
    assert run.evaluate().mean() > -2
    assert len(run.memory) == 200


@pytest.mark.slow
def test_the_inventory_is_run_nearly_as_well_as_by_the_best_base_stock():
    from examples import inventory

    run = inventory.main(6000, eval_every=0, progress=False)
    best = inventory.mean_return(inventory.Inventory(), inventory.base_stock)
    idle = inventory.mean_return(inventory.Inventory(), lambda obs: [0])
    assert inventory.mean_return(inventory.Inventory(), run.policy) > best - 0.1 * (best - idle)


@pytest.mark.thorough
def test_the_funnel_sells_nearly_as_well_as_it_can():
    run = main_of("funnel")(progress=False, eval_every=0, eval_episodes=500)
    assert run.progress[-1]["eval_return"] > 0.6  # doing nothing earns 0.18, and the best 0.75


@pytest.mark.slow
def test_a_csv_file_becomes_a_policy_with_an_estimate_an_explanation_and_an_onnx_file():
    import onnxruntime

    run = main_of("from_a_log")(progress=False)
    drugs = [run.policy({"age": age, "ward": "South", "visit": 2}) for age in (25, 40, 60, 75)]
    assert drugs == ["alpha", "alpha", "beta", "beta"]
    guess = run.estimate("later.csv")
    assert guess.logged + 0.1 < guess.low < 0.9
    assert guess.high > 0.85
    assert set(run.explain().inputs[:2]) == {"age", "drug"}
    rows = np.float32([[25, 1, 0, 2], [75, 1, 0, 2]])
    actions = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": rows})[0]
    assert actions.tolist() == [0, 1]


@pytest.mark.slow
def test_optuna_prunes_runs_that_fall_behind():
    options = {"agent": "mfec", "memory_size": 999, "eval_episodes": 2, "progress": False}
    study = main_of("optuna_search")("CartPole-v1", 400, 8, **options)
    pruned = [trial for trial in study.trials if trial.state.name == "PRUNED"]
    assert min(max(trial.intermediate_values) for trial in pruned) < 400
    finished = [trial for trial in study.trials if trial.state.name == "COMPLETE"]
    assert all(trial.value == trial.intermediate_values[400] for trial in finished)
    assert len({trial.value for trial in finished}) > 1  # so gamma reached the agent


@pytest.mark.slow
def test_mlflow_gets_the_settings_and_every_row(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    tracker = main_of("mlflow_tracking")(STEER, 40, agent=DRIFTER, eval_every=20, progress=False)
    history = tracker.client.get_metric_history(tracker.id, "steps_stored")
    assert [(point.step, point.value) for point in history] == [(20, 20), (40, 40)]
    found = tracker.client.get_run(tracker.id)
    assert (found.data.params["pace"], found.info.status) == ("0.1", "FINISHED")


def run_tutorial(sizes=""):
    """em-td3's return in the first run and in the grid, and the changed agent's added speed."""
    notebook = nbformat.read(ROOT / "examples/tutorial.ipynb", 4)
    first_cell = next(cell for cell in notebook.cells if cell.cell_type == "code")
    first_cell.source += f"\n{sizes}"
    last_cell = "print(correlation, run.progress[-1]['eval_return'], table[1].score.value,"
    last_cell += " speeds['changed'] - abs(speeds['default']))"
    notebook.cells.append(nbformat.v4.new_code_cell(last_cell))
    NotebookClient(notebook).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 5
    correlation, first_return, grid_score, added_speed = map(float, outputs[-1].text.split())
    assert correlation > 0.9
    return first_return, grid_score, added_speed


@pytest.mark.slow
def test_the_shortened_tutorial_s_grid_repeats_its_first_run():
    """2,400 steps are too few to swing the pendulum up, but both runs have the seed 0."""
    first_return, grid_score, _ = run_tutorial("STEPS = 2400\nSEEDS = [0]")
    assert grid_score == pytest.approx(first_return, rel=1e-4)


@pytest.mark.thorough
def test_the_whole_tutorial_swings_the_pendulum_up():
    first_return, grid_score, added_speed = run_tutorial()
    assert added_speed > 3
    assert first_return > -400  # chance scores about -1,200
    assert grid_score > -400
