"""The critics' updates run beside the policy's and the acting, and no number shows it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import ecmem
from ecmem.core.errors import DivergenceError
from ecmem.learning import lanes
from ecmem.networks import xla
from ecmem.networks.backend import tf
from tests.comparisons import assert_same_run, snapshot
from tests.probes import STEER, TINY, ThreeWays

QUIET = TINY | {"eval_episodes": 0, "progress": False}


def trained(monkeypatch, cores, **settings):
    """All that a run ends with, and how many of its calls ran beside the main thread."""
    beside = []
    call = xla.Fused.__call__

    def slowed(*given):
        if threading.current_thread() is not threading.main_thread():
            beside.append(time.sleep(0.01))  # so that whatever does not wait reads old weights
        return call(*given)

    with monkeypatch.context() as patch:
        patch.setattr(xla.Fused, "__call__", slowed)
        for module in (lanes, xla):
            patch.setattr(module, "cpu_threads", lambda: cores)
        run = ecmem.train(STEER, **{"agent": "em-td3", "steps": 300} | QUIET | settings)
        losses = [row.get("critic_loss") for row in run.progress]
        return (run.agent.state_dict(), snapshot(run.memory), losses), len(beside)


@pytest.mark.parametrize(
    "settings",
    [
        {"train_every": 50, "batch_size": 128, "reward_delay": 2},  # its targets are split too
        {"train_every": 5, "prioritized": True},
        {"train_every": 1, "steps": 140, "learning_rate": lambda updates: 0.01 / (1 + updates)},
        {"policy_lag": True},
        {"policy_lag": True, "agent": "em-dqn", "wrappers": [ThreeWays]},
        {"policy_lag": True, "agent": "em-sdqn"},
        {"history": 2},
    ],
    ids=["large rounds", "priorities", "every step", "lagged lanes", "DQN", "SDQN", "history"],
)
def test_a_run_is_the_same_on_any_number_of_cores(monkeypatch, settings):
    (alone, none), (shared, some) = (trained(monkeypatch, n, **settings) for n in (1, 3))
    assert none == 0 < some
    np.testing.assert_equal(shared, alone)


@pytest.mark.parametrize(
    "settings",
    [{}, {"agent": "em-dqn", "wrappers": [ThreeWays]}, {"history": 2}],
    ids=["em-td3", "em-dqn", "history"],
)
def test_steps_are_taken_while_a_round_runs(monkeypatch, settings):
    """The round that begins at step 180 is held back until step 190 has been taken."""
    steps = []
    has_stepped_on = threading.Event()
    was_released = []

    def on_step(run, step):
        steps.append(step)
        if step == 190:
            has_stepped_on.set()

    def held(run_round, *given):
        was_released.append(has_stepped_on.wait(timeout=20))
        return run_round(*given)

    class Holding(ThreadPoolExecutor):
        """It chooses as a round is handed over, since an earlier one's thread may start late."""

        def submit(self, *job):
            return super().submit(held, *job) if steps[-1] >= 179 else super().submit(*job)

    monkeypatch.setattr(lanes, "ThreadPoolExecutor", Holding)
    monkeypatch.setattr(lanes, "cpu_threads", lambda: 2)
    watcher = SimpleNamespace(on_step=on_step)
    ecmem.train(STEER, **{"agent": "em-td3", "steps": 195} | QUIET | settings, callbacks=watcher)
    assert was_released
    assert all(was_released)


def test_the_policy_climbs_the_critics_as_they_stood_before_the_round():
    def policy_after_a_round(apart, pull):
        def loss(networks, batch):
            inputs = tf.concat([batch["obs"], batch["action"]], axis=1)
            return pull * tf.reduce_mean(networks["critic"](inputs) * batch["action"])

        settings = QUIET | {"policy_apart": apart, "extra_losses": {"critic": loss}}
        agent = ecmem.train(STEER, "td3", 120, **settings).agent
        assert agent.updates == 20
        return agent.algorithm.policy.packed().numpy()

    np.testing.assert_array_equal(policy_after_a_round(True, 9.0), policy_after_a_round(True, -9.0))
    assert not np.allclose(policy_after_a_round(False, 9.0), policy_after_a_round(False, -9.0))


def test_lanes_that_share_a_variable_take_turns(monkeypatch):
    def loss(networks, batch):
        return tf.reduce_mean(networks["policy"](batch["obs"])) * sum(
            tf.reduce_mean(each) for each in networks["critic"].trainable
        )

    settings = {"extra_losses": {"critic": loss}}
    (alone, _), (shared, beside) = (trained(monkeypatch, n, **settings) for n in (1, 2))
    assert not beside
    np.testing.assert_equal(shared, alone)


def keras_critic(inputs, outputs, dropout=False):
    layers = tf.keras.layers
    hidden = [layers.Dense(8), layers.BatchNormalization(), layers.ReLU()]
    if dropout:
        hidden.append(layers.Dropout(0.1))
    return tf.keras.Sequential([tf.keras.Input((inputs,)), *hidden, layers.Dense(outputs)])


def critic_with_dropout(inputs, outputs):
    return keras_critic(inputs, outputs, dropout=True)


def critic_s_value(networks, batch):
    action = tf.tanh(networks["policy"](batch["obs"]))
    return tf.reduce_mean(networks["critic"](tf.concat([batch["obs"], action], axis=1))) / 4


@pytest.mark.parametrize(
    ("settings", "at_once"),
    [
        ({"extra_losses": {"policy": critic_s_value}}, True),
        ({"learning_rate": lambda updates: 0.01 / (1 + updates)}, True),
        pytest.param({"critic_network": keras_critic}, True, marks=pytest.mark.slow),
        pytest.param({"critic_network": critic_with_dropout}, False, marks=pytest.mark.slow),
    ],
    ids=["an extra loss of the copies", "a schedule", "a Keras critic", "one with counters"],
)
def test_critics_start_at_once_only_if_the_policy_reads_copies(monkeypatch, settings, at_once):
    started = []
    real_call = xla.Fused.__call__
    real_start = lanes.Lanes._start_critics

    def call(fused, batches, updates_before):
        if len(batches["obs"]) == 10:  # the policy has every second batch
            started.append("policy")
        return real_call(fused, batches, updates_before)

    def start_critics(*given):
        started.append("critics")
        real_start(*given)

    alone, _ = trained(monkeypatch, 1, **settings)
    monkeypatch.setattr(xla.Fused, "__call__", call)
    monkeypatch.setattr(lanes.Lanes, "_start_critics", start_critics)
    shared, beside = trained(monkeypatch, 2, **settings)
    assert beside
    assert started[-2:] == (["critics", "policy"] if at_once else ["policy", "critics"])
    np.testing.assert_equal(shared, alone)


@pytest.mark.parametrize("lag", [False, True])
def test_critics_that_diverge_in_the_last_round_are_not_passed_over(monkeypatch, lag):
    rounds = []
    call = xla.Fused.__call__

    def diverging(fused, batches, before):
        if len(batches["obs"]) == 20:  # the policy has every second batch
            rounds.append(batches)
            batches = batches | {"target": batches["target"] * (np.nan if len(rounds) == 10 else 1)}
        return call(fused, batches, before)

    monkeypatch.setattr(xla.Fused, "__call__", diverging)
    monkeypatch.setattr(lanes, "cpu_threads", lambda: 2)
    with pytest.raises(DivergenceError, match="a loss"):
        ecmem.train(STEER, "em-td3", 300, policy_lag=lag, **QUIET)


LAGGED_DQN = QUIET | {"wrappers": [ThreeWays], "policy_lag": True, "epsilon_steps": 50}


def acting_weights(agent):
    return [policy.network.weights.packed for policy in (agent.policy.current, agent.policy.greedy)]


@pytest.mark.parametrize(
    ("settings", "lag"), [({}, 1), ({"policy_average": 0}, 1), ({"prioritized": True}, 0)]
)
def test_only_the_exploring_lags_and_by_one_round(monkeypatch, settings, lag):
    call = xla.Fused.__call__
    monkeypatch.setattr(xla.Fused, "__call__", lambda *given: time.sleep(0.02) or call(*given))
    monkeypatch.setattr(lanes, "cpu_threads", lambda: 2)
    learnt = []
    exploring = []

    class Note:
        def on_update(self, run, row):
            current, greedy = acting_weights(run.agent)
            exploring.append(current)
            learnt.append(run.agent.algorithm.policy.packed().numpy())
            np.testing.assert_equal(greedy, run.agent.greedy_network.packed().numpy())

    ecmem.train(STEER, "em-dqn", 200, callbacks=Note, **LAGGED_DQN | settings)
    assert len(learnt) == 5
    assert not np.array_equal(learnt[-1], learnt[-2])
    np.testing.assert_equal(exploring[lag:], learnt[: len(learnt) - lag])


def test_a_lagged_run_resumes_and_opens_as_it_was():
    whole = ecmem.train(STEER, "em-dqn", 300, **LAGGED_DQN)
    part = ecmem.train(STEER, "em-dqn", 210, out="run", **LAGGED_DQN)
    wanted = acting_weights(part.agent)

    opened = ecmem.load_run("run", trust=True)
    np.testing.assert_equal(acting_weights(opened.acting_agent), wanted)
    with opened.snapshots.restored(opened.agent, 0):
        pass
    np.testing.assert_equal(acting_weights(opened.agent), wanted)
    assert_same_run(ecmem.resume("run", 300, progress=False, trust=True), whole)


def test_a_warm_start_from_a_lagged_run_acts_by_its_own_weights():
    ecmem.train(STEER, "em-dqn", 200, out="run", **LAGGED_DQN)
    settings = LAGGED_DQN | {"policy_average": 0, "init": "run"}
    agent = ecmem.train(STEER, "em-dqn", 1, **settings).agent
    np.testing.assert_equal(acting_weights(agent)[0], agent.greedy_network.packed().numpy())
