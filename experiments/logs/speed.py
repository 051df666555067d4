"""The CPU seconds of each step from a log to decisions, by the commands and in Python.

    python -m experiments.logs.speed

The logs have 12 numbers, a category, three actions, and episodes of four steps. Each command's time
includes starting Python, and reading and writing its files.
"""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import ecmem
from ecmem.tables.spreadsheets import write_sheet

RESULTS = Path(__file__).resolve().parents[1] / "results" / "speed_logs.csv"
SIZES = ((2000, 1000), (40_000, 100_000))  # the rows of a log, and the cases to decide
VISITS = 4
NUMBERS = [f"x{index}" for index in range(12)]
COLUMNS = {
    "obs": [*NUMBERS, "region"],
    "action": "offer",
    "outcome": "bought",
    "episode": "id",
    "time": "visit",
}


def write_tables(folder: Path, rows: int, cases: int) -> None:
    """A log, a later one, and today's cases."""
    rng = np.random.default_rng(rows)
    for name in ("log", "later"):
        log = pd.DataFrame(rng.normal(size=(rows, len(NUMBERS))).round(3), columns=NUMBERS)
        log["id"], log["visit"] = np.divmod(np.arange(rows), VISITS)
        log["region"] = rng.choice(["north", "east", "south", "west"], rows)
        log["offer"] = rng.choice(["none", "mail", "call"], rows)
        is_right = log.offer == np.where(log.x0 > 0, "mail", "call")
        chances = 0.1 + 0.15 * is_right.to_numpy().reshape(-1, VISITS).sum(axis=1)
        log["bought"] = np.repeat(rng.random(len(chances)) < chances, VISITS).astype(int)
        log.to_csv(folder / f"{name}.csv", index=False)
    today = log.sample(cases, replace=True, random_state=0).drop(columns=["offer", "bought"])
    today = today.assign(id=np.arange(cases), visit=0)
    today.to_csv(folder / "today.csv", index=False)


def by_commands(folder: Path) -> dict[str, float]:
    commands = {
        "train": ["--data", "log.csv", "--columns", str(COLUMNS), "--out", "run"],
        "estimate": ["run", "--data", "later.csv"],
        "explain": ["run"],
        "decide": ["run", "--data", "today.csv", "--out", "decided.csv", "--explore", "0.05"],
    }
    seconds = {}
    for name, arguments in commands.items():
        began = childrens_seconds()
        command = [sys.executable, "-m", "ecmem", name, *arguments]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        seconds[name] = round(childrens_seconds() - began, 2)
    return seconds


def childrens_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def in_python(folder: Path) -> dict[str, float]:
    seconds = {}

    def timed(name, call, *arguments, **options):
        began = time.process_time()
        result = call(*arguments, **options)
        seconds[name] = round(time.process_time() - began, 2)
        return result

    run = timed("train", ecmem.train, data=folder / "log.csv", columns=COLUMNS, progress=False)
    timed("estimate", run.estimate, folder / "later.csv")
    timed("explain", run.explain)
    timed("decide", run.decide, folder / "today.csv", explore=0.05)
    return seconds


def main() -> None:
    warnings.simplefilter("ignore", ecmem.DataWarning)
    found = []
    for rows, cases in SIZES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_tables(folder, rows, cases)
            size = {"log's rows": rows, "cases": cases}
            if not found:
                in_python(folder)  # which loads the code, and compiles it once
            found.append(size | {"through": "Python"} | in_python(folder))
            found.append(size | {"through": "the command"} | by_commands(folder))
    print(*found, sep="\n")
    write_sheet(RESULTS, found)


if __name__ == "__main__":
    main()
