"""Programs keep working, and what was stored keeps opening. Never write version-1/ again."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ecmem
from tests.promises.freeze import RESUMED, next_draw, outcome
from tests.promises.surface import SNAPSHOT, breaks, surface

STORED = Path(__file__).with_name("version-1")
EXPECTED = json.loads((STORED / "expected.json").read_text())
FROZEN = zipfile.Path(STORED / "everything.zip")
ALWAYS = ("em-td3", "td3", "em-dqn", "dqfd")  # `make test-all` resumes every agent


def test_no_public_name_argument_setting_or_flag_has_changed():
    promised, current = json.loads(SNAPSHOT.read_text()), surface()
    assert not list(breaks(promised, current))
    assert promised == current, "promise what is new: python tests/promises/surface.py"


def test_a_break_would_be_noticed():
    promised = {"ecmem.f": ["0:a", "1:b=1"], "ecmem.g": [], "command c": ["--x="]}
    assert not list(breaks(promised, promised | {"ecmem.f": ["0:a=2", "1:b=1", "c=3"]}))
    changed = {"ecmem.f": ["0:a", "1:c", "2:b=1"], "command c": ["--x= required"]}
    assert len(list(breaks(promised, changed))) == 5


def test_a_memory_of_version_1_opens_whole_and_goes_on():
    memory, expected = ecmem.load_memory(STORED / "memory.pkl"), EXPECTED["memory"]
    rows = memory.get(memory.ids()) | {"priority": memory.priorities(memory.ids())}
    for name, values in expected["rows"].items():
        np.testing.assert_equal(rows[name], values, name)
    assert memory.metadata == {"mean_return": 1.5}
    assert memory.sample(5, prioritized=True)["id"].tolist() == expected["draw"]
    assert memory.nearest(rows["obs"][2])["id"] == rows["id"][2]
    following = memory.add(
        rows["next_obs"][-1], 0, 0, np.roll(rows["next_obs"][-1], -1, 0), 1, 0, stream="b"
    )
    assert memory.get(rows["id"][-1:])["next_id"] == following
    with (STORED / "memory.pkl").open("rb") as file:
        assert pickle.load(file)["format_version"] == 1


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_of_version_1_acts_as_it_did_and_resumes(name):
    folder, expected = shutil.copytree(STORED / name, "run"), EXPECTED["runs"][name]
    run = ecmem.load_run(folder)
    assert run.evaluate(1)[0] == pytest.approx(expected["return"], rel=1e-3)
    assert ecmem.load_run(folder, best=True).agent.steps <= run.agent.steps == 130
    resumed = ecmem.resume(folder, 160, progress=False)
    rewards = resumed.memory.get(resumed.memory.ids())["reward"]
    assert (resumed.agent.updates, len(rewards)) == (expected["updates"], 160)
    assert resumed.progress[-1]["eval_return"] == pytest.approx(
        expected["resumed return"], rel=0.02
    )


def test_a_config_of_version_1_still_says_the_same():
    run = ecmem.train(config=STORED / "config.yaml", steps=0, progress=False)
    stored = json.loads((STORED / "em-td3/config.json").read_text())
    assert (stored | {"steps": 0}).items() <= run.config.items()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(entry.name, marks=[pytest.mark.thorough] * (entry.name not in ALWAYS))
        for entry in FROZEN.iterdir()
        if entry.is_dir()
    ],
)
def test_every_agent_of_version_1_goes_on_learning_as_it_did(name):
    shutil.unpack_archive(STORED / "everything.zip")
    found = outcome(ecmem.resume(name, RESUMED, progress=False))
    expected = np.load(f"{name}/expected.npz")
    assert found.keys() == expected.keys()
    for key, values in expected.items():  # processors round differently
        np.testing.assert_allclose(found[key], values, rtol=1e-3, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("name", [x.stem for x in FROZEN.iterdir() if x.suffix == ".pkl"])
def test_every_pickled_buffer_of_version_1_goes_on_drawing_as_it_did(name):
    buffer = pickle.loads((FROZEN / f"{name}.pkl").read_bytes())
    assert type(buffer).__name__ == name
    with (FROZEN / f"{name}.npz").open("rb") as file:
        np.testing.assert_equal(next_draw(buffer), dict(np.load(file)))


@pytest.mark.parametrize("name", ["em-td3", "dqn"])
def test_a_state_dict_of_version_1_loads_into_an_agent_that_is_made_as_it_was_then(name):
    shutil.unpack_archive(STORED / "everything.zip")
    (file,) = Path(name).glob("checkpoint/state-*.pkl")
    stored, state = ecmem.load_run(name).agent, pickle.loads(file.read_bytes())["agent"]
    config = json.loads(Path(name, "config.json").read_text())
    settings = {key: value for key, value in config.items() if key in stored.settings}
    agent = ecmem.make_agent(name, stored.observation_space, stored.action_space, **settings)
    assert agent.settings != stored.settings
    agent.load_state_dict(state)
    assert agent.settings == stored.settings
    np.testing.assert_equal(agent.state_dict(), stored.state_dict())
