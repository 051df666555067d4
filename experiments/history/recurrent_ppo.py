"""sb3-contrib's RecurrentPPO on POPGym's tasks, at its defaults, in an environment of its own.

    pip install sb3-contrib==2.9.* popgym pandas
    python -m experiments.history.recurrent_ppo experiments/results/history/recurrent_ppo.csv

Each run adds a row to the file, and runs that are there already are passed over.
"""

import itertools
import re
import time

import gymnasium
import numpy as np
import torch
from sb3_contrib import RecurrentPPO

from experiments.history.jobs import add_rows, parser_for

TASKS = "PositionOnlyCartPoleHard", "RepeatPreviousEasy", "RepeatFirstEasy", "CountRecallEasy"
STEPS = 30_000  # as many as ecmem has
EPISODES = 50
FIRST_EVALUATION_SEED = 1_000_000  # as in ecmem


def make(task):
    """With one-hot observations, since PyTorch's LSTM refuses the width of a `MultiDiscrete`."""
    return gymnasium.wrappers.FlattenObservation(gymnasium.make(f"popgym:popgym-{task}-v0"))


def play(model, env, seed):
    """The return of one episode of the greedy policy."""
    obs, _ = env.reset(seed=seed)
    state = None
    total = 0.0
    ended = False
    while not ended:
        action, state = model.predict(obs, state, deterministic=True)
        obs, reward, terminated, truncated, _ = env.step(action[()])
        total += reward
        ended = terminated or truncated
    return total


def measure(job):
    began = time.process_time()
    model = RecurrentPPO("MlpLstmPolicy", make(job["task"]), seed=job["seed"], device="cpu")
    model.learn(job["steps"])
    seconds = time.process_time() - began
    env = make(job["task"])
    returns = [play(model, env, FIRST_EVALUATION_SEED + index) for index in range(EPISODES)]
    return {"return": round(np.mean(returns), 2), "CPU seconds": round(seconds)}


def main():
    options = parser_for(__doc__).parse_args()
    torch.set_num_threads(1)
    names = filter(re.compile(options.only).search, TASKS)
    jobs = [
        {"task": name, "steps": options.steps or STEPS, "seed": seed}
        for seed, name in itertools.product(options.seeds, names)
    ]
    add_rows(options.out, jobs, measure)


if __name__ == "__main__":
    main()
