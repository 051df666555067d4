"""Running jobs side by side, in other processes, here or on a cluster."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path

from threadpoolctl import threadpool_limits

from ecmem.core.errors import DivergenceError, InputError, WorkersFailedError
from ecmem.core.imports import NamedModules, adopt, search_path
from ecmem.core.machine import usable_cores
from ecmem.core.structured_text import finite
from ecmem.grids.jobs import Job, Plan
from ecmem.networks.backend import GPU_TURN
from ecmem.runs.folder import RunFolder, write_json
from ecmem.runs.signals import deferred_signals
from ecmem.training.api import resume, train
from ecmem.training.trust import remember

_SPAWN = multiprocessing.get_context("spawn")
_MAX_RUNS = 10  # of one process, since TensorFlow never frees what it has compiled
_GATHERING_SHARE = 0.02  # the most of the time that goes to rewriting the tables of results


def run_all(plan: Plan, workers: int | None, address: str | None, progress: bool) -> list[Job]:
    """Run or resume what is not finished, `workers` at a time, and return the jobs that failed."""
    began = time.monotonic()
    finished = {job.name for job, _ in plan.finished()}
    gatherer = _Gatherer(plan, began)
    waiting = [job for job in plan.jobs if job.name not in finished]
    if progress:
        print(f"{len(finished)} of {len(plan.jobs)} runs are finished", file=sys.stderr)
    if address and waiting:
        return _run_on_cluster(waiting, workers, address, progress)

    tally = _Tally(progress, total=len(plan.jobs), done=len(finished))
    pool = _Pool(waiting, size=workers or usable_cores())
    with deferred_signals() as signals:
        try:
            while pool.has_work() and not signals:
                for job, fault in pool.poll():
                    gatherer.gather_if_due()
                    tally.report(job, fault)
        finally:
            pool.stop()
            if signals:
                plan.gather()
    return tally.failed


@dataclass
class _Tally:
    """Keeps the jobs that failed, and says so. With `progress`, it tells of the others too."""

    progress: bool
    total: int
    done: int = 0
    failed: list[Job] = field(default_factory=list)

    def report(self, job: Job, fault: str | None) -> None:
        self.done += 1
        if fault:
            self.failed.append(job)
        if fault or self.progress:
            print(
                f"[{self.done}/{self.total}] {job.folder.path}: {fault or 'done'}", file=sys.stderr
            )


class _Gatherer:
    """Keeps runs.csv and curves.csv up to date, but less often the longer that takes."""

    def __init__(self, plan: Plan, began_reading: float) -> None:
        self._plan = plan
        self._schedule(began_reading)

    def gather_if_due(self) -> None:
        began = time.monotonic()
        if began >= self._due:
            self._plan.gather()
            self._schedule(began)

    def _schedule(self, began: float) -> None:
        took = time.monotonic() - began
        self._due = began + took / _GATHERING_SHARE


class _Pool:
    """Up to `size` runners, which take the jobs in order."""

    def __init__(self, jobs: list[Job], size: int) -> None:
        self._waiting = deque(jobs)
        self._size = size
        self._runners: list[Runner] = []

    def has_work(self) -> bool:
        return bool(self._waiting or self._runners)

    def poll(self) -> Iterator[tuple[Job, str | None]]:
        """Start what can be started, and yield the jobs that end soon, each with any fault."""
        while self._waiting and len(self._runners) < self._size:
            free_places = set(range(self._size)) - {runner.place for runner in self._runners}
            self._runners.append(Runner(self._waiting.popleft(), min(free_places)))
        ready = wait([runner.link for runner in self._runners], timeout=0.5)
        for runner in [runner for runner in self._runners if runner.link in ready]:
            job = runner.job
            fault = runner.outcome()
            if not fault and self._waiting and runner.suits(self._waiting[0]):
                runner.start(self._waiting.popleft())
            else:
                self._runners.remove(runner)
                runner.close()
            yield job, fault

    def stop(self) -> None:
        for runner in self._runners:
            runner.process.terminate()  # it saves a checkpoint first
        for runner in self._runners:
            runner.close()


class Runner:
    """A process that makes one run after another, and keeps what it has loaded and compiled.

    Its `place` is a number that no other living runner has. The places take the GPUs in turn.
    """

    def __init__(self, job: Job, place: int) -> None:
        self.place = place
        self.link, other_end = _SPAWN.Pipe()
        self.process = _SPAWN.Process(target=_serve, args=(other_end, search_path(), place))
        self.process.start()
        other_end.close()
        self._runs = 0
        self.start(job)

    def start(self, job: Job) -> None:
        self.job = job
        self._runs += 1
        with suppress(ConnectionError):  # it has died, which `outcome` will say
            self.link.send(job)

    def suits(self, job: Job) -> bool:
        """Whether it can take that job next. A process can set TensorFlow's threads only once."""
        return job.threads == self.job.threads and self._runs < _MAX_RUNS

    def outcome(self) -> str | None:
        """What went wrong with its job, if anything. A fault ends the process."""
        try:
            return self.link.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return f"ended with status {self.process.exitcode}"

    def close(self) -> None:
        self.link.close()
        self.process.join()


def _run_on_cluster(
    jobs: list[Job], workers: int | None, address: str, progress: bool
) -> list[Job]:
    from ecmem.distributed.tasks import Task, run_tasks

    tasks = []
    for job in jobs:
        remember(job.settings)
        data = [Path(path) for path in job.data]
        # Data below the working directory travels with the job. Other paths must be on each node.
        inputs = [path for path in data if not path.is_absolute() and ".." not in path.parts]
        work = partial(_train, job)
        tasks.append(Task(work, job.folder.path, inputs, cores=1 + job.workers, device=job.device))
    tally = _Tally(progress, total=len(jobs))
    for index, fault in run_tasks(tasks, address, workers):
        tally.report(jobs[index], fault)
    return tally.failed


def _serve(link: Connection, search: tuple[list[str], list[NamedModules]], place: int) -> None:
    """A runner's process: train each job that comes over `link`, until that is closed."""
    adopt(search)
    os.environ[GPU_TURN] = str(place)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    while True:
        try:
            job = link.recv()
        except (EOFError, KeyboardInterrupt):
            return
        _train(job, job.folder.path)
        gc.collect()  # an agent's parts refer to one another, and hold its memory
        link.send(None)


def _train(job: Job, path: Path) -> None:
    """Make or resume the job's run in `path`, and mark it as finished. A fault ends the process."""
    threadpool_limits(1)
    folder = RunFolder(path)
    try:
        if folder.config.exists():
            run = resume(
                folder.path,
                progress=False,
                trust=True,  # its settings are the job's
                **job.limits,
            )
        else:
            run = train(config=job.settings, out=folder.path, progress=False)
    except (InputError, DivergenceError, WorkersFailedError, OSError) as error:
        sys.exit(f"{folder.path}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    last = run.progress[-1]
    result = finite({name: last[name] for name in ("step", "seconds", "eval_return")})
    write_json(folder.result, {**result, "limits": job.limits})


def _end_with_parent() -> None:
    """When the experiment's process dies, stop as on SIGTERM, which saves a checkpoint."""
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
