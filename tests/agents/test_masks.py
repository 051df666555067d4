"""No agent takes a forbidden action, or bootstraps from one. `Doors` raises if it does."""

import gymnasium
import numpy as np
import onnxruntime
import pytest

import ecmem
from tests.comparisons import assert_same_run
from tests.probes import TINY, Doors, DoorsWithMethod

pytestmark = pytest.mark.slow

QUICK = TINY | {"eval_every": 0, "memory_size": 2000, "gamma": 0.9, "progress": False}
MASKS = np.array([[1, a, b, c] for a in (0, 1) for b in (0, 1) for c in (0, 1)])
BEST = [np.flatnonzero(mask)[-1] for mask in MASKS]


@pytest.fixture(scope="module")
def run():
    return ecmem.train(Doors, "em-dqn", 1500, epsilon_steps=700, **QUICK)


def test_values_are_those_of_the_allowed_actions(run):
    assert run.policy(np.float32(MASKS), mask=MASKS).tolist() == BEST
    assert run.policy(np.ones(4, "f"), mask=[1, 1, 0, 0]) == 1
    steps = run.memory.get(run.memory.ids()[:50])
    np.testing.assert_array_equal(steps["next_mask"], steps["next_obs"])
    np.testing.assert_array_equal(steps["action_mask"], steps["obs"])
    critic, obs = run.agent.bootstrap.critic, np.ones((4, 4), "f")
    values = critic(obs, None, np.tril(np.ones((4, 4), bool))).values.ravel()
    assert (np.diff(values) > 0.3).all()


def test_among_countable_states_a_policy_also_learns_to_do_without_the_mask():
    def numbered():
        states = gymnasium.spaces.Discrete(8)
        return gymnasium.wrappers.TransformObservation(
            Doors(), lambda x: int(x[1:] @ [4, 2, 1]), states
        )

    run = ecmem.train(numbered, "dqn", 1500, epsilon_steps=700, **QUICK)
    assert run.policy(np.arange(8)).tolist() == BEST


def test_an_export_takes_the_mask(run):
    run.export("policy.npz")
    run.export("policy.onnx")
    arrays, scope, obs = dict(np.load("policy.npz")), {}, np.ones((8, 4), "f")
    exec(str(arrays["source"]), scope)
    session = onnxruntime.InferenceSession("policy.onnx")
    assert scope["act"](arrays, obs, MASKS).tolist() == BEST
    assert session.run(None, {"obs": obs, "mask": MASKS != 0})[0].tolist() == BEST
    assert session.run(None, {"obs": obs})[0].tolist() == [3] * 8


@pytest.mark.parametrize(
    "settings",
    [
        {"agent": "mfec"},
        pytest.param(
            {"agent": "ppo", "train_every": 100, "batch_size": 50, "learning_rate": 0.01}, id="ppo"
        ),
        {"agent": "nec"},
        pytest.param(
            {"agent": "dqn", "n_step": 3, "categorical": True, "noisy": True},
            marks=pytest.mark.slow,
        ),
        pytest.param({"agent": "em-dqn", "merge": "exact"}, marks=pytest.mark.thorough),
        pytest.param(
            {"agent": "dqn", "exploration": lambda action, obs, step, rng: rng.integers(4)},
            marks=pytest.mark.thorough,
        ),
    ],
    ids=lambda settings: "-".join(map(str, [settings["agent"], *settings][:3])),
)
def test_every_kind_of_agent_learns_within_the_mask(settings):
    sizes = {k: v for k, v in QUICK.items() if settings["agent"] != "mfec" or k not in TINY}
    run = ecmem.train(DoorsWithMethod, steps=1000, eval_episodes=50, **sizes | settings)
    assert run.progress[-1]["eval_return"] > 9  # at random 5.3, and at best 10.6


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("kind", [Doors, DoorsWithMethod])
def test_a_vector_environment_s_masks_are_obeyed(kind, mode):
    env = gymnasium.vector.SyncVectorEnv([kind] * 3, autoreset_mode=mode)
    memory = ecmem.train(env, "mfec", 90, memory_size=99, progress=False).memory
    steps = memory.get(memory.ids())
    going = ~steps["terminated"]
    np.testing.assert_array_equal(steps["next_mask"][going], steps["next_obs"][going])


def test_a_masked_run_resumes_exactly():
    options = {"agent": "mfec", "memory_size": 99, "progress": False}
    ecmem.train(Doors, steps=23, out="run", **options)
    assert_same_run(
        ecmem.resume("run", 40, progress=False), ecmem.train(Doors, steps=40, **options)
    )


def test_a_loop_of_your_own_passes_masks_and_a_bad_one_is_refused():
    agent, obs = (
        ecmem.make_agent("mfec", Doors.observation_space, Doors.action_space, memory_size=9),
        np.ones(4),
    )
    action = agent.act(obs, mask=[0, 0, 1, 0])
    step = agent.memory.get(
        agent.observe(obs, action, 0, obs, False, False, next_mask=[1, 0, 0, 1])
    )
    assert (action, step["action_mask"].argmax(), step["next_mask"].sum()) == (2, 2, 2)
    for mask, message in (([0] * 4, "forbids every action"), ([1, 1], "each of 4 actions")):
        with pytest.raises(ecmem.InputError, match=message):
            agent.act(obs, mask=mask)
        with pytest.raises(ecmem.InputError, match=message):
            agent.observe(obs, 0, 0, obs, False, False, next_mask=mask)
    assert agent.observe(obs, 0, 0, obs, True, False, next_mask=[0] * 4) == 1
