"""The seconds that each use of a trained run takes, by the commands and in Python.

    python experiments/speed/uses.py

Each use has a process of its own, and finds no map in the cache. A command's time is that of its
whole process. In Python the clock starts once the run is open. Run it on an idle machine.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ecmem
from ecmem.core.files import cache_folder
from ecmem.tables.spreadsheets import write_sheet

RESULTS = Path(__file__).resolve().parents[1] / "results" / "speed_uses.csv"
RUNS = {"InvertedDoublePendulum-v5": 4000, "Ant-v5": 100_000}
LEARNING_STEPS = 1500  # the steps before them are random, which is quicker and as much to hold
ROWS = 100_000
CALLS = 10_000

COMMANDS = {
    "embed to .png": ["embed", "--out", "map.png"],
    "report": ["report", "--out", "report.html"],
    "export to .onnx": ["export", "--out", "policy.onnx"],
    "export to .npz": ["export", "--out", "policy.npz"],
}


def uses_of(run: ecmem.Run) -> dict[str, Callable[[], object]]:
    """By name, each use in Python."""
    obs = run.memory.sample(ROWS)["obs"]
    return {
        "embed to .png": lambda: ecmem.embed(run, progress=False).save("map.png"),
        "report": lambda: ecmem.report(run, "report.html"),
        "export to .onnx": lambda: run.export("policy.onnx"),
        "export to .npz": lambda: run.export("policy.npz"),
        f"predict {ROWS:,} rows": lambda: run.predict(obs),
        f"predict {CALLS:,} times": lambda: [run.predict(one) for one in obs[:CALLS]],
    }


def seconds_of(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return round(time.perf_counter() - began, 2)


def in_a_process(*arguments: str) -> str:
    """What Python prints, given those arguments, an empty folder and no cached map."""
    shutil.rmtree(cache_folder() / "maps", ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout.decode()


def row_of(use: str, run: str) -> dict[str, object]:
    row: dict[str, object] = {"in Python": float(in_a_process(__file__, run, use))}
    if use in COMMANDS:
        arguments = "-m", "ecmem", *COMMANDS[use], run
        row["by the command"] = seconds_of(lambda: in_a_process(*arguments))
    return row


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        for env, steps in RUNS.items():
            out = f"{folder}/{env}"
            run = ecmem.train(env, steps=steps, warmup_steps=steps - LEARNING_STEPS, out=out)
            size = {"task": env, "steps": steps}
            rows += [size | {"use": use} | row_of(use, out) for use in uses_of(run)]
    write_sheet(RESULTS, rows)
    print(RESULTS.read_text(encoding="utf-8"))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        _, folder, use = sys.argv
        print(seconds_of(uses_of(ecmem.load_run(folder))[use]))
    else:
        main()
