"""Running jobs side by side, each in a process of its own, here or on a cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from ecmem.errors import DivergenceError, InputError, WorkersFailedError
from ecmem.grids.plan import Job, Plan
from ecmem.imports import adopt, search_path
from ecmem.machine import usable_cores
from ecmem.runs.api import resume, train
from ecmem.structured_text import finite
from ecmem.training.folder import RunFolder, write_json
from ecmem.training.signals import deferred_signals

_SPAWN = multiprocessing.get_context("spawn")


def run_all(plan: Plan, workers: int | None = None, address: str | None = None) -> list[Job]:
    """Run or resume what is not finished, and return the jobs that failed."""
    jobs, finished = plan.jobs, {job.name for job, _ in plan.finished()}
    waiting = deque(job for job in jobs if job.name not in finished)
    done = len(jobs) - len(waiting)
    print(f"{done} of {len(jobs)} runs are finished", file=sys.stderr)
    if address and waiting:
        return _run_on_cluster(list(waiting), workers, address)
    running: dict[int, tuple[Any, Job]] = {}
    failed = []
    with deferred_signals() as signals:
        try:
            while (waiting or running) and not signals:
                while waiting and len(running) < (workers or usable_cores()):
                    job = waiting.popleft()
                    process = _SPAWN.Process(target=_run, args=(job, search_path()))
                    process.start()
                    running[process.sentinel] = process, job
                ended = wait(running, timeout=0.5)
                for process, job in [running.pop(key) for key in list(running) if key in ended]:
                    process.join()
                    plan.gather()
                    done += 1
                    failed += [job] if process.exitcode else []
                    outcome = (
                        f"ended with status {process.exitcode}" if process.exitcode else "done"
                    )
                    print(f"[{done}/{len(jobs)}] {job.folder.path}: {outcome}", file=sys.stderr)
        finally:
            for process, _ in running.values():
                process.terminate()  # it saves a checkpoint first
            for process, _ in running.values():
                process.join()
    return failed


def _run_on_cluster(jobs: list[Job], most: int | None, address: str) -> list[Job]:
    from ecmem.distributed.errands import Errand, run_errands

    errands, failed = [], []
    for job in jobs:
        data = [Path(path) for path in job.settings["data"]]
        near = [path for path in data if not path.is_absolute() and ".." not in path.parts]
        cores = 1 + job.settings["workers"]
        errands.append(Errand(partial(_train, job), job.folder.path, near, cores))
    for done, (index, fault) in enumerate(run_errands(errands, address, most), start=1):
        failed += [jobs[index]] if fault else []
        print(f"[{done}/{len(jobs)}] {jobs[index].folder.path}: {fault or 'done'}", file=sys.stderr)
    return failed


def _run(job: Job, search: Any) -> None:
    adopt(search)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _train(job, job.folder.path)


def _train(job: Job, path: Path) -> None:
    threadpool_limits(1)
    folder = RunFolder(path)
    try:
        if folder.config.exists():
            run = resume(folder.path, progress=False, **job.limits)
        else:
            run = train(config=job.settings, out=folder.path, progress=False)
    except (InputError, DivergenceError, WorkersFailedError, OSError) as error:
        sys.exit(f"{folder.path}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    last = run.progress[-1]
    result = {name: last[name] for name in ("step", "seconds", "eval_return")}
    write_json(folder.result, finite(result) | {"limits": job.limits})


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
