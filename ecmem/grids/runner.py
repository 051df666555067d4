"""Running jobs side by side, each in a process of its own."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Sequence
from multiprocessing.connection import wait
from typing import Any

from threadpoolctl import threadpool_limits

from ecmem.errors import DivergenceError, InputError
from ecmem.grids.plan import Job
from ecmem.machine import usable_cores
from ecmem.training.api import resume, train
from ecmem.training.folder import write_json
from ecmem.training.signals import deferred_signals


def run_all(jobs: Sequence[Job], workers: int | None = None) -> list[Job]:
    """Run or resume what is not finished, and return the jobs that failed."""
    waiting = deque(job for job in jobs if not job.finished)
    done = len(jobs) - len(waiting)
    print(f"{done} of {len(jobs)} runs are finished", file=sys.stderr)
    running: dict[int, tuple[Any, Job]] = {}
    failed = []
    with deferred_signals() as signals:
        try:
            while (waiting or running) and not signals:
                while waiting and len(running) < (workers or usable_cores()):
                    job = waiting.popleft()
                    process = multiprocessing.get_context("spawn").Process(target=_run, args=(job,))
                    process.start()
                    running[process.sentinel] = process, job
                ended = wait(running, timeout=0.5)
                for process, job in [running.pop(key) for key in list(running) if key in ended]:
                    process.join()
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


def _run(job: Job) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    threadpool_limits(1)
    folder = job.folder
    try:
        if folder.config.exists():
            run = resume(folder.path, progress=False, **job.limits)
        else:
            run = train(config=job.settings, out=folder.path, progress=False)
    except (InputError, DivergenceError, OSError) as error:
        sys.exit(f"{folder.path}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    last = run.progress[-1]
    result = {name: last[name] for name in ("step", "seconds", "eval_return")}
    write_json(folder.result, result | {"limits": job.limits})


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
