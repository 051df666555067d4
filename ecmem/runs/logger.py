"""Telling how a run goes: the progress bar, log.txt, progress.csv and TensorBoard."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ecmem.runs.folder import RunFolder
from ecmem.runs.progress import Row, add_to_row, write_progress
from ecmem.runs.sheets import as_written


class Logger:
    """Begins at `step` of `total`, with the `rows` so far. With no folder it writes no file."""

    def __init__(
        self, folder: RunFolder | None, rows: Sequence[Row], step: int, total: int | None, bar: bool
    ) -> None:
        self._folder = folder
        self._bar = tqdm(
            initial=step,
            total=total,
            unit="step",
            disable=not bar,
            smoothing=0.05,
            dynamic_ncols=True,
            mininterval=0.2 if sys.stderr.isatty() else 5,
        )
        self.count_step = self._bar.update
        self.close = self._bar.close
        if folder:
            _write_unless_locked(write_progress, folder.progress, rows)
            self._events = _Events(folder)
            self._events.restart(step)

    def note(self, text: str) -> None:
        """Add a line to log.txt."""
        if self._folder:
            with self._folder.log.open("a", encoding="utf-8", errors="backslashreplace") as log:
                log.write(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {text}\n")

    def warn(self, text: str) -> None:
        """Add a line to log.txt, and show it to the user."""
        self.note(text)
        with tqdm.external_write_mode(sys.stderr):
            logging.getLogger("ecmem").warning(text)

    def report(self, rows: Sequence[Row]) -> None:
        """Show the last of `rows` in the bar, the log, progress.csv and TensorBoard."""
        row = rows[-1]
        if "eval_return" in row:
            self._bar.set_postfix_str(f"return {row['eval_return']:.1f}", refresh=False)
        self.note("  ".join(f"{name} {round(value, 3)}" for name, value in row.items()))
        if self._folder:
            _write_unless_locked(write_progress, self._folder.progress, rows)
            self._events.add(row)


def amend(folder: RunFolder, step: float, added: Row) -> None:
    """Add columns to the row of that step, in progress.csv and TensorBoard."""
    _write_unless_locked(add_to_row, folder.progress, step, added)
    _Events(folder, reuse=True).add({"step": step} | added)


def _write_unless_locked(write: Callable[..., None], path: Path, *contents: object) -> None:
    """On Windows, a spreadsheet locks the file that it shows. The next report has all the rows."""
    try:
        write(path, *contents)
    except PermissionError:
        logging.getLogger("ecmem").warning(
            "%s is held by another program; it catches up at the next row, or by `ecmem resume`",
            path,
        )


class _Events:
    """An event file. TensorBoard's own writer would load TensorFlow and start a thread."""

    def __init__(self, folder: RunFolder, reuse: bool = False) -> None:
        folder.tensorboard.mkdir(exist_ok=True)
        new = folder.tensorboard / f"events.out.tfevents.{time.time():.6f}"
        self._path = max(folder.tensorboard.glob("events.out.*"), default=new) if reuse else new
        if self._path == new:
            self._write(0, file_version="brain.Event:2")

    def restart(self, step: int) -> None:
        """Tell TensorBoard to drop what a killed run logged after its last checkpoint."""
        self._write(step + 1, session_log={"status": "START"})

    def add(self, row: Row) -> None:
        values = [
            {"tag": as_written(name), "simple_value": value}
            for name, value in row.items()
            if name != "step"
        ]
        self._write(int(row["step"]), summary={"value": values})

    def _write(self, step: int, **contents: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event  # slow to load
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(wall_time=time.time(), step=step, **contents)
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
