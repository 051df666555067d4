"""A resumable list of runs. It does not import ecmem, so that a peer can use it too."""

import argparse
from pathlib import Path

import pandas as pd


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("out", type=Path, help="the CSV file to add rows to")
    parser.add_argument("--only", default="", help="a pattern for the tasks' names")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--steps", type=int, help="in place of each task's own")
    return parser


def add_rows(out, jobs, measure):
    """Give the CSV file a row for each job, a dict, that has none: it, and `measure(job)`."""
    out.parent.mkdir(parents=True, exist_ok=True)
    for job in jobs:
        is_new = not out.exists()
        if not is_new and job in pd.read_csv(out)[list(job)].to_dict("records"):
            continue
        row = job | measure(job)
        print(*row.values(), sep="\t", flush=True)
        pd.DataFrame([row]).to_csv(out, mode="a", header=is_new, index=False)
