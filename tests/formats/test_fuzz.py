import json
from pathlib import Path

import pytest

import ecmem
from tests.probes import ROOT, python

DATA = ROOT / "tests/data"


@pytest.mark.parametrize("count", [60, pytest.param(1000, marks=pytest.mark.thorough)])
def test_a_cut_or_damaged_file_gives_a_clear_error_or_the_right_data(count):
    memory = ecmem.load_memory(DATA / "minari")
    memory.save("own.pkl")
    memory.save("own.npz", "npz")
    files = [
        *(DATA / name for name in json.loads((DATA / "expected.json").read_text())),
        "own.pkl",
        "own.npz",
    ]
    result = python(Path(__file__).with_name("fuzzing.py"), count, count, *files)
    assert result.returncode == 0, result.stdout + result.stderr
    refused = [int(line.split()[-1]) for line in result.stdout.splitlines()]
    assert len(refused) == len(files)
    assert min(refused) > count / 5
