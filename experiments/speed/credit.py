"""What credit costs over 100,000 random steps, beside the updates that `em-td3` makes on them."""

import time
from pathlib import Path

import numpy as np
from gymnasium import spaces

import ecmem
from ecmem.tables.spreadsheets import write_sheet

RESULTS = Path(__file__).resolve().parents[1] / "results" / "speed_credit.csv"
STEPS = 100_000
CHUNK = 1000

# Inputs, the steps of an episode, those between payments, and those that are stored beforehand.
CASES = [(17, 1000, 20, 0), (17, 1000, 20, 900_000), (400, 1000, 20, 0), (17, 10_000, 10_000, 0)]


def add_episode(memory, length: int, delay: int, rng, after_each_chunk=lambda: 0) -> float:
    obs = rng.standard_normal((length + 1, *memory.observation_space.shape), np.float32)
    actions = rng.uniform(-1, 1, (length, 6))
    paid = np.zeros(length)
    paid[delay - 1 :: delay] = (obs[1:, 0] + actions[:, 0]).reshape(-1, delay).sum(axis=1)
    spent = 0.0
    for rows in np.arange(length).reshape(-1, CHUNK):
        steps = {"obs": obs[rows], "action": actions[rows], "reward": paid[rows]}
        steps |= {
            "next_obs": obs[rows + 1],
            "terminated": rows < 0,
            "truncated": rows == length - 1,
        }
        memory.graph.add_runs(steps, [0] * CHUNK)
        spent += seconds(after_each_chunk)
    return spent


def seconds(call) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def seconds_of_updates(both: tuple, rng) -> float:
    """For all of the steps, by ten rounds."""
    agent = ecmem.make_agent("em-td3", *both, redistribute=False, warmup_steps=0)
    add_episode(agent.memory, 2000, 20, rng)
    agent.steps = 200
    agent.update()
    agent.steps += 1000
    return seconds(agent.update) * STEPS / 1000


def main() -> None:
    rows = []
    rng = np.random.default_rng(0)
    for inputs, length, delay, stored in CASES:
        both = spaces.Box(-9, 9, (inputs,)), spaces.Box(-1, 1, (6,))
        memory = ecmem.EpisodicMemory(stored + STEPS, *both)
        while len(memory) < stored:
            add_episode(memory, length, delay, rng)
        memory.update_credit()
        credit = sum(
            add_episode(memory, length, delay, rng, memory.update_credit)
            for _ in range(STEPS // length)
        )
        updates = seconds_of_updates(both, rng)
        rows.append(
            {"inputs": inputs, "steps an episode": length, "steps stored": len(memory)}
            | {"seconds of credit": round(credit, 1), "of updates": round(updates)}
            | {"credit's share": f"{credit / (credit + updates):.0%}"}
        )
        print(rows[-1], memory.update_credit())
    write_sheet(RESULTS, rows)


if __name__ == "__main__":
    main()
