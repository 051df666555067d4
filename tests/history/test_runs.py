"""Runs with a history, and what they meet."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import ecmem
from ecmem import migrations
from ecmem.history.evidence import Evidence, Gain
from ecmem.history.explanation import RunExplanation
from ecmem.history.past import Lookup, Past, Total
from experiments.history.tasks import TMaze
from tests.comparisons import assert_same_memory, assert_same_run
from tests.probes import TINY, Steer, python

MAZE = "experiments.history.tasks:TMaze"
QUICK = TINY | {"eval_episodes": 0, "progress": False, "epsilon_steps": 500}
EARLY = 400  # steps before the first test of the evidence


@pytest.fixture(scope="module", autouse=True)
def early_evidence():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ecmem.history.evidence.FIRST_TEST", EARLY)
        yield


def in_a_maze(steps, out=None, **settings):
    return ecmem.train(MAZE, env_kwargs={"length": 4}, steps=steps, out=out, **QUICK | settings)


@pytest.fixture(scope="module")
def solved(tmp_path_factory, early_evidence):
    return in_a_maze(1200, tmp_path_factory.mktemp("history") / "run")


def returns_by(act, episodes=12):
    """`act(obs, state)` gives an action and a state, which is None at an episode's start."""
    env = TMaze(4)
    returns = []
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        state = None
        for _ in range(4):
            action, state = act(obs, state)
            obs, reward, *_ = env.step(action)
        returns.append(reward)
    return returns


def test_the_cue_is_remembered_by_all_that_acts(solved):
    assert set(returns_by(solved.predict)) == {1}
    assert set(solved.evaluate(12)) == {1}
    assert solved.record(12).metadata["mean_return"] == 1
    assert set(returns_by(lambda obs, state: (solved.policy(obs), None))) == {-1, 1}


def test_policy_says_once_that_predict_earns_more(solved, caplog):
    run = ecmem.load_run(solved.folder)
    run.policy([1.0, 0.0])
    run.policy([0.0, 1.0])
    assert caplog.text.count("run.predict(obs, state) earns more") == 1


def test_a_program_that_never_passes_the_state_back_is_told(solved):
    run = ecmem.load_run(solved.folder)
    with warnings.catch_warnings(action="error"):
        returns_by(run.predict, episodes=60)
    with pytest.warns(ecmem.InputWarning, match="pass the state back") as told:
        returns_by(lambda obs, state: run.predict(obs), episodes=60)
    assert len(told) == 1


def test_what_is_no_state_is_refused(solved):
    obs = [1.0, 0.0]
    answer = solved.predict(obs)
    with pytest.raises(ecmem.InputError, match="state is a tuple"):
        solved.predict(obs, answer)
    with pytest.raises(ecmem.InputError, match="state is not finite"):
        solved.predict(obs, answer[1] * np.nan)
    with pytest.raises(ecmem.InputError, match="give a mask by its name"):
        solved.predict(obs, None, [True, False])


def test_a_slight_gain_of_a_past_is_pointed_out():
    of_memory = ecmem.EpisodicMemory(10, TMaze.observation_space, TMaze.action_space).explain()
    slight = RunExplanation.of(of_memory, "", [Gain("the last action", 0.5, 0.05)])
    by_chance = RunExplanation.of(of_memory, "", [Gain("the last action", 0.5, 0.2)])
    assert "history=4" in str(slight)
    assert "history=4" not in str(by_chance)


def test_the_run_says_what_it_remembers(solved):
    remembered = solved.explain().history
    assert "first observation" in remembered or "last 3 observations" in remembered
    rivals = ecmem.load_run(solved.folder).explain().history_rivals
    assert rivals.equals(solved.explain().history_rivals)
    assert rivals[rivals["chosen"]]["gain"].min() > 1 > rivals["gain"].min()
    assert f"The policy remembers {remembered}.\nHeld-out gains" in str(solved.explain())
    assert solved.progress[-1]["history"] > 0
    assert "History is on: the policy remembers the " in (solved.folder / "log.txt").read_text()


@pytest.mark.parametrize("mode", list(gymnasium.vector.AutoresetMode))
def test_each_member_of_a_vector_environment_has_its_own_state(solved, mode):
    def mazes(length):
        return gymnasium.vector.SyncVectorEnv([lambda: TMaze(length)] * 3, autoreset_mode=mode)

    run = ecmem.load_run(solved.folder, env=mazes)
    assert set(run.evaluate(12)) == {1}


def test_act_follows_the_episodes_that_are_observed(solved):
    agent = ecmem.load_run(solved.folder).agent
    envs = [TMaze(4) for _ in range(6)]
    for names_streams in (True, False):
        observations = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
        for _ in range(4):
            keywords = [{"stream": index} if names_streams else {} for index in range(6)]
            pairs = zip(observations, keywords, strict=True)
            actions = [agent.act(obs, deterministic=True, **each) for obs, each in pairs]
            outcomes = [env.step(action) for env, action in zip(envs, actions, strict=True)]
            for index, (next_obs, reward, *ends, _) in enumerate(outcomes):
                step = observations[index], actions[index], reward, next_obs, *ends
                agent.observe(*step, stream=index)
                observations[index] = next_obs
        assert [outcome[1] for outcome in outcomes] == [1] * 6


def test_act_with_no_step_observed_is_the_policy_without_history(solved):
    run = ecmem.load_run(solved.folder)
    observations = np.random.default_rng(0).uniform(-1, 1, (50, 2)).astype(np.float32)
    actions = [run.agent.act(obs, deterministic=True) for obs in observations]
    assert actions[1:] == run.policy(observations)[1:].tolist()


def test_an_opened_run_remembers_without_tensorflow(solved):
    script = f"""
import sys, ecmem
run = ecmem.load_run({str(solved.folder)!r}, trust=True)
actions, state = run.predict([[1.0, 0.0], [-1.0, 0.0]])
for obs in [0.0, 0.0], [0.0, 0.0], [0.0, 1.0]:
    actions, state = run.predict([obs, obs], state)
assert actions.tolist() == [1, 0] and "tensorflow" not in sys.modules
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr


def test_a_warm_start_takes_the_history_over(solved):
    assert set(in_a_maze(20, init=solved.folder, epsilon_steps=25_000).evaluate(12)) == {1}


def test_a_fork_can_give_the_history_up(solved):
    fork = ecmem.resume(solved.folder, steps=1240, out="fork", history=False, trust=True)
    assert fork.predict([1.0, 0.0])[1] is None
    assert not fork.explain().history
    assert "remembers" not in str(fork.explain())


def test_a_map_shows_the_critic_that_remembers():
    run = in_a_maze(1200, action_gap=0)  # with a gap, the wrong turn's value settles much later
    columns = ecmem.embed(run, method="pca").columns
    at_the_fork = columns["time"] == 3
    assert np.abs(columns["error"][at_the_fork]).mean() < 0.3  # it is 1 without the cue
    assert columns["target"][columns["time"] == 2].mean() > 0.5
    one_step = columns["target"] - columns["lift"]
    assert one_step[columns["time"] == 2].mean() > 0.7


def test_steps_of_no_known_episode_are_valued_without_history(solved):
    steps = solved.memory.get(solved.memory.ids()[3:400:4])
    unknown = {"obs": steps["obs"], "action": steps["action"]}
    assert np.abs(solved.agent.values(steps)).mean() > 0.7
    assert np.abs(solved.agent.values(unknown)).mean() < 0.7
    elsewhere = steps | {"id": steps["id"] - 1}
    np.testing.assert_array_equal(solved.agent.values(elsewhere), solved.agent.values(unknown))


@pytest.mark.slow
def test_snapshots_have_the_history_of_their_time_and_maps_leave_training_as_it_was():
    run = in_a_maze(900, eval_every=300, eval_episodes=4)
    assert abs(run.progress[-1]["eval_value_bias"]) < 0.5
    agent = run.agent
    steps = run.memory.get(run.memory.ids()[3:400:4])
    before = agent.state_dict()
    now = agent.values(steps)
    values = {}
    for step in run.snapshots.steps():
        with run.snapshots.restored(agent, step):
            values[step] = agent.values(steps)
    assert len(np.unique(values[300])) == 2  # one for each action
    assert len(np.unique(values[600])) > 2
    assert not np.allclose(values[600], now, atol=0.01)
    np.testing.assert_allclose(values[900], now, atol=1e-3)  # a snapshot has 16 bits
    ecmem.embed(run, method="pca")
    np.testing.assert_equal(agent.state_dict(), before)


def test_the_twin_draws_recent_steps_as_the_agent_would(solved, monkeypatch):
    agent = ecmem.load_run(solved.folder, trust=True).agent
    agent.config = replace(agent.config, recent_steps=50)
    twin = agent.history.twin
    drawn = []
    monkeypatch.setattr(twin, "learn_from", lambda batch, _: drawn.append(batch) or {})
    monkeypatch.setattr(twin.exploration, "metrics", lambda steps: {})
    agent.run_round()
    assert np.mean(drawn[0]["id"] >= agent.steps - 54) > 0.3


def the_other_way(memory, batch):
    return -batch["reward"]


@pytest.mark.slow
def test_the_twin_learns_from_relabelled_rewards_and_a_novelty_bonus():
    run = in_a_maze(1200, relabel=the_other_way, novelty=0.1)
    assert set(run.evaluate(12)) == {-1}


@pytest.mark.slow
def test_a_resume_is_exact_before_the_switch_and_after_it_with_eviction():
    settings = {"memory_size": 410, "num_envs": 3, "prioritized": True}
    whole = in_a_maze(600, "whole", **settings)
    assert whole.agent.history.twin
    in_a_maze(EARLY - 30, "run", **settings)
    ecmem.resume("run", steps=511, progress=False)
    assert_same_run(ecmem.resume("run", steps=600, progress=False), whole)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_where_history_stays_off_the_run_is_the_same_bit_for_bit(env):
    settings = TINY | {"steps": 2 * EARLY + 40, "eval_episodes": 1, "progress": False}
    auto = ecmem.train(env, **settings)
    never = ecmem.train(env, history=False, **settings)
    assert auto.agent.state_dict()["history"]["tested_at"] == 2 * EARLY
    states = [run.agent.state_dict() | {"history": None} for run in (auto, never)]
    np.testing.assert_equal(*states)
    assert_same_memory(auto.memory, never.memory)
    assert "The policy remembers nothing of earlier steps." in str(auto.explain())


def rescaled():
    return gymnasium.wrappers.RescaleAction(Steer(), np.float32(-3), np.float32(1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("tests.probes:Doors", {"agent": "dqn", "n_step": 2, "categorical": True}),
        (rescaled, {}),
        ("FrozenLake-v1", {"history": "auto", "steps": EARLY + 20}),
    ],
)
def test_exports_take_and_return_the_state(env, settings, monkeypatch):
    import onnxruntime

    every_part = Past(2, 1, first=True, obs_sums=True, action_sums=True, amounts=True)
    every_part = every_part._replace(
        obs_fading=True,
        action_fading=True,
        totals=(Total(0), Total(0, obs=1)),
        lookup=Lookup(counted=0, key=0, values=16, levels=3),
    )
    monkeypatch.setattr("ecmem.learning.history.choose_past", lambda *_: Evidence(every_part))
    run = ecmem.train(env, progress=False, **TINY | {"history": 2, "steps": 160} | settings)
    run.export("policy.npz")
    run.export("policy.onnx")
    arrays = dict(np.load("policy.npz"))
    names = {}
    exec(str(arrays["source"]), names)
    session = onnxruntime.InferenceSession("policy.onnx")

    def as_outside(actions):
        return actions + 5 if env is rescaled else actions  # from [-3, 1] to [2, 6]

    state = None
    npz_state = np.zeros((8, len(arrays["keep"])))
    onnx_state = npz_state
    for _ in range(4):
        obs = run.memory.sample(8)["obs"]
        actions, state = run.predict(obs, state)
        actions = as_outside(actions)
        npz_actions, npz_state = names["act"](arrays, obs, state=npz_state)
        onnx_actions, onnx_state = session.run(None, {"obs": obs, "state": onnx_state})
        np.testing.assert_allclose([npz_actions, onnx_actions], [actions] * 2, atol=1e-4)
        np.testing.assert_allclose([npz_state, onnx_state], [state] * 2, atol=1e-4)
    without = [names["act"](arrays, obs), session.run(["action"], {"obs": obs})[0]]
    np.testing.assert_allclose(without, [as_outside(run.policy(obs))] * 2, atol=1e-4)


@pytest.mark.slow
def test_workers_act_and_evaluate_with_the_history():
    run = in_a_maze(1600, workers=1, eval_episodes=12, epsilon=0)
    assert run.progress[-1]["eval_return"] == 1
    assert run.progress[-1]["train_return"] == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"merge": "exact"}, "the setting merge"), ({"hindsight": 1}, "the setting hindsight")],
)
def test_a_number_is_refused_where_auto_stays_off(settings, cause):
    spaces = TMaze.observation_space, TMaze.action_space
    assert not ecmem.make_agent("em-dqn", *spaces, **settings).history.chooses
    with pytest.raises(ecmem.InputError, match=f"history=2 does not work with {cause}"):
        ecmem.make_agent("em-dqn", *spaces, history=2, **settings)


def test_a_run_from_before_there_was_any_goes_on_without(solved):
    stored = json.loads(Path(solved.folder, "config.json").read_text())
    assert stored.pop("history") == "auto"
    assert migrations.config(stored | {"format_version": 2})["history"] is False


def small_network(inputs, outputs):
    import keras

    return keras.Sequential([keras.Input((inputs,)), keras.layers.Dense(outputs)])


@pytest.mark.slow
def test_networks_of_the_user_s_own_get_a_history_only_if_it_is_asked_for():
    settings = TINY | {"policy_network": small_network, "critic_network": small_network}
    run = ecmem.train(Steer, history=1, steps=160, progress=False, **settings)
    _, state = run.predict([0.5])
    assert not np.array_equal(run.predict([0.2], state)[0], run.predict([0.2])[0])
    spaces = run.agent.observation_space, run.agent.action_space
    assert not ecmem.make_agent("em-td3", *spaces, policy_network=small_network).history.chooses


@pytest.mark.slow
def test_an_algorithm_of_the_user_s_own_gets_a_twin():
    agent = "examples.new_algorithm:Ensemble"
    run = ecmem.train(Steer, agent=agent, history=1, steps=160, progress=False, **TINY)
    assert run.agent.history.twin.updates == run.agent.updates > 0
    _, state = run.predict([0.5])
    assert not np.array_equal(run.predict([0.2], state)[0], run.predict([0.2])[0])
