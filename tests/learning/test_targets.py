"""Training, `sweep` and a user's rule all make the same targets."""

import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import ecmem
from ecmem.replay import Hindsight
from tests.comparisons import assert_same_run
from tests.probes import STEER, TINY, Reach, Steer, ThreeWays, played


def lean(rewards, discounts, values):
    return traced_lean(rewards, discounts, values, np.ones(len(rewards)), 0 * rewards)


def traced_lean(rewards, discounts, values, trace, bonus):
    targets = rewards + discounts * values
    for t in reversed(range(len(rewards) - 1)):
        gain = targets[t + 1] + bonus[t] - values[t]
        targets[t] += discounts[t] * trace[t] * (0.9 if gain > 0 else 0.5) * gain
    return targets


def swept(name, rule, **settings):
    ecmem.register_rule("mine", rule) if callable(rule) else None
    env = Steer()
    settings |= {"target_rule": "mine" if callable(rule) else rule, "hidden": 8, "memory_size": 30}
    agent = ecmem.make_agent(name, env.observation_space, env.action_space, **settings)
    agent.take_data(played(env, agent.act, 3))
    agent.sweep()
    return agent.memory.get(agent.memory.ids())["target"], agent


def test_a_rule_of_one_s_own_keeps_sac_s_entropy_and_is_given_the_trace_if_it_asks():
    np.testing.assert_allclose(swept("em-sac", lean)[0], swept("em-sac", "lean")[0], 1e-6)
    cut = swept("em-sac", "lean", trace_width=0.3)[0]
    np.testing.assert_allclose(swept("em-sac", traced_lean, trace_width=0.3)[0], cut, 1e-6)
    with pytest.warns(ecmem.InputWarning, match="no keyword `trace`"):
        assert not np.allclose(swept("em-sac", lean, trace_width=0.3)[0], cut)


def test_sweep_and_reach_show_the_targets_that_are_learnt():
    settings = {"smoothing_noise": 0, "trace_width": 0.2, "window": 30, "batch_size": 4}
    targets, agent = swept("em-td3", "lean", **settings)
    rows = agent.replay.draw(agent.experience, 400)
    assert np.median(np.abs(rows["target"] - targets[rows["id"]])) < 1e-6
    assert agent.reach().mean() < swept("em-td3", "lean")[1].reach().mean() - 0.2


@pytest.mark.parametrize("name", ["emac", "ddpgfd"])
def test_sweep_shows_the_mixed_targets_of_agents_that_mix_them(name):
    env, own = Steer(), {"pretrain_updates": 0} if name == "ddpgfd" else {}
    agent = ecmem.make_agent(
        name,
        env.observation_space,
        env.action_space,
        hidden=8,
        memory_size=30,
        train_every=1,
        **own,
    )
    data = played(env, agent.act, 3)
    agent.take_data(data)
    for step in zip(*(data.get(data.ids())[k] for k in COLUMNS), strict=True):
        agent.observe(*step)
    agent.sweep()
    rows = agent.replay.draw(agent.experience, 50)
    own = rows["id"] >= 0
    np.testing.assert_allclose(
        agent.memory.get(rows["id"][own])["target"], rows["target"][own], 1e-5
    )


COLUMNS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")


@pytest.mark.parametrize(("name", "wrapping"), [("em-td3", []), ("em-dqn", [ThreeWays])])
@pytest.mark.slow
def test_a_reward_at_the_episode_s_end_is_credited_by_default_and_resumes_exactly(name, wrapping):
    settings = TINY | {"wrappers": wrapping, "reward_delay": "episode", "gamma": 0.8}
    settings |= {"memory_size": 1503, "eval_every": 0, "progress": False, "checkpoint_every": 1207}
    settings |= {"epsilon_steps": 900} if wrapping else {"env_kwargs": {"noise": 0.1}}  # ends vary

    def stop(run, episode):
        if episode["step"] == 1300:
            shutil.copytree("run", "stopped")

    whole = ecmem.train(STEER, name, 2800, out="run", on_episode=stop, **settings)
    steps, last = whole.memory.get(whole.memory.ids()[10:]), whole.progress[-1]
    assert np.count_nonzero(steps["reward"]) == 150
    np.testing.assert_allclose(steps["credit"], -np.abs(steps["next_obs"][:, 0]), atol=0.3)
    assert last["eval_return"] > -1.8  # where it has settled, at about -1.5
    assert last["credit_explained"] > 0.95
    assert_same_run(ecmem.resume("stopped", progress=False), whole)


class Tenth(gymnasium.ObservationWrapper):
    def observation(self, obs):
        return {key: value / 10 for key, value in obs.items()}

    def compute_reward(self, achieved, desired, info):
        return self.env.compute_reward(10 * achieved, 10 * desired, info)


def relabelled(env, **options):
    env.action_space.seed(0)
    memory = played(env, lambda obs: env.action_space.sample(), 20)
    rows = Hindsight(env).sample(memory, 500, **options)
    return rows["reward"], rows["next_obs"]["achieved_goal"], rows["obs"]["desired_goal"]


@pytest.mark.filterwarnings("error::ecmem.InputWarning")
def test_hindsight_pays_what_the_wrappers_would():
    inner = Tenth(Reach(ends=False))
    rewards, *goals = relabelled(wrappers.TransformReward(inner, lambda reward: 5 * reward + 1))
    np.testing.assert_array_equal(rewards, 5 * inner.compute_reward(*goals, {}) + 1)
    assert set(rewards) == {-4, 1}


def test_hindsight_never_mixes_two_scales_of_reward():
    env = Reach(ends=False)
    with pytest.warns(ecmem.InputWarning, match="compute_reward alone"):
        rewards, *goals = relabelled(wrappers.NormalizeReward(env))
    np.testing.assert_array_equal(rewards, env.compute_reward(*goals, {}))


def test_a_reward_that_reads_info_is_refused_by_name():
    class Costly(gymnasium.Wrapper):
        def compute_reward(self, achieved, desired, info):
            return info["effort"]

    with pytest.raises(ecmem.InputError, match=r"info\['effort'\]"):
        relabelled(Costly(Reach()))
