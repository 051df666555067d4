"""Kills at random moments of saving, and full disks. Neither may lose a committed checkpoint.

    python experiments/strain/saving.py

One run of mfec on CartPole is resumed and killed 200 times, and must then equal one never stopped.
The full disk is a small tmpfs, which needs Linux and `unshare`.
"""

import errno
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # so that forking is safe

import numpy as np

import ecmem
from ecmem.runs import checkpoint

RESULTS = Path(__file__).resolve().parents[1] / "results/strain_saving.csv"
RUN = {
    "env": "CartPole-v1",
    "agent": "mfec",
    "eval_episodes": 0,
    "checkpoint_every": 20,
    "progress": False,
}


def resume_and_tell(folder, pipe):
    """Sends the step of each save as it begins, and its seconds once it is committed."""
    save = checkpoint.save

    def told(folder, memory, state, is_partial):
        pipe.send(state["agent"]["steps"])
        began = time.perf_counter()
        save(folder, memory, state, is_partial)
        pipe.send(time.perf_counter() - began)

    checkpoint.save = told
    ecmem.resume(folder, 10**9, progress=False)


def saved_step(folder) -> int:
    run = ecmem.load_run(folder)
    assert len(run.memory) == run.agent.steps
    return run.agent.steps


def require_unbroken(folder, step) -> None:
    resumed, whole = (
        ecmem.resume(folder, step + 50, progress=False),
        ecmem.train(steps=step + 50, **RUN),
    )
    states = [(x.agent.state_dict(), x.memory.get(x.memory.ids())) for x in (resumed, whole)]
    np.testing.assert_equal(*states)
    assert not list(Path(folder).rglob("*.partial"))


def kills(folder: str, count: int) -> Counter:
    ecmem.train(steps=20, out=folder, **RUN)
    rng, context, outcomes = (
        np.random.default_rng(0),
        multiprocessing.get_context("fork"),
        Counter(),
    )
    for _ in range(count):
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=resume_and_tell, args=(folder, theirs))
        child.start()
        theirs.close()  # so that a child that fails is an error here, and not an endless wait
        committed, seconds, underway = ours.recv(), ours.recv(), ours.recv()
        time.sleep(rng.random() * seconds)
        child.kill()
        child.join()
        with suppress(EOFError):
            while True:
                message = ours.recv()
                if type(message) is int:
                    underway = message
                else:
                    committed = underway
        step = saved_step(folder)
        assert step in (committed, underway)
        outcomes[
            "killed; the new checkpoint stood"
            if step == underway
            else "killed; the earlier checkpoint stood"
        ] += 1
    require_unbroken(folder, step)
    return outcomes


def full_disks(disk: Path) -> None:
    ecmem.train(steps=1000, out=disk / "run", **RUN)
    need, failures = sum(file.stat().st_size for file in (disk / "run").rglob("*.pkl")), 0
    for room in range(0, need, 4096):
        before, free = saved_step(disk / "run"), os.statvfs(disk)
        (disk / "filler").write_bytes(bytes(free.f_bavail * free.f_frsize - room))
        try:
            ecmem.resume(disk / "run", before + 20, progress=False)
        except OSError as error:
            assert error.errno == errno.ENOSPC
            failures += 1
            assert saved_step(disk / "run") == before
        (disk / "filler").unlink()
    require_unbroken(disk / "run", saved_step(disk / "run"))
    print(failures)


def main() -> None:
    if len(sys.argv) > 1:
        return full_disks(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = kills(f"{scratch}/run", 200)
        inside = 'mount -t tmpfs -o size=4m tmpfs "$1" && exec "$2" "$3" "$1"'
        command = ["unshare", "-rm", "sh", "-c", inside, "sh", scratch, sys.executable, __file__]
        outcomes["the disk filled; the earlier checkpoint stood"] = int(
            subprocess.check_output(command)
        )
    RESULTS.write_text(
        "outcome,times\n" + "".join(f"{k},{v}\n" for k, v in sorted(outcomes.items()))
    )
    print(RESULTS.read_text())


if __name__ == "__main__":
    main()
