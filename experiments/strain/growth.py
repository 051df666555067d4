"""How time and RAM grow from 1,000,000 to 10,000,000 steps of HalfCheetah's shapes, in float32.

    python experiments/strain/growth.py

Each size has a process of its own. A peak is over what the process held before that call.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces

import ecmem

RESULTS = Path(__file__).resolve().parents[1] / "results/strain_growth.csv"
SIZES = (1_000_000, 3_000_000, 10_000_000)


def megabytes(name: str) -> float:
    return int(Path("/proc/self/status").read_text().split(name)[1].split()[0]) * 1024 / 1e6


def measure(size: int, path: str) -> dict[str, float]:
    rng, figures = np.random.default_rng(0), {}
    episode = rng.random((1001, 17), "f"), rng.random((1000, 6), "f"), rng.random(1000), False
    memory = ecmem.EpisodicMemory(size, spaces.Box(-9, 9, (17,)), spaces.Box(-1, 1, (6,)))

    def once(name, call):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, began = megabytes("VmRSS:"), time.perf_counter()
        own = os.times().user
        call()
        if name == "load":  # the rest is the system's, mostly in handing out new pages
            figures[f"{name}: seconds in ecmem"] = os.times().user - own
        figures[f"{name}: seconds"] = time.perf_counter() - began
        figures[f"{name}: peak MB"] = megabytes("VmHWM:") - before

    def often(name, call, count):
        call(0)
        began = time.perf_counter()
        for index in range(1, count):
            call(index)
        figures[f"{name}: µs"] = (time.perf_counter() - began) / (count - 1) * 1e6

    def fill():
        memory.graph.prioritized()
        for _ in range(size // 1000):
            memory.add_episode(*episode)

    once("fill, with priorities", fill)
    often(
        "add one",
        lambda t: memory.add(episode[0][t], episode[1][t], 1, episode[0][t + 1], False, False),
        1000,
    )
    once("sweep", lambda: memory.sweep(lambda obs: obs[:, 0]))
    often("sample 256 by priority", lambda _: memory.sample(256, prioritized=True), 1000)
    once("save", lambda: memory.save(path))
    once("load", lambda: ecmem.load_memory(path))
    return figures


def main() -> None:
    if len(sys.argv) > 1:
        with tempfile.TemporaryDirectory() as scratch:
            measure(1000, f"{scratch}/small")  # loads the kernels
            print(json.dumps(measure(int(sys.argv[1]), f"{scratch}/memory")))
        return
    results = [
        json.loads(subprocess.check_output([sys.executable, __file__, str(n)])) for n in SIZES
    ]
    lines = ["figure," + ",".join(map(str, SIZES))]
    for name in results[0]:
        digits = 2 if "seconds" in name else 0
        lines.append(",".join([f'"{name}"', *(f"{result[name]:.{digits}f}" for result in results)]))
    RESULTS.write_text("\n".join(lines) + "\n")
    print(RESULTS.read_text())


if __name__ == "__main__":
    main()
