"""Parts change what they are said to, resume exactly, and are refused when misshapen."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from ecmem.agents.table import BUILT_IN, resolve
from ecmem.cli.main import main
from ecmem.networks.backend import tf
from tests.comparisons import assert_same_run
from tests.probes import STEER, TINY, Steer, ThreeWays, steering

QUICK = TINY | {"hidden": 8, "memory_size": 300, "eval_episodes": 1, "progress": False}


def small(inputs, outputs):
    layers = [keras.layers.Dense(8, "tanh"), keras.layers.Dense(outputs)]
    return keras.Sequential([keras.Input((inputs,)), *layers])


def falling(updates):
    return 1e-2 if updates < 30 else 0.0


def pulled(networks, batch):
    return tf.reduce_mean(batch["pull"] * tf.square(networks["policy"](batch["obs"])[:, 0] - 2))


def pull(agent, steps):
    return {"pull": np.full(len(steps["action"]), 100.0)}


class Wander:
    offset = 0.0

    def __call__(self, action, obs, step, rng):
        self.offset += rng.normal()
        return action + self.offset

    def state_dict(self):
        return {"offset": self.offset}

    def load_state_dict(self, state):
        self.offset = state["offset"]


class Centred:
    """Learns the mean reward, in a TensorFlow variable."""

    def __init__(self):
        self.variables = [tf.Variable(0.0)]

    def fit(self, memory):
        self.variables[0].assign_add(memory.sample(5)["reward"].mean() / 9)

    def __call__(self, memory, batch):
        return batch["reward"] - float(self.variables[0])


def named(name):
    return f"{__name__}:{name}"


@pytest.mark.slow
def test_a_run_made_of_every_part_resumes_exactly_and_opens_in_every_command():
    parts = {"critic_network": small, "policy_network": small, "learning_rate": falling}
    parts |= {"optimizer": "adamw", "max_grad_norm": 1, "extra_losses": {"policy": pulled}}
    parts |= {"exploration": Wander, "relabel": named("Centred"), "annotate": pull}

    def stop(run, row):
        if row["step"] == 130:
            shutil.copytree("run", "stopped")

    settings = QUICK | parts | {"checkpoint_every": 125, "eval_every": 130}
    whole = ecmem.train(STEER, "em-td3", 180, out="run", on_evaluation=stop, **settings)
    stored = json.loads(Path("run/config.json").read_text())
    assert (stored["critic_network"], stored["exploration"]) == (named("small"), named("Wander"))
    assert_same_run(ecmem.resume("stopped", progress=False), whole)
    assert whole.policy([1.0]) > 4  # pulled up, where the rewards ask for 2
    assert whole.memory.get(whole.memory.ids())["reward"].max() < 0
    assert main(["report", "run", "--out", "report.html", "--rows", "20"]) == 0


@pytest.mark.thorough
def test_a_run_whose_parts_have_no_name_opens_and_asks_for_them_to_go_on():
    parts = {
        "policy_network": lambda *sizes: small(*sizes),
        "target_rule": lambda r, c, v: 0 * r + 7,
    }
    parts["optimizer"] = lambda rate: keras.optimizers.SGD(rate, momentum=0.5)
    run = ecmem.train(STEER, "em-td3", 120, out="run", **QUICK | parts)
    opened = ecmem.load_run("run")
    opened.agent.sweep()
    assert opened.evaluate() == run.evaluate()
    assert np.nanmin(opened.memory.get(opened.memory.ids())["target"]) == 7
    with pytest.raises(ecmem.InputError, match="optimizer could not be saved"):
        ecmem.resume("run", 140)
    del parts["policy_network"]  # a Keras model's architecture is in the checkpoint
    assert ecmem.resume("run", 140, progress=False, **parts).agent.updates == 40


def stepped(name, steps=140, wrapping=lambda env: env, **settings):
    env = wrapping(Steer())
    settings = {k: v for k, v in (QUICK | settings).items() if k in resolve(name).settings}
    agent = ecmem.make_agent(name, env.observation_space, env.action_space, **settings)
    obs = env.reset(seed=0)[0].copy()
    for _ in range(steps):
        action = agent.act(obs)
        next_obs, reward, *ends, _ = env.step(action)
        agent.observe(obs, action, reward, next_obs, *ends)
        obs = (env.reset()[0] if any(ends) else next_obs).copy()
    return agent


def test_a_schedule_counts_the_agent_s_updates_and_gradients_are_clipped():
    agent = stepped("td3", 200, learning_rate=falling, optimizer="sgd", max_grad_norm=1e-3)
    before = agent.state_dict()["weights"]
    agent.update()
    after = agent.state_dict()["weights"]
    moves = [(after[key] - before[key]).ravel() for key in after if key.startswith("critics/")]
    assert 0.5 < np.linalg.norm(np.concatenate(moves)) / (30 * 1e-2 * 1e-3) <= 1.01


@pytest.mark.parametrize("name", ["dqn", "mfec"])
def test_exploration_turns_the_greedy_action_into_the_one_taken(name):
    seen = []
    agent = stepped(name, 9, ThreeWays, warmup_steps=0, exploration=lambda *x: seen.append(x) or 9)
    assert set(agent.memory.get(range(9))["action"]) == {9}
    assert [step for _, _, step, _ in seen] == list(range(9))
    assert all(action == agent.act(obs, deterministic=True) for action, obs, *_ in seen)


def test_n_step_targets_sum_relabelled_rewards():
    agent = stepped(
        "td3", 9, n_step=3, gamma=0.5, relabel=lambda _, batch: np.ones(len(batch["id"]))
    )
    rows = agent.replay.draw(agent.experience, 50)
    np.testing.assert_array_equal(rows["reward"], 2 - 2 * rows["discount"])


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.thorough] * (name not in ("ppo", "dqn", "bc")))
        for name in BUILT_IN
        if name not in ("mfec", "regrets", "rs-mpc", "noisy-td3", "sdqn", "em-sdqn")
    ],
)
@pytest.mark.slow
def test_every_agent_with_a_policy_takes_keras_parts(name):
    kind, batches = resolve(name), []
    settings = QUICK | {"pretrain_updates": 0, "warmup_steps": 0, "policy_steps": 1}
    settings = {key: value for key, value in settings.items() if key in kind.settings}
    settings |= {"policy_network": small, "optimizer": "rmsprop", "workers": 0, "eval_episodes": 0}
    which = "critic" if name == "me-trpo" else "policy"
    settings["extra_losses"] = {which: lambda _, batch: batches.append(batch) or 0.0}
    if "dqn" in name or name in ("dqfd", "nec"):
        settings["wrappers"] = [ThreeWays]
    if kind.needs_data:
        settings["data"] = [steering(2, discrete=name == "dqfd")]
    runs = [ecmem.train(STEER, name, steps, progress=False, **settings) for steps in (0, 20)]
    assert not np.array_equal(*(run.agent.algorithm.policy.packed() for run in runs))
    assert tf.is_symbolic_tensor(batches[-1]["obs"])
    assert {"obs", "action", "reward", "next_obs", "target"} <= batches[-1].keys()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("td3", {"critic_network": lambda: None}, r"function of \(inputs, outputs\)"),
        ("td3", {"critic_network": lambda i, o: tf.identity}, "lacks variables"),
        ("td3", {"policy_network": lambda i, o: small(i, 5)}, r"gives shape \(2, 5\)"),
        ("td3", {"policy_network": lambda i, o: small(7, o)}, "cannot take 1 inputs"),
        ("td3", {"optimizer": lambda rate: object()}, "lacks build and apply_gradients"),
        ("sdqn", {"policy_network": small}, "layers are ecmem's own"),
        ("td3", {"optimizer": "adamm"}, "did you mean 'adam"),
        ("td3", {"learning_rate": lambda updates: -1}, "schedule gave -1"),
        ("td3", {"learning_rate": "fast"}, "finite number"),
        ("td3", {"exploration": lambda action: action}, "action, obs, step, rng"),
        ("td3", {"relabel": "nowhere:f"}, "make the module nowhere importable"),
        ("td3", {"extra_losses": {"actor": pulled}}, "no place for 'actor'"),
        ("td3", {"extra_losses": {"policy": pulled}}, "needs 'pull'"),
        ("td3", {"extra_losses": {"critic": lambda _, batch: batch["reward"]}}, "a scalar"),
        ("em-td3", {"target_rule": lambda rewards: rewards}, "rewards, discounts, values"),
        ("ppo", {"exploration": "greedy"}, "has no exploration"),
        ("rs-mpc", {"critic_network": small}, "has no critic_network"),
        ("noisy-td3", {"policy_network": small}, "noisy layers"),
        (ecmem.Algorithm, {}, "lacks act and build and losses"),
    ],
)
def test_a_part_of_the_wrong_shape_is_refused_before_anything_is_written(name, settings, message):
    with pytest.raises(ecmem.InputError, match=message):
        ecmem.train(STEER, name, out="run", hidden=4, memory_size=1000, **settings)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "name", ["em-dqn", pytest.param("ppo", marks=pytest.mark.thorough), "mfec"]
)
@pytest.mark.parametrize(
    "space",
    [spaces.MultiDiscrete([3, 2], start=[-1, 0]), spaces.MultiBinary(2)],
    ids=["MultiDiscrete", "MultiBinary"],
)
@pytest.mark.slow
def test_several_choices_at_once_are_learnt_from_tuple_observations(name, space):
    situations = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))])
    own = {"train_every": 50, "hidden": 16, "warmup_steps": 0, "learning_rate": 0.01}
    agent = ecmem.make_agent(
        name, situations, space, memory_size=600, **{"epsilon": 0.5} if name == "mfec" else own
    )
    for step in range(600):
        obs = step % 2, np.float32([0.5])
        action = agent.act(obs)
        assert space.contains(action)
        agent.observe(obs, action, np.sum(action == [obs[0], 1 - obs[0]]), obs, True, False)
        agent.update()
    assert [agent.act((x, [0.5]), deterministic=True).tolist() for x in (0, 1)] == [[0, 1], [1, 0]]
