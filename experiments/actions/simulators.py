"""The default agent on simulators that others wrote, beside its plain twin, peers and a heuristic.

    pip install -r experiments/actions/simulators.txt
    python -m experiments.actions.simulators experiments/results/actions/simulators.csv

Runs that are in the file already are passed over. `ppo` and `sac` are Stable-Baselines3's, and need
no ecmem, so they can be run from an environment of their own by `--learners ppo sac`.

The tasks were chosen before any run, from the packages' sources. They are both of gym-invmgmt's,
and of or-gymnasium's the first two families with `Box` actions and the first two with `Discrete`
ones, in the order that it registers them, each in its first version. The knapsacks are passed over,
since they draw their items from no seed, so that no two runs would meet the same task.
"""

import argparse
import re
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from experiments.actions import heuristics
from experiments.actions.rows import add_rows
from experiments.actions.tasks import mean_return

HEURISTICS = {
    "gym_invmgmt:GymInvMgmt/MultiEchelon-v0": heuristics.network_base_stock,
    "gym_invmgmt:GymInvMgmt/Serial-v0": heuristics.network_base_stock,
    "or_gymnasium:Newsvendor-v0": heuristics.critical_fractile,
    "or_gymnasium:InvManagement-v0": heuristics.serial_base_stock,
    "or_gymnasium:BinPacking-v0": heuristics.best_fit,
    "or_gymnasium:VMPacking-v0": heuristics.first_fit,
}
COVERS = np.linspace(0.5, 1.5, 11)  # that a heuristic's level is tuned among
TUNING_EPISODES = 10


def by_ecmem(task, steps, seed, plain=False):
    import ecmem
    from ecmem.agents.table import default_agent

    agent = "auto"
    if plain:
        agent = default_agent(gymnasium.make(task).action_space).removeprefix("em-")
    run = ecmem.train(task, agent, steps, seed=seed, threads=1, eval_episodes=0, progress=False)
    return run.predict


def by_peer(name, task, steps, seed):
    """At its defaults, with observations and rewards normalised as its manual advises."""
    import stable_baselines3
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    torch.set_num_threads(1)
    env = gymnasium.make(task)
    space = env.action_space
    is_whole = isinstance(space, spaces.Box) and space.dtype.kind != "f"

    def rounded(action):
        return np.rint(action).astype(space.dtype) if is_whole else action

    if is_whole:  # or else its buffers would cut its own actions to whole numbers
        floats = spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
        env = gymnasium.wrappers.TransformAction(env, rounded, floats)
    normalised = VecNormalize(DummyVecEnv([lambda: env]))
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    model = getattr(stable_baselines3, name)(policy, normalised, seed=seed, device="cpu")
    model.learn(steps)

    def choose(obs, state):
        return rounded(model.predict(normalised.normalize_obs(obs), deterministic=True)[0]), None

    return choose


def by_heuristic(task, env, seed):
    def following(cover):
        return lambda obs, state: (HEURISTICS[task](env.unwrapped, cover), None)

    def score(cover):
        return mean_return(env, following(cover), TUNING_EPISODES, seed * TUNING_EPISODES)

    has_a_level = isinstance(env.action_space, spaces.Box)
    return following(max(COVERS, key=score) if has_a_level else None)


LEARNERS = {
    "default": by_ecmem,
    "plain": partial(by_ecmem, plain=True),
    "ppo": partial(by_peer, "PPO"),
    "sac": partial(by_peer, "SAC"),
}


def measure(task, learner, steps, seed, episodes):
    env = gymnasium.make(task)
    began = time.process_time()
    if learner == "heuristic":
        choose = by_heuristic(task, env, seed)
    else:
        choose = LEARNERS[learner](task, steps, seed)
    seconds = time.process_time() - began
    return {"return": round(mean_return(env, choose, episodes), 1), "CPU seconds": round(seconds)}


def main():
    everyone = [*LEARNERS, "heuristic"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the CSV file to add rows to")
    parser.add_argument("--only", default="", help="a pattern for the tasks' names")
    parser.add_argument("--learners", nargs="+", default=everyone, choices=everyone)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--episodes", type=int, default=100, help="that a policy is judged on")
    options = parser.parse_args()
    tasks = list(filter(re.compile(options.only).search, HEURISTICS))
    continuous = [x for x in tasks if isinstance(gymnasium.make(x).action_space, spaces.Box)]
    sizes = {"steps": options.steps, "episodes": options.episodes}
    jobs = [
        {"task": task, "learner": learner, "seed": seed, **sizes}
        for seed in options.seeds
        for task in tasks
        for learner in options.learners
        if learner != "sac" or task in continuous
    ]
    add_rows(options.out, jobs, measure)


if __name__ == "__main__":
    main()
