"""The default agent takes every bounded action space, together with the other features."""

import copy
import shutil
from functools import partial
from typing import ClassVar

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces

import ecmem
from ecmem.agents.table import default_agent
from ecmem.core.batches import leaves_of
from ecmem.core.masks import checked_mask, permits
from ecmem.diagnostics.frames import frames_of
from ecmem.policy.calls import action_at
from tests.comparisons import snapshot
from tests.probes import TINY

DOSE = spaces.Box(0.0, 10.0, (2,), np.float32)
ACTIONS = {
    "dict": spaces.Dict([("dose", DOSE), ("ward", spaces.Discrete(3, start=1))]),
    "nested": spaces.Tuple(
        [spaces.Box(0, 50, (), np.int32), spaces.Dict(on=spaces.MultiBinary(2))]
    ),
    "choices": spaces.MultiDiscrete([3, 3, 4]),
    "whole": spaces.Box(0, 50, (2,), np.int16),
    "few": spaces.Box(0, np.array([2, 90]), dtype=np.int64),
}
MASKS = {
    "dict": lambda flag: {"dose": None, "ward": np.int8([flag, 1, 1 - flag])},
    "nested": lambda flag: (None, {"on": (np.int8([1, 1]), np.int8([flag, 1 - flag]))}),
    "choices": lambda flag: np.int8([flag, 1, 1 - flag, 1, 1, 1, 0, 1, flag, 1]),
}
QUICK = TINY | {"eval_episodes": 1, "memory_size": 1000, "progress": False}
PICKY = f"{__name__}:Picky"


class Picky(gymnasium.Env):
    """It takes only actions of its own space that its mask allows, and pays by their size."""

    observation_space = spaces.Box(-1, 1, (3,), np.float32)

    def __init__(self, kind="dict", masked=False):
        self.action_space = copy.deepcopy(ACTIONS[kind])
        self.masks = MASKS[kind] if masked else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.shown()

    def shown(self):
        self.obs = self.np_random.uniform(-1, 1, 3).astype(np.float32)
        self.info = {"action_mask": self.masks(int(self.obs[0] > 0))} if self.masks else {}
        return self.obs, self.info

    def step(self, action):
        assert self.action_space.contains(action)
        assert isinstance(action, tuple) == isinstance(self.action_space, spaces.Tuple)
        mask = checked_mask(self.info.get("action_mask"), self.action_space)
        assert mask is None or permits(mask, action, self.action_space)
        reward = self.obs[1] * np.log1p(spaces.flatten(self.action_space, action)).sum()
        self.steps += 1
        obs, info = self.shown()
        return obs, float(reward), self.steps == 7, False, info


def trained(kind="dict", masked=False, steps=140, **settings):
    options = {"kind": kind, "masked": masked}
    return ecmem.train(PICKY, steps=steps, env_kwargs=options, **(QUICK | settings))


def leaves(actions):
    if isinstance(actions, dict | tuple):
        parts = actions.values() if isinstance(actions, dict) else actions
        return [leaf for part in parts for leaf in leaves(part)]
    return [actions]


@pytest.mark.parametrize(
    ("space", "agent"),
    [
        (spaces.Discrete(5000), "em-dqn"),
        (spaces.MultiDiscrete([4, 4]), "em-dqn"),
        (spaces.MultiBinary(5), "em-sdqn"),
        (spaces.MultiDiscrete([5] * 20), "em-sdqn"),
        (spaces.Box(0, 1, (3,)), "em-td3"),
        (ACTIONS["whole"], "em-td3"),
        (ACTIONS["few"], "em-sdqn"),
        (ACTIONS["dict"], "em-sdqn"),
        (ACTIONS["nested"], "em-sdqn"),
    ],
)
def test_the_default_suits_the_space(space, agent):
    assert default_agent(space) == agent
    made = ecmem.make_agent(agent, Picky.observation_space, space, memory_size=10)
    assert space.contains(made.act(np.zeros(3, np.float32)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "masked", "history"),
    [
        ("dict", True, 2),
        ("nested", True, False),
        ("choices", True, False),
        ("whole", False, 1),
        ("few", False, False),
    ],
)
def test_an_opened_run_and_its_exports_act_as_the_run_does(kind, masked, history):
    run = trained(kind, masked, history=history, out="run")
    steps = run.memory.get(run.memory.ids()[:40])
    obs = steps["obs"]
    mask = steps.get("action_mask")
    run.export("policy.npz")
    run.export("policy.onnx")
    onnx.checker.check_model("policy.onnx", full_check=True)
    session = onnxruntime.InferenceSession("policy.onnx")
    arrays = dict(np.load("policy.npz"))
    scope = {}
    exec(str(arrays["source"]), scope)

    state = run.predict(obs[::-1], mask=mask)[1]
    expected, next_state = run.predict(obs, state, mask=mask)
    feeds = {"obs": obs} | ({"mask": mask} if masked else {})
    if history:
        in_numpy, numpy_state = scope["act"](arrays, obs, mask, state)
        *in_onnx, onnx_state = session.run(None, feeds | {"state": state.astype(float)})
        np.testing.assert_allclose([numpy_state, onnx_state], [next_state] * 2, atol=1e-4)
    else:
        in_numpy = scope["act"](arrays, obs, mask)
        in_onnx = session.run(None, feeds)
    opened, _ = ecmem.load_run("run").predict(obs, state, mask=mask)

    assert len(np.unique(leaves(expected)[0], axis=0)) > 1
    assert type(in_numpy) is type(opened) is type(expected)
    for found in leaves(in_numpy), in_onnx, leaves(opened):
        for one, other in zip(found, leaves(expected), strict=True):
            np.testing.assert_array_equal(one, other, strict=True)
    if kind == "dict":
        assert [port.name for port in session.get_outputs()][:2] == ["action/dose", "action/ward"]


def test_one_observation_or_a_batch_takes_masks_in_gymnasium_s_form():
    run = trained("dict", masked=True, steps=20)
    obs = np.zeros((2, 3), np.float32)
    only_third = {"dose": None, "ward": [0, 0, 1]}
    action = run.policy(obs[0], mask=only_third)
    assert ACTIONS["dict"].contains(action)
    assert action["ward"] == 3
    for masks in {"ward": [[1, 0, 0], [0, 0, 1]]}, [{"ward": [1, 0, 0]}, only_third]:
        assert run.policy(obs, deterministic=False, mask=masks)["ward"].tolist() == [1, 3]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "num_envs"), [("nested", 1), ("dict", 2)])
def test_it_resumes_exactly_from_within_an_episode(kind, num_envs):
    def stop_here(run, row):
        if row["step"] == 160:
            shutil.copytree("run", "stopped")

    settings = {"eval_every": 160, "checkpoint_every": 130, "reward_delay": "episode"}
    whole = trained(
        kind, True, 200, out="run", num_envs=num_envs, on_evaluation=stop_here, **settings
    )
    assert whole.progress[-1]["myopic"] == 0
    assert whole.agent.state_dict()["weights"]["myopia/1"].any()
    resumed = ecmem.resume("stopped", progress=False)
    np.testing.assert_equal(resumed.agent.state_dict(), whole.agent.state_dict())
    np.testing.assert_equal(snapshot(resumed.memory), snapshot(whole.memory))


@pytest.mark.slow
def test_a_vector_environment_gets_batches_in_its_own_form():
    make = partial(Picky, "nested", masked=True)
    run = ecmem.train(lambda: gymnasium.vector.SyncVectorEnv([make] * 3), steps=90, **QUICK)
    steps = run.memory.get(run.memory.ids())
    switch = steps["action"]["_index_1"]["on"][:, 1]
    np.testing.assert_array_equal(switch, steps["obs"][:, 0] <= 0)


@pytest.mark.slow
def test_workers_act_and_their_steps_are_mapped_and_learnt_from_again():
    run = trained("dict", masked=True, steps=300, workers=1, out="run")
    assert run.agent.updates
    ids = run.memory.ids()
    assert np.isfinite(run.agent.values(run.memory.get(ids))).all()
    assert {"action/ward", "action/dose[1]"} <= set(ecmem.embed(run, method="pca").columns)
    run.memory.save("steps.pkl")
    again = trained("dict", masked=True, steps=20, data="steps.pkl")
    assert len(again.memory) == len(ids) + 20


class Drawn(Picky):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 1}

    def __init__(self, render_mode=None):
        super().__init__("nested")
        self.render_mode = render_mode

    def render(self):
        return np.full((8, 8, 3), 30 * self.steps, np.uint8)


def test_stored_actions_of_several_parts_are_played_again_for_frames():
    run = ecmem.train(f"{__name__}:Drawn", steps=10, **QUICK)
    assert frames_of(run.memory, run, np.array([2, 9])).pictures.keys() == {2, 9}


def test_a_user_s_exploration_is_given_the_space_s_own_action_and_kept_within_it():
    def overdose(action, obs, step, rng):
        assert ACTIONS["dict"].contains(action)
        return {"dose": action["dose"] + 99, "ward": 1}

    run = trained("dict", True, 30, exploration=overdose, warmup_steps=0, train_every=100)
    steps = run.memory.get(run.memory.ids())
    assert (steps["action"]["dose"] == 10).all()
    np.testing.assert_array_equal(steps["action"]["ward"] == 1, steps["obs"][:, 0] > 0)


class Stubborn(ecmem.Agent):
    def act(self, obs, deterministic=False):
        return {"dose": np.float32([5, 10]), "ward": 1}

    def update(self):
        return {}


def test_a_user_s_agent_acts_on_batches_and_is_held_to_the_mask():
    with pytest.warns(ecmem.InputWarning, match="replaced by an allowed one"):
        run = ecmem.train(Picky("dict", masked=True), Stubborn, 30, progress=False, eval_episodes=0)
    actions = run.policy(np.zeros((4, 3)), mask=[1, 1, 1])
    assert [leaf.shape for leaf in leaves_of(actions)] == [(4, 2), (4,)]
    assert ACTIONS["dict"].contains(action_at(actions, 0))


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("dict", {"agent": "em-td3"}, "several parts em-sdqn"),
        ("nested", {"agent": "dqn"}, "a Tuple em-sdqn"),
        ("whole", {"agent": "ppo"}, "would round it"),
        ("choices", {"policy_network": lambda inputs, outputs: None}, "leave policy_network out"),
    ],
)
def test_what_an_agent_cannot_take_is_refused_with_a_way_out(kind, settings, message):
    with pytest.raises(ecmem.InputError, match=message):
        trained(kind, **settings)
