"""The seconds and the peak RAM of opening 1,000,000 steps of HalfCheetah's shapes, in each format.

    python experiments/speed/files.py

The peak is over what the process held before. A compressed file's size is what it unpacks to.
"""

import pickle
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import cpprb
import h5py
import numpy as np
from gymnasium import spaces

import ecmem

RESULTS = Path(__file__).resolve().parents[1] / "results/speed_files.csv"
SMALL = Path(__file__).resolve().parents[2] / "tests/data/d4rl.hdf5"
OPEN = """
import sys, time, warnings, ecmem
warnings.simplefilter("ignore")
def megabytes(name):
    return int(open("/proc/self/status").read().split(name)[1].split()[0]) * 1024 / 1e6
ecmem.load_memory(sys.argv[1])
before, began = megabytes("VmRSS:"), time.perf_counter()
assert len(ecmem.load_memory(sys.argv[2])) >= 999_000
print(time.perf_counter() - began, megabytes("VmHWM:") - before)
"""


def write_all(folder: Path) -> None:
    rng = np.random.default_rng(0)
    memory = ecmem.EpisodicMemory(10**6, spaces.Box(-9, 9, (17,)), spaces.Box(-1, 1, (6,)))
    for _ in range(1000):
        memory.add_episode(rng.random((1001, 17)), rng.random((1000, 6)), rng.random(1000), False)
    for name in ("ecmem", "npz", "d4rl", "minari"):
        memory.save(folder / name, name)
    memory.save(folder / "d4rl without next observations", "d4rl")
    with (
        h5py.File(folder / "d4rl") as whole,
        h5py.File(folder / "d4rl without next observations", "w") as part,
    ):
        part.update({key: whole[key][()] for key in whole if key != "next_observations"})
    steps = memory.get(memory.ids())
    names = {
        "obs": "obs",
        "act": "action",
        "rew": "reward",
        "next_obs": "next_obs",
        "done": "terminated",
    }
    buffer = cpprb.ReplayBuffer(10**6, {k: {"shape": steps[v][0].size} for k, v in names.items()})
    buffer.add(**{key: steps[name] for key, name in names.items()})
    buffer.save_transitions(str(folder / "cpprb"))
    (folder / "pickled dict").write_bytes(pickle.dumps(buffer.get_all_transitions()))


def megabytes(path: Path) -> float:
    if path.is_dir():
        return sum(map(megabytes, path.iterdir()))
    if path.name.endswith("npz"):
        return sum(member.file_size for member in zipfile.ZipFile(path).infolist()) / 1e6
    return path.stat().st_size / 1e6


def main() -> None:
    lines = ["format,MB,seconds,peak RAM MB,times its size"]
    with tempfile.TemporaryDirectory() as scratch:
        write_all(Path(scratch))
        for path in sorted(Path(scratch).iterdir()):
            output = subprocess.check_output([sys.executable, "-c", OPEN, SMALL, path])
            (seconds, peak) = map(float, output.split())
            size = megabytes(path)
            lines.append(f"{path.stem},{size:.0f},{seconds:.1f},{peak:.0f},{peak / size:.2f}")
            print(lines[-1])
    RESULTS.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
