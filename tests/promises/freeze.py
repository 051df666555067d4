"""Stores a tiny run of every agent, and a pickle of every buffer, as a release writes them.

    PYTHONPATH=RELEASE:. python -P tests/promises/freeze.py tests/promises/stored/COMMIT

Beside each lies what that release did with it, which every later one must do too.
"""

import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import ecmem
from ecmem import replay
from tests.promises import tasks

STOPPED = 90
RESUMED = 150
DISCRETE = ("dqn", "em-dqn", "apex-dqn", "dqfd", "mfec", "nec", "sdqn", "em-sdqn")
OFFLINE = ("regrets", "vem", "bc", "vae-bc", "bcq", "bear", "brac")
WITH_DATA = (*OFFLINE, "gail", "airl", "sqil", "dqfd", "ddpgfd")
TINY = {"hidden": (6,), "batch_size": 8, "warmup_steps": 30, "train_every": 20, "memory_size": 200}
TINY |= {"model_hidden": (6,), "discriminator_hidden": (6,), "pretrain_updates": 20}
TINY |= {"rollouts": 8, "policy_steps": 2, "lookahead": 3, "epsilon_steps": 40}


class OwnMemory(ecmem.EpisodicMemory):
    """A subclass is pickled by its attributes, which name the modules of its parts."""


def flat(arrays):
    """Gives each part of a `Dict` action a key of its own."""
    found = {}
    for name, value in arrays.items():
        if isinstance(value, dict):
            found |= {f"{name}/{part}": values for part, values in value.items()}
        else:
            found[name] = value
    return found


def outcome(run):
    """What a run has done and learnt."""
    steps = run.memory.get(run.memory.ids())
    weights = run.agent.state_dict().get("weights", {})
    return flat({"action": steps["action"], "reward": steps["reward"]}) | weights


def as_opened(run):
    """What a run holds, and how it acts and values there."""
    steps = run.memory.get(run.memory.ids())
    values = run.agent.values(steps)
    valued = {} if values is None else {"value": values}
    # Where a log's policy draws, only a call that is not greedy draws from the stored generator.
    how = {"deterministic": run.config["agent"] != "regrets"}
    _, state = run.predict(steps["obs"][:20], **how)
    remembering, _ = run.predict(steps["obs"][1:21], state, **how)
    acted = {"greedy": run.policy(steps["obs"][:20], **how), "remembering": remembering}
    return flat(steps | valued | acted)


def next_draw(buffer):
    if isinstance(buffer, replay.SumSegmentTree | replay.MinSegmentTree):
        return {"leaves": buffer[np.arange(len(buffer))]}
    return buffer.sample(5)


def freeze(folder, env, name, steps=STOPPED, **own):
    known = [] if name == "auto" else [row["name"] for row in ecmem.list_agents(name)]
    settings = {key: value for key, value in TINY.items() if key in known}
    settings |= {"env_kwargs": {"max_episode_steps": 12}, "reward_delay": 3, "workers": 0}
    if env is None:
        settings = {"workers": 0}  # a log has no episodes to shorten, and sizes the memory
    elif name in WITH_DATA:
        settings["data"] = [filled(ecmem.EpisodicMemory(40, *spaces_of(env)), env)]
    if "offline_steps" in known:
        del settings["warmup_steps"]
    ecmem.train(env, name, steps, out=folder, eval_episodes=0, progress=False, **settings | own)
    shutil.rmtree(folder / "tensorboard")
    for diary in ("provenance.json", "log.txt", ".lock"):
        (folder / diary).unlink(missing_ok=True)
    np.savez(folder / "opened.npz", **as_opened(ecmem.load_run(folder)))
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "run"))
        parts = {name: part for name, part in own.items() if callable(part)}
        resumed = ecmem.resume(copy, steps + RESUMED - STOPPED, progress=False, **parts)
        np.savez(folder / "expected.npz", **outcome(resumed))


def freeze_features(folder):
    def network(inputs, outputs):
        import keras

        layers = keras.layers.Dense(5, "relu"), keras.layers.Dense(outputs)
        return keras.Sequential([keras.Input((inputs,)), *layers])

    longer = {"memory_size": 2000, "warmup_steps": 1060}
    freeze(folder / "credit", "Pendulum-v1", "em-td3", 1100, **longer)
    assert last_row(folder / "credit")["credit_in_use"]
    freeze(folder / "novelty", "CartPole-v1", "em-dqn", novelty=1.0)
    freeze(folder / "keras", "Pendulum-v1", "td3", critic_network=network, optimizer="adamw")
    freeze(folder / "categorical", "CartPole-v1", "dqn", categorical=True)
    freeze(folder / "wrapped", "Pendulum-v1", "td3", wrappers=["NormalizeObservation"])


def freeze_own_tasks(folder):
    """Runs with each kind of credit in use, masks, pending payments and a search."""
    as_it_is = {"env_kwargs": {}, "reward_delay": 0}
    longer = as_it_is | {"memory_size": 4000, "warmup_steps": 2960}
    kinds = {"with costs": "prompt", "at a lag": "lag", "among luck": "averaged", "by luck": None}
    for pays, part in kinds.items():
        run = folder / f"credit-{pays.replace(' ', '-')}"
        settings = longer | {"env_kwargs": {"pays": pays}}
        freeze(run, "tests.promises.tasks:Payer", "em-dqn", 3000, **settings)
        finding = ecmem.load_memory(run).graph.credit.finding
        assert np.any(getattr(finding.model, part) is not None) if part else finding.noisy, pays
        assert part != "averaged" or finding.model.averaged
    freeze(folder / "pending", "tests.promises.tasks:Debtor", "em-dqn", 3000, **longer)
    assert len(ecmem.load_memory(folder / "pending").pending())
    for name in ("em-dqn", "ppo"):
        freeze(folder / f"masks-{name}", "tests.promises.tasks:Locks", name, **as_it_is)
    freeze(folder / "search", "MountainCarContinuous-v0", "em-td3", reward_delay="episode")
    for rival in ("even", "curves", "interactions"):
        settings = longer | {"env_kwargs": {"pays": "with costs"}, "redistribute": rival}
        freeze(folder / f"credit-{rival}", "tests.promises.tasks:Payer", "em-dqn", 3000, **settings)
        assert last_row(folder / f"credit-{rival}")["credit_in_use"], rival


def freeze_adaptations(folder):
    """Runs that have found a history, a deadline and a limit for an amount."""
    longer = {"env_kwargs": {}, "reward_delay": 0, "memory_size": 3000, "warmup_steps": 2060}
    found = {
        "Cue": ("em-dqn", ["history"]),
        "Shop": ("em-td3", ["deadline", "amount_limit"]),
        "ShopWithSuppliers": ("em-sdqn", ["deadline", "amount_limit"]),
    }
    for task, (agent, columns) in found.items():
        freeze(folder / task, f"tests.promises.tasks:{task}", agent, 2100, **longer)
        assert all(last_row(folder / task)[column] for column in columns), task


def freeze_logs(folder):
    columns = {"obs": ["age", "ward"], "action": "drug", "outcome": "cured", "episode": "patient"}
    visits = {"data": tasks.visits(), "columns": columns}
    freeze(folder / "log", None, "auto", 100, hidden=(6,), batch_size=8, **visits)
    freeze(folder / "log-costs", None, "regrets", 1, action_costs={"aspirin": 0.01}, **visits)

    columns = {"obs": ["weight"], "action": ["dose"], "reward": "relief"}
    freeze(folder / "log-amounts", None, "regrets", 1, data=tasks.doses(), columns=columns)

    columns = {"obs": ["age"], "action": "message", "reward": "sales", "episode": "customer"}
    messages = {"data": tasks.messages(), "columns": columns, "ends": "terminated"}
    freeze(folder / "log-history", None, "regrets", 1, **messages)
    assert ecmem.load_run(folder / "log-history").explain().history


def last_row(folder):
    return ecmem.load_run(folder).progress[-1]


def spaces_of(env):
    made = gymnasium.make(env)
    return made.observation_space, made.action_space


def filled(buffer, env="Pendulum-v1"):
    made = gymnasium.make(env, max_episode_steps=6)
    made.action_space.seed(0)
    obs = made.reset(seed=0)[0]
    for _ in range(40):
        action = made.action_space.sample()
        next_obs, reward, terminated, truncated, _ = made.step(action)
        if isinstance(buffer, replay.ReplayBuffer):
            buffer.add(obs=obs, rew=reward, next_obs=next_obs, done=terminated)
        else:
            buffer.add(obs, action, reward, next_obs, terminated, truncated)
        obs = made.reset()[0] if terminated or truncated else next_obs
    return buffer


def buffers(credited):
    """Those for several processes are left out: their pickles only name live shared memory."""
    both = spaces_of("Pendulum-v1")
    fields = {"obs": {"shape": 3}, "next_obs": {"shape": 3}, "rew": {}, "done": {}}
    n_step = {"size": 3, "rew": "rew", "next": "next_obs"}

    def memory():
        return filled(ecmem.EpisodicMemory(32, *both, seed=0))

    own = OwnMemory(1100, *both, seed=0)
    steps = credited.get(credited.ids())
    for row in range(len(credited)):
        names = "obs", "action", "reward", "next_obs", "terminated", "truncated"
        own.add(*(steps[name][row] for name in names))
    own.redistribute()
    own.update_priorities([1, 2], [5.0, 9.0])
    own.nearest(steps["obs"][0])
    found = {
        "EpisodicMemory": memory(),
        "EpisodicMemory-credit": credited,
        "OwnMemory": own,
        "ReplayBuffer": filled(replay.ReplayBuffer(32, fields, Nstep=n_step, seed=0)),
        "PrioritizedReplayBuffer": filled(replay.PrioritizedReplayBuffer(32, fields, seed=0)),
        "EpisodeBuffer": filled(replay.EpisodeBuffer(32, *both, stack=2, seed=0)),
        "RolloutBuffer": filled(replay.RolloutBuffer(64, *both, seed=0)),
        "DemonstrationBuffer": replay.DemonstrationBuffer(memory(), memory()),
        "Normalized": replay.Normalized(memory(), reward="running"),
        "SumSegmentTree": replay.SumSegmentTree(5),
        "MinSegmentTree": replay.MinSegmentTree(5),
    }
    found["PrioritizedReplayBuffer"].update_priorities([1, 2], [5.0, 9.0])
    found["RolloutBuffer"].update_priorities([1, 2], [5.0, 9.0])
    found["Normalized"].sample(1)
    found["SumSegmentTree"][np.arange(5)] = found["MinSegmentTree"][np.arange(5)] = np.arange(5.0)
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        freeze_logs(Path(scratch))
        freeze_adaptations(Path(scratch))
        freeze_own_tasks(Path(scratch))
        freeze_features(Path(scratch))
        for name, buffer in buffers(ecmem.load_memory(Path(scratch, "credit"))).items():
            Path(scratch, f"{name}.pkl").write_bytes(pickle.dumps(buffer))
            np.savez(Path(scratch, f"{name}.npz"), **next_draw(buffer))
        for name in (row["name"] for row in ecmem.list_agents()):
            freeze(Path(scratch, name), "CartPole-v1" if name in DISCRETE else "Pendulum-v1", name)
        shutil.make_archive(sys.argv[1], "zip", scratch)
