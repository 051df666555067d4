import json
import os
import pickle
import shutil
import warnings
from pathlib import Path

import cpprb
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings

import ecmem
from ecmem.formats import source
from ecmem.memory.summary import summarize
from tests.comparisons import assert_same_memory, snapshot
from tests.probes import ROOT, python
from tests.twins import counting_memory, histories, play

DATA = ROOT / "tests/data"
EXPECTED = json.loads((DATA / "expected.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::ecmem.DataWarning")


def episodes(memory, keys=("obs", "action", "reward", "next_obs", "terminated")):
    return [{key: memory.get(ids)[key] for key in keys} for ids in memory.trajectories()]


def paths(memory):
    return sorted([*x["obs"].ravel(), x["next_obs"].ravel()[-1]] for x in episodes(memory))


@pytest.mark.parametrize("block_bytes", [300, 1 << 20])
@pytest.mark.parametrize("name", EXPECTED)
def test_each_kind_opens_under_any_name_with_its_figures(name, block_bytes, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    (shutil.copytree if name == "minari" else shutil.copy)(DATA / name, "no hint")
    memory = ecmem.load_memory("no hint")
    rows = memory.get(memory.ids())
    found = summarize(memory) | {
        f"{key}_sum": rows[key].sum() for key in ("obs", "next_obs", "action")
    }
    assert {key: found[key] for key in EXPECTED[name]} == pytest.approx(EXPECTED[name], abs=2e-3)


def test_the_same_steps_come_out_in_the_same_order_from_each_tool():
    keys = ("obs", "reward", "next_obs", "terminated")
    first, *others = (
        episodes(ecmem.load_memory(DATA / name), keys)
        for name in ("d4rl.hdf5", "cpprb_next_of.npz", "gem_episodic_memory.pkl")
    )
    np.testing.assert_equal(others, [first, first])


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("cpprb.npz", "shows no time limit"),
        ("gem_episodic_memory.pkl", "no actions"),
        ("d4rl_no_next.hdf5", "no next observations"),
    ],
)
def test_what_a_file_cannot_tell_is_said_and_kept(name, note):
    with pytest.warns(ecmem.DataWarning) as said:
        ecmem.load_memory(DATA / name).save("memory.pkl")
    assert any(note in str(warning.message) for warning in said)
    assert note in str(summarize(ecmem.load_memory("memory.pkl"))["notes"])


def test_a_whole_file_needs_no_remark_and_no_other_tool():
    blocked = "import sys; sys.modules.update(dict.fromkeys(['torch', 'minari', 'tensorflow']));"
    script = "import ecmem; print(*(len(ecmem.load_memory(x)) for x in sys.argv[1:]))"
    result = python("-c", blocked + script, DATA / "sb3.pkl", DATA / "minari")
    assert (result.stdout, result.stderr) == ("90 55\n", "")


def fill(buffer, lengths, names=("obs", "act", "rew", "next_obs", "done")):
    for episode, length in enumerate(lengths):
        for t in 100 * episode + np.arange(length):
            buffer.add(
                **dict(zip(names, (t, 1, 1, t + 1, t % 100 == length - 1 != 8), strict=True))
            )
        buffer.on_episode_end()
    return buffer


@pytest.mark.parametrize("safe", [True, False])
@pytest.mark.parametrize("module", [cpprb, ecmem.replay], ids=["cpprb", "ours"])
def test_a_wrapped_ring_keeps_its_episodes_whole(module, safe):
    env_dict = {name: {} for name in ("obs", "act", "rew", "done")}
    fill(module.ReplayBuffer(11, env_dict, next_of="obs"), [5, 4, 4]).save_transitions(
        "ring", safe=safe
    )
    expected = [[2, 3, 4, 5], [100, 101, 102, 103, 104], [200, 201, 202, 203, 204]]
    memory = ecmem.load_memory("ring.npz")
    assert paths(memory) == expected
    assert ("wrapped" in str(memory.metadata["notes"])) == (module is cpprb)


def test_n_step_rows_are_said_to_be_so_and_are_not_learnt_from():
    env_dict = {name: {} for name in ("obs", "act", "rew", "next_obs", "done")}
    n_step = {"size": 3, "rew": "rew", "next": "next_obs"}
    fill(cpprb.ReplayBuffer(20, env_dict, Nstep=n_step), [6]).save_transitions("sums")
    memory = ecmem.load_memory("sums.npz")
    assert (len(memory.trajectories()), "n-step" in memory.metadata["notes"][0]) == (6, True)
    with pytest.raises(ecmem.InputError, match=r"sums.npz: its rows are n-step"):
        ecmem.train("tests.probes:Steer-v0", "bc", data="sums.npz")


def test_cpprb_s_keys_for_dict_and_tuple_observations_become_a_dict():
    for space, keys in [
        (spaces.Dict(at=spaces.Box(0, 9, (2,)), room=spaces.Discrete(5)), ["at", "room"]),
        (spaces.Tuple([spaces.Box(0, 9, (2,))] * 4), ["0", "1", "2", "3"]),
    ]:
        env = type("Env", (), {"observation_space": space, "action_space": spaces.Discrete(2)})
        buffer, row = (
            cpprb.ReplayBuffer(9, ecmem.replay.create_env_dict(env)),
            cpprb.create_before_add_func(env),
        )
        seen = [space.sample() for _ in range(4)]
        for t in range(3):
            buffer.add(**row(seen[t], 1, seen[t + 1], 0, t == 2))
        buffer.save_transitions("parts")
        (episode,) = episodes(ecmem.load_memory("parts.npz"))
        assert list(episode["obs"]) == keys
        first = keys[0] if isinstance(space, spaces.Dict) else 0
        np.testing.assert_array_equal(episode["next_obs"][keys[0]], [x[first] for x in seen[1:]])


@pytest.mark.parametrize("name", ["sb3_wrapped.pkl", "sb3_dict.pkl", "sb3_shared.pkl"])
def test_other_buffers_of_stable_baselines3(name):
    """make_sb3_samples.py wrote them: environment e is at 100·e + t, and episodes last 4 steps."""
    memory = ecmem.load_memory(DATA / name)
    rows = memory.get(memory.ids())
    obs, after = (rows[k]["at"] if "dict" in name else rows[k] for k in ("obs", "next_obs"))
    times = range(4 if "shared" in name else 3, 10)
    assert obs.ravel().tolist() == [100 * e + t for t in times for e in range(2)]
    np.testing.assert_array_equal(after, obs + 1)
    np.testing.assert_array_equal(
        rows["next_id"] < 0, (obs.ravel() % 4 == 3) | (obs.ravel() % 100 == 9)
    )
    assert rows["action"].ravel().tolist() == [1 if "dict" in name else 5] * len(obs)
    assert rows["terminated"].sum() == 2


@settings(max_examples=25)
@given(histories)
def test_any_history_survives_each_export(history):
    memory, _ = play(history)
    for index, name in enumerate(["npz", "d4rl", "minari"] * bool(len(memory))):
        shutil.rmtree("2", ignore_errors=True)
        memory.save(str(index), name)
        with warnings.catch_warnings(action="error", category=ecmem.DataWarning):
            np.testing.assert_equal(episodes(ecmem.load_memory(str(index))), episodes(memory))


def rich_memory():
    view = spaces.Box(0, 255, (32, 32, 3), np.uint8)
    space = spaces.Dict(view=view, more=spaces.Dict(room=spaces.Discrete(3, start=1)), seed=0)
    memory = ecmem.EpisodicMemory(9, space, spaces.MultiDiscrete([2, 3]))
    for length, terminated in [(2, True), (3, False)]:
        memory.add_episode(
            [space.sample() for _ in range(length + 1)],
            [[1, 2]] * length,
            range(length),
            terminated,
        )
    return memory


@pytest.mark.parametrize("name", ["npz", "d4rl", "minari"])
def test_an_export_keeps_spaces_and_the_recorded_return(name):
    memory = rich_memory()
    memory.metadata["mean_return"] = 7.5
    memory.save("out", name)
    loaded = ecmem.load_memory("out")
    assert_same_memory(loaded, memory)
    assert (loaded.observation_space, loaded.action_space) == (
        memory.observation_space,
        memory.action_space,
    )
    assert summarize(loaded)["mean_return"] == 7.5


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_reads_our_datasets_and_we_read_its_jpeg_images(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", os.getcwd())
    memory = rich_memory()
    memory.save("ours-v0", "minari")
    dataset = minari.load_dataset("ours-v0")
    assert (dataset.total_steps, dataset.observation_space) == (5, memory.observation_space)
    last, steps = dataset[1], memory.get([2, 3, 4])
    np.testing.assert_array_equal(last.observations["view"][1:], steps["next_obs"]["view"])
    assert (last.truncations.tolist(), last.rewards.tolist()) == ([0, 0, 1], [0, 1, 2])

    keys = ("observations", "actions", "rewards", "terminations", "truncations")
    buffers = [
        minari.data_collector.EpisodeBuffer(**{k: getattr(x, k) for k in keys}) for x in dataset
    ]
    both = {"observation_space": memory.observation_space, "action_space": memory.action_space}
    theirs = minari.create_dataset_from_buffers("theirs-v0", buffers, **both)
    found = ecmem.load_memory("theirs-v0").get([2, 3, 4])["obs"]["view"]
    np.testing.assert_array_equal(found, theirs[1].observations["view"][:-1])


@settings(max_examples=40)
@given(histories)
def test_resizing_keeps_the_newest_steps_with_their_ids_links_and_priorities(history):
    memory, _ = play(history)
    memory.update_priorities(memory.ids(), memory.ids() + 1.0)
    for capacity in (3, 500):
        resized = ecmem.join_memories([memory], capacity)
        np.testing.assert_equal(
            snapshot(resized), {k: v[-capacity:] for k, v in snapshot(memory).items()}
        )
    assert_same_memory(pickle.loads(pickle.dumps(memory)), memory)


def test_files_of_different_tools_join():
    parts = [ecmem.load_memory(DATA / name) for name in ("sb3.pkl", "minari")]
    np.testing.assert_equal(
        episodes(ecmem.join_memories(parts)), episodes(parts[0]) + episodes(parts[1])
    )
    with pytest.raises(
        ecmem.InputError, match=r"\(3,\) in the first memory, and \(1,\) in number 2"
    ):
        ecmem.join_memories([parts[0], counting_memory([1])])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_no_format_runs_code():
    np.savez("trap.npz", safe=True, version=1, data={"obs": Trap()})
    Path("trap.pkl").write_bytes(pickle.dumps({"obs": np.array([Trap()])}))
    for call in (ecmem.load_memory, ecmem.replay.ReplayBuffer(1).load_transitions):
        with pytest.raises(ecmem.InputError, match="mkdir, which is not allowed"):
            call("trap.npz")
    with pytest.raises(ecmem.InputError, match="mkdir, which is not allowed"):
        ecmem.load_memory("trap.pkl")
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f.create_dataset("observations", (10**12, 9), "f", chunks=True), "the limit is"),
        (
            lambda f: f.create_dataset("observations", (3,), "f", external=[("x", 0, 12)]),
            "another file",
        ),
        (lambda f: f.update(observations=h5py.ExternalLink("x", "y")), "is a link"),
        (lambda f: f.create_group("loop").update(again=f["loop"]), "groups repeat"),
        (lambda f: f.update(observations=np.zeros(4)), "differ in length"),
        (lambda f: f.update(observations=[0, np.nan, 0]), "obs holds nan"),
        (lambda f: f.update(observations=np.zeros(3), terminals=[0, 2, 0]), "0 or 1"),
        (lambda f: f.update(pictures=np.zeros(3)), "none of the keys obs"),
    ],
)
def test_a_bad_table_is_refused_by_name(spoil, message):
    with h5py.File("bad", "w") as file:
        file["rewards"] = np.zeros(3)
        spoil(file)
    with pytest.raises(ecmem.InputError, match=f"^bad.*{message}"):
        ecmem.load_memory("bad")
