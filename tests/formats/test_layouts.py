"""The same two episodes, in each of the ways that people store them."""

import json
import os
import pickle
import sys
import types
import warnings
from pathlib import Path

import h5py
import minari
import minari.cli
import numpy as np
import pyarrow
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from typer.testing import CliRunner

import ecmem
from ecmem.cli.main import main
from tests.comparisons import snapshot
from tests.probes import STEER, python, steering
from tests.twins import counting_memory

pytestmark = pytest.mark.filterwarnings("ignore::ecmem.DataWarning")

SEEN = np.arange(16.0).reshape(2, 4, 2) / 4  # two episodes of three steps
ACTIONS, REWARDS = np.arange(6.0).reshape(2, 3, 1) / 8, np.arange(6.0).reshape(2, 3) + 0.5
FLAT = {
    "obs": SEEN[:, :3].reshape(6, 2),
    "action": ACTIONS.reshape(6, 1),
    "reward": REWARDS.ravel(),
}
WHOLE, TIME = FLAT | {"next_obs": SEEN[:, 1:].reshape(6, 2)}, np.arange(6) % 3


def opened(contents, **options):
    Path("data.pkl").write_bytes(pickle.dumps(contents))
    return ecmem.load_memory("data.pkl", **options)


def notes(memory):
    return " ".join(memory.metadata["notes"])


def assert_episodes(memory, with_last=True):
    """Where the last observation was not stored, the one before stands for it."""
    assert [len(ids) for ids in memory.trajectories()] == [3, 3]
    found = memory.get(np.concatenate(memory.trajectories()))
    ended = np.where(TIME[:, None] == 2, WHOLE["obs"], WHOLE["next_obs"])
    for name, expected in (WHOLE | ({} if with_last else {"next_obs": ended})).items():
        np.testing.assert_array_equal(found[name], expected, name)


@pytest.mark.parametrize(
    "mark",
    [
        {"episode_starts": TIME == 0},
        {"episode_starts": [0, 3]},
        {"is_first": TIME == 0},
        {"episode_terminals": 1.0 * (TIME == 2), "terminals": np.zeros(6)},
        {"episode_ends": [3, 6]},
        {"episode_ends": [2, 5]},
        {"meta": {"episode_ends": [3, 6]}},
        {"episode_offsets": [0, 3, 6]},
        {"traj_lengths": [3, 3]},
        {"Episode_ID": [7, 7, 7, 2, 2, 2]},
    ],
    ids=str,
)
def test_every_usual_mark_of_an_edge_is_honoured(mark):
    memory = opened(FLAT | mark)
    assert_episodes(memory, with_last=False)


def test_episodes_with_no_mark_are_not_linked_and_can_be_given_a_length(capsys):
    alone = opened(FLAT)
    assert len(alone.trajectories()) == 6
    with pytest.raises(ecmem.InputError, match="nothing marks the data's episodes"):
        ecmem.train(data=alone)
    assert_episodes(opened(FLAT, episode_length=3), with_last=False)
    assert main(["convert", "data.pkl", "out.pkl", "--episode-length", "3"]) == 0
    assert_episodes(ecmem.load_memory("out.pkl"), with_last=False)


def test_offsets_that_do_not_fit_are_refused():
    with pytest.raises(ecmem.InputError, match="nor rising offsets"):
        opened(FLAT | {"episode_ends": [3, 9]})


EPISODES = [
    {"obs": obs, "acts": acts, "rews": rews, "terminal": True, "infos": [{}] * 3}
    for obs, acts, rews in zip(SEEN, ACTIONS, REWARDS, strict=True)
]
STACKED = {"observations": SEEN, "actions": ACTIONS, "rewards": REWARDS}
MIXED = np.array([0, 3, 1, 4, 2, 5])


@pytest.mark.parametrize(
    "contents",
    [
        EPISODES,
        {"data": {"demo_10": EPISODES[1], "demo_9": EPISODES[0]}},
        STACKED,
        {name: list(rows) for name, rows in STACKED.items()},
        {name: np.fromiter(rows, object) for name, rows in STACKED.items()},
        {name: rows[MIXED].reshape(3, 2, *rows.shape[1:]) for name, rows in WHOLE.items()},
        {name: rows[MIXED] for name, rows in WHOLE.items()} | {"episode": [5, 1] * 3},
        [{name: rows[index] for name, rows in WHOLE.items()} for index in range(6)],
        FLAT | {"obs": SEEN.reshape(8, 2), "indices": [3], "terminal": [True, False]},
    ],
    ids=[
        *("a list of episodes", "a dict of episodes", "stacked", "lists", "ragged", "time first"),
        *("mixed rows", "a list of steps", "imitation's archive"),
    ],
)
def test_steps_that_are_stored_by_episode_open_whole(contents):
    assert_episodes(opened(contents))


def test_imitation_s_pickles_and_arrow_folders_open(monkeypatch):
    for name in ("imitation", "imitation.data", "imitation.data.types"):
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
    module.TrajectoryWithRew = kind = type("TrajectoryWithRew", (), {"__module__": name})
    trajectories = [kind(), kind()]
    for trajectory, episode in zip(trajectories, EPISODES, strict=True):
        vars(trajectory).update(episode)
    assert_episodes(memory := opened(trajectories))
    assert memory.get(memory.ids())["terminated"].tolist() == list(TIME == 2)

    rows = [
        {k: np.array(v).tolist() for k, v in x.items()} | {"infos": ["{}"] * 3} for x in EPISODES
    ]
    table = pyarrow.Table.from_pylist(rows)
    Path("saved").mkdir()
    with pyarrow.ipc.new_stream("saved/data-0.arrow", table.schema) as stream:
        stream.write_table(table)
    Path("saved/state.json").write_text(json.dumps({"_data_files": [{"filename": "data-0.arrow"}]}))
    assert_episodes(ecmem.load_memory("saved"))


def test_demonstrations_with_no_rewards_serve_cloning_and_nothing_that_needs_them():
    steps = steering(2).get(range(20))
    np.savez(
        "shown.npz", obs=steps["obs"].reshape(2, 10, 1), acts=steps["action"].reshape(2, 10, 1)
    )
    assert "no rewards" in notes(ecmem.load_memory("shown.npz"))
    run = ecmem.train(STEER, "bc", 0, data="shown.npz", eval_episodes=0, progress=False)
    assert (len(run.memory), "data_return" in run.progress[-1]) == (20, False)
    with pytest.raises(ecmem.InputError, match="the data holds none"):
        ecmem.train(STEER, "vem", data="shown.npz")


@pytest.mark.parametrize("keys", [("obs0", "obs1"), ("obs_t", "obs_tp1"), ("obs1", "obs2")])
def test_a_pair_of_keys_is_an_observation_and_the_next_and_is_named(keys):
    rest = {"action": FLAT["action"], "reward": FLAT["reward"]}
    memory = opened(rest | dict(zip(keys, (WHOLE["obs"], WHOLE["next_obs"]), strict=True)))
    assert_episodes(memory)
    assert f"{keys[1]} as the next one" in notes(memory)


def test_no_key_s_role_is_guessed_in_silence():
    rest = {key: WHOLE[key] for key in ("obs", "next_obs", "reward")}
    memory = opened(rest | {"action_log_prob": np.zeros(6)})
    assert (memory.action_space.shape, "left out: action_log_prob" in notes(memory)) == ((0,), True)
    assert "action_x, action_y are taken" in notes(
        opened(rest | {"action_x": TIME, "action_y": TIME})
    )


def csv_text(header="obs_0,obs_1,action_0,reward,next_obs_0,next_obs_1,terminated"):
    rows = np.c_[WHOLE["obs"], WHOLE["action"], WHOLE["reward"], WHOLE["next_obs"]]
    ends = np.where(TIME == 2, ",True", ",False")
    return "\n".join(
        [header, *(",".join(map(str, x)) + end for x, end in zip(rows, ends, strict=True))]
    )


@pytest.mark.parametrize(
    "text",
    [
        csv_text(),
        csv_text().replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        "\ufeffcart, take 2\n\n" + csv_text().upper().replace(",", "\t").replace("\n", "\n\n"),
        csv_text("State x,State y,Action 0,Reward,Next State x,Next State y,Terminated"),
    ],
    ids=["plain", "semicolons", "a title and capitals", "named parts"],
)
def test_a_csv_table_opens_as_a_spreadsheet_saves_it(text):
    Path("steps.csv").write_bytes(text.encode())
    assert_episodes(ecmem.load_memory("steps.csv"))


def test_a_csv_table_may_hold_lists_in_its_cells():
    rows = [",".join(f'"{rows[index]}"' for rows in WHOLE.values()) for index in range(6)]
    Path("steps.csv").write_text("\n".join([",".join(WHOLE), *rows]))
    assert_episodes(ecmem.load_memory("steps.csv"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cart_pos,action,reward\n0,1,0", "name them obs_0"),
        ("obs,action,reward\n0,1,0\n1,,0", "line 3: action is empty"),
        ("obs;action;reward\n1.250;1;0", "decimal or thousands marks"),
        ("cabbages and kings", "is not an ecmem memory"),
    ],
)
def test_a_csv_table_that_cannot_be_read_for_certain_is_refused_with_the_cause(text, message):
    Path("steps.csv").write_text(text)
    with pytest.raises(ecmem.InputError, match=message):
        ecmem.load_memory("steps.csv")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


def by_minari(name, space, observations):
    flags = {"terminations": [False, True], "truncations": [False, False], "infos": {}}
    episode = EpisodeBuffer(observations=observations, actions=[1, 0], rewards=[0.0, 1.0], **flags)
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(
            name, [episode], observation_space=space, action_space=spaces.Discrete(2)
        )


def test_minari_s_text_is_left_out_and_named_and_its_tuples_are_learnt_from(root):
    space = spaces.Dict(room=spaces.Discrete(5), mission=spaces.Text(9))
    by_minari("text-v0", space, {"room": [1, 2, 3], "mission": ["go"] * 3})
    memory = ecmem.load_memory(root / "text-v0")
    np.testing.assert_equal(memory.get([0, 1])["next_obs"], {"room": [2, 3]})
    assert "left out: mission" in notes(memory)

    cards = spaces.Tuple([spaces.Discrete(32), spaces.Discrete(11), spaces.Discrete(2)])
    by_minari("cards-v0", cards, ([12, 18, 18], [4, 4, 4], [0, 0, 0]))
    run = ecmem.train(
        "Blackjack-v1", "mfec", 0, data=root / "cards-v0", memory_size=9, progress=False
    )
    run.agent.update()
    assert (run.policy((12, 4, 0)), len(run.memory)) == (0, 2)
    assert run.agent.values(run.memory.get([0])) == pytest.approx(0.99)


def test_channels_first_images_are_transposed_to_fit_the_environment():
    from gymnasium.wrappers import TransformObservation

    frames = np.random.default_rng(0).integers(256, size=(3, 3, 8, 6), dtype=np.uint8)
    data = ecmem.EpisodicMemory(2, spaces.Box(0, 255, (3, 8, 6), np.uint8), spaces.Discrete(2))
    data.add_episode(frames, [0, 1], [0, 1], True)
    space = spaces.Box(0, 255, (8, 6, 3), np.uint8)
    pixels = {"wrappers": [lambda env: TransformObservation(env, lambda _: space.low, space)]}
    with pytest.warns(ecmem.DataWarning, match="transposed"):
        run = ecmem.train(
            "CartPole-v1", "mfec", 0, data=[data], memory_size=9, progress=False, **pixels
        )
    np.testing.assert_array_equal(run.memory.get([0, 1])["obs"], frames[:2].transpose(0, 2, 3, 1))


BOX = spaces.Box(-1, 1, (2,))
EXPORTED = [
    spaces.Dict(
        {"Zeta": BOX, "alpha": spaces.Dict(mask=spaces.MultiBinary(3), n=spaces.Discrete(3))}
    ),
    spaces.Tuple([BOX, spaces.MultiDiscrete([2, 3])]),
    spaces.Box(0, 255, (40, 40, 3), np.uint8),
    spaces.Box(-1, 1, ()),
]


@pytest.mark.parametrize("format", ["npz", "d4rl", "minari"])
@pytest.mark.parametrize("space", EXPORTED, ids=lambda space: type(space).__name__)
def test_an_export_loads_back(space, format):
    space.seed(0)
    memory = ecmem.EpisodicMemory(2, space, spaces.Box(-1, 1, (2, 2)), gamma=0.5)
    memory.add_episode([space.sample() for _ in range(3)], np.ones((2, 2, 2)), [1, 2], True)
    memory.save("out-v0", format)
    loaded = ecmem.load_memory("out-v0")
    np.testing.assert_equal(snapshot(loaded), snapshot(memory))
    assert loaded.observation_space == memory.observation_space


@pytest.mark.parametrize("format", ["npz", "d4rl", "minari"])
@pytest.mark.parametrize("key", ["walker/joints", 0, ""])
def test_an_export_that_could_not_load_back_is_refused_unwritten(key, format):
    memory = ecmem.EpisodicMemory(2, spaces.Dict({key: BOX}), BOX)
    memory.add_episode({key: np.zeros((2, 2))}, np.zeros((1, 2)), [1], True)
    with pytest.raises(ecmem.InputError, match="cannot hold the key"):
        memory.save("out-v0", format)
    assert not os.listdir()


def test_minari_lists_an_export_that_states_the_version_which_can_read_it(root):
    counting_memory([2]).save(root / "counting/expert-v0", "minari")
    pixels = ecmem.EpisodicMemory(1, EXPORTED[2], BOX)
    pixels.add_episode([EXPORTED[2].low] * 2, np.zeros((1, 2)), [1], True)
    pixels.save(root / "pixels-v1", "minari")
    with pytest.raises(ecmem.InputError, match="could not list"):
        pixels.save(root / "expert", "minari")
    assert "pixels-v1" in CliRunner().invoke(minari.cli.app, ["list", "local"]).stdout
    versions = {name: x["minari_version"] for name, x in minari.list_local_datasets().items()}
    assert versions == {"counting/expert-v0": "0.5.0", "pixels-v1": "0.5.4"}


def test_a_full_disk_ends_a_minari_export_with_a_message_and_leaves_nothing():
    counting_memory([30] * 20, 600).save("memory.pkl")
    script = (
        "import resource, sys, ecmem; from ecmem.cli.main import main;"
        "ecmem.load_memory('memory.pkl').save('warm', 'minari');"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000));"
        "sys.exit(main(['convert', 'memory.pkl', 'out-v0']))"
    )
    result = python("-c", script)
    assert (result.returncode, sorted(os.listdir())) == (2, ["memory.pkl", "warm"])
    assert "out-v0: File too large" in result.stderr


def test_sound_files_are_not_called_corrupted():
    counting_memory([2]).save("open.hdf5", "d4rl")
    with h5py.File("open.hdf5"):
        assert len(ecmem.load_memory("open.hdf5")) == 2
    empty = {"replay_buffer": np.zeros((5, 2)), "next_id": -np.ones(5), "curr_capacity": 0}
    for contents, message in [(empty, "holds no steps"), ([(1, 2)], "not of dicts")]:
        with pytest.raises(ecmem.InputError, match=message):
            opened(contents)


def test_a_linked_episode_is_not_followed():
    counting_memory([2]).save("other-v0", "minari")
    with h5py.File("linked.hdf5", "w") as file:
        file["episode_0"] = h5py.ExternalLink("other-v0/data/main_data.hdf5", "/episode_0")
    with pytest.raises(ecmem.InputError, match="is a link"):
        ecmem.load_memory("linked.hdf5")


def test_save_writes_the_format_that_the_name_says_or_refuses():
    memory = counting_memory([2])
    for name in ("memory.NPZ", "memory.h5", "memory.pkl", "memory"):
        memory.save(name)
        assert len(ecmem.load_memory(name)) == 2
    assert (len(np.load("memory.NPZ")["rewards"]), h5py.is_hdf5("memory.h5")) == (2, True)
    for name, format in (("other.csv", None), ("other.npz", "ecmem"), ("other.pkl", "d4rl")):
        with pytest.raises(ecmem.InputError, match=r"not written as|change one"):
            memory.save(name, format)
        assert not Path(name).exists()
