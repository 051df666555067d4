"""What a release stored keeps opening. Never write anything in stored/ again."""

import json
import pickle
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ecmem
from ecmem import migrations
from ecmem.agents.table import resolve
from ecmem.memory.graph import Graph
from tests.promises.freeze import RESUMED, STOPPED, OwnMemory, as_opened, next_draw, outcome

STORED = Path(__file__).with_name("stored")
FIRST = STORED / "eb2b143"
EXPECTED = json.loads((FIRST / "expected.json").read_text())
FROZEN = [entry for file in sorted(STORED.glob("*.zip")) for entry in zipfile.Path(file).iterdir()]
RUNS = [entry for entry in FROZEN if entry.is_dir()]

# CI checks every run of the last release, and these of the other samples: a few families, each
# feature that was stored in its own way, and the agent that has changed since.
NEWEST = "a5add6c"
QUICK = ("a5add6c-em-td3", "d679c1b-em-td3", "d679c1b-credit", "eb2b143-em-td3")
REPRESENTATIVE = (
    *("eb2b143-em-dqn", "eb2b143-ppo", "eb2b143-bear", "eb2b143-dqfd", "eb2b143-gem"),
    *("b61b720-credit", "b61b720-keras", "b61b720-wrapped", "b61b720-novelty", "b61b720-nec"),
    *("d679c1b-log", "d679c1b-pending", "d679c1b-masks-em-dqn", "d679c1b-credit-at-a-lag"),
    *("d679c1b-search", "d679c1b-em-sac"),
)

# After a resume every array is checked by value, but for those whose keys match here.
# The last bias of nec moves all keys alike, which changes no distance. So it has no true gradient,
# and Adam follows rounding errors, which differ between processors.
NEC_BIAS = "policy_network/3"
# The policy's loss of bear was mended in 0.2.0. That moves the policy, its multiplier, and Adam's
# moments for the policy and, by way of the next actions, for the critics. Index 0 of an optimizer
# is its count of steps, which must hold. So must the VAE and the critics' weights.
BEAR_POLICY = r"(policy_network|target_policy|multiplier)/\d+|(policy|critic)_optimizer/[1-9]\d*"
MAY_DIFFER = {
    "eb2b143-bear": BEAR_POLICY,
    "b61b720-bear": BEAR_POLICY,
    "b61b720-nec": NEC_BIAS,
    "d679c1b-nec": NEC_BIAS,
    "a5add6c-nec": NEC_BIAS,
}


def named(entry):
    return f"{Path(entry.root.filename).stem}-{entry.name}"


def marked(entry):
    name = named(entry)
    if name in QUICK:
        marks = ()
    elif name.startswith(NEWEST) or name in REPRESENTATIVE:
        marks = pytest.mark.slow
    else:
        marks = pytest.mark.thorough
    return pytest.param(entry, id=name, marks=marks)


def unpacked(entry):
    entry.root.extractall(members=[x for x in entry.root.namelist() if x.startswith(entry.at)])
    return Path(entry.name)


def test_a_memory_file_opens_whole_and_goes_on():
    memory = ecmem.load_memory(FIRST / "memory.pkl")
    expected = EXPECTED["memory"]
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
    memory.save("again.pkl")
    assert pickle.loads(Path("again.pkl").read_bytes())["format_version"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_whole_run_folder_acts_as_it_did_and_resumes(name):
    folder = shutil.copytree(FIRST / name, "run")
    expected = EXPECTED["runs"][name]
    run = ecmem.load_run(folder)
    assert run.evaluate(1)[0] == pytest.approx(expected["return"], rel=1e-3)
    assert ecmem.load_run(folder, best=True).agent.steps <= run.agent.steps == 130
    resumed = ecmem.resume(folder, 160, progress=False)
    assert (resumed.agent.updates, len(resumed.memory)) == (expected["updates"], 160)
    assert resumed.progress[-1]["eval_return"] == pytest.approx(
        expected["resumed return"], rel=0.02
    )
    assert json.loads(Path("run/config.json").read_text())["format_version"] == 3


def test_a_stored_config_says_the_same_to_a_new_run():
    run = ecmem.train(config=FIRST / "em-td3/config.json", steps=0, progress=False)
    stored = json.loads((FIRST / "em-td3/config.json").read_text())
    del stored["hindsight_share"], stored["floor"]  # which were idle, and are now parts of others
    assert (stored | {"steps": 0, "format_version": 3}).items() <= run.config.items()


def test_a_config_that_is_trimmed_from_a_stored_one_gets_today_s_defaults():
    given = {"env": "Pendulum-v1", "agent": "em-td3", "steps": 0, "eval_episodes": 0}
    trimmed = ecmem.train(config=given | {"format_version": 1}, progress=False)
    assert trimmed.config == ecmem.train(config=given, progress=False).config
    assert trimmed.config["redistribute"]


@pytest.mark.parametrize("entry", RUNS, ids=named)
def test_a_migrated_config_leaves_nothing_to_a_default_that_has_changed(entry):
    config = migrations.config(json.loads((entry / "config.json").read_text()))
    left = {
        k: v
        for k, v in resolve(
            config["agent"], {"base": config["base"]} if "base" in config else {}
        ).settings.items()
        if k not in config
    }
    left.pop("cap_values", None)  # which does nothing, since its checkpoint has no ceiling
    assert not any(value for name, value in left.items() if name != "embedding"), left


@pytest.mark.parametrize("entry", [marked(entry) for entry in RUNS])
def test_every_stored_run_opens_whole_and_goes_on_learning_as_it_did(entry, monkeypatch):
    folder = unpacked(entry)
    rounding = {"rtol": 1e-3, "atol": 1e-4}  # processors round differently
    if (folder / "opened.npz").exists():
        found = as_opened(ecmem.load_run(folder, trust=True))
        for key, values in np.load(folder / "opened.npz").items():
            np.testing.assert_allclose(found[key], values, err_msg=key, **rounding)

    config = json.loads((folder / "config.json").read_text())
    if config["format_version"] < 3:
        # Their value scale followed the late payments, which was a fault. All else must hold.
        monkeypatch.setattr(Graph, "has_credit_in_use", lambda _: False)
    steps = config["steps"] + RESUMED - STOPPED
    found = outcome(ecmem.resume(folder, steps, progress=False, trust=True))
    expected = np.load(folder / "expected.npz")
    assert found.keys() == expected.keys()
    may_differ = MAY_DIFFER.get(named(entry), "")
    for key, values in expected.items():
        assert found[key].shape == values.shape
        if re.fullmatch(may_differ, key):
            assert np.isfinite(found[key]).all(), key
        else:
            np.testing.assert_allclose(found[key], values, err_msg=key, **rounding)


@pytest.mark.parametrize("entry", [x for x in FROZEN if x.suffix == ".pkl"], ids=named)
def test_every_pickled_buffer_goes_on_drawing_as_it_did(entry, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "OwnMemory", OwnMemory, raising=False)
    buffer = pickle.loads(entry.read_bytes())
    assert type(buffer).__name__ == entry.stem.partition("-")[0]
    again = pickle.loads(pickle.dumps(buffer))
    with (entry.parent / f"{entry.stem}.npz").open("rb") as file:
        expected = dict(np.load(file))
    np.testing.assert_equal([next_draw(buffer), next_draw(again)], [expected, expected])


def test_a_state_dict_that_a_program_stored_loads_into_an_agent_with_the_same_settings():
    folder = unpacked(next(x for x in FROZEN if named(x) == "b61b720-dqn"))
    (file,) = folder.glob("checkpoint/state-*.pkl")
    stored = ecmem.load_run(folder).agent
    state = pickle.loads(file.read_bytes())["agent"]
    agent = ecmem.make_agent(
        "dqn", stored.observation_space, stored.action_space, **stored.settings
    )
    agent.load_state_dict(state)
    np.testing.assert_equal(agent.state_dict(), stored.state_dict())


def test_a_network_that_took_the_last_axis_for_channels_still_does():
    assert migrations.config({"convolutions": True})["convolutions"] == "channels-last"
    assert migrations.config({"convolutions": True, "channels_first": True}) == {
        "convolutions": True
    }
