"""Microseconds a call of ecmem.replay and of cpprb, on 1,000,000 rows of HalfCheetah's shapes.

    python experiments/speed/replay.py

The two take turns, and each figure is the median of 15 timed bursts.
"""

import itertools
import time
from pathlib import Path
from statistics import median

import cpprb
import numpy as np

from ecmem import replay

RESULTS = Path(__file__).resolve().parents[1] / "results/speed_replay.csv"
ROWS = 1_000_000
BATCH = 256
ENV = {"obs": {"shape": 17}, "act": {"shape": 6}, "rew": {}, "next_obs": {"shape": 17}, "done": {}}
KINDS = {
    "uniform": ("ReplayBuffer", {}),
    "prioritized": ("PrioritizedReplayBuffer", {}),
    "next_of": ("ReplayBuffer", {"next_of": "obs"}),
    "Nstep": ("ReplayBuffer", {"Nstep": {"size": 3, "rew": "rew", "next": "next_obs"}}),
    "MP prioritized": ("MPPrioritizedReplayBuffer", {}),
}


def calls_of(module, kind, options):
    rng = np.random.default_rng(0)
    env = {
        name: entry for name, entry in ENV.items() if name != "next_obs" or "next_of" not in options
    }
    buffer = getattr(module, kind)(ROWS, env, **options)
    path = rng.normal(size=(10 * BATCH, 17))
    rows = {"obs": path, "act": path[:, :6].copy(), "rew": path[:, 0].copy()}
    rows |= {"next_obs": np.roll(path, -1, axis=0), "done": np.zeros(len(path))}
    prioritized = "Prioritized" in kind
    for _ in range(ROWS // len(path) + 1):
        buffer.add(**rows, **{"priorities": rng.random(len(path))} if prioritized else {})
    ones = [{k: v[i] for k, v in rows.items()} | {"done": False} for i in range(len(path))]
    batches = [{k: v[i : i + BATCH] for k, v in rows.items()} for i in range(0, len(path), BATCH)]
    ones = itertools.cycle(ones)
    batches = itertools.cycle(batches)
    calls = {
        "add one": lambda: buffer.add(**next(ones)),
        "add 256": lambda: buffer.add(**next(batches)),
        "sample 256": lambda: buffer.sample(BATCH),
    }
    if prioritized:
        fresh = (
            rng.integers(ROWS, size=(3000, BATCH), dtype=np.uint64),
            rng.random((2999, BATCH), "f"),
        )
        indexes, priorities = (itertools.cycle(list(x)) for x in (np.sort(fresh[0]), fresh[1]))
        calls["update 256"] = lambda: buffer.update_priorities(next(indexes), next(priorities))
        calls["sample and update"] = lambda: buffer.update_priorities(
            buffer.sample(BATCH)["indexes"], next(priorities)
        )
    return calls


def microseconds(call, count=160):
    began = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - began) / count * 1e6


def main() -> None:
    lines = ["buffer,call,cpprb µs,ecmem µs,times as fast"]
    for name, (kind, options) in KINDS.items():
        both = [calls_of(module, kind, options) for module in (cpprb, replay)]
        for call in both[0]:
            bursts = [[microseconds(calls[call]) for calls in both] for _ in range(16)][1:]
            theirs, ours = map(median, zip(*bursts, strict=True))
            lines.append(f"{name},{call},{theirs:.1f},{ours:.1f},{theirs / ours:.1f}")
            print(lines[-1])
    RESULTS.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
