"""Light copies of an agent's networks from through a run, to map what they learnt and when."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ecmem.formats import sealed
from ecmem.learning.agent import Agent
from ecmem.migrations import VERSION

FORMAT = "ecmem snapshot"


class Snapshots:
    """In files of a folder, or else in RAM. They are thinned evenly as the run goes on."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._held: dict[int, dict[str, Any]] = {}

    def steps(self) -> list[int]:
        files = self._folder.glob("step-*.pkl") if self._folder else ()
        numbers = (file.stem.removeprefix("step-") for file in files)
        return sorted([*self._held, *(int(number) for number in numbers if number.isdigit())])

    def take(self, agent: Agent, most: int) -> None:
        if not most or not (state := agent.snapshot()):
            return
        if self._folder:
            contents = {"format": FORMAT, "format_version": VERSION, "agent": state}
            sealed.write(self._file(agent.steps), contents)
        else:
            self._held[agent.steps] = state
        while len(steps := self.steps()) > most:
            merged_gaps = np.subtract(steps[2:], steps[:-2])
            self._drop(steps[1 + int(merged_gaps.argmin())] if len(merged_gaps) else steps[0])

    def drop_after(self, step: int) -> None:
        """A killed run may have taken some beyond its last checkpoint."""
        for later in (each for each in self.steps() if each > step):
            self._drop(later)

    @contextmanager
    def restored(self, agent: Agent, step: int) -> Iterator[None]:
        """Within the block, the agent's critics are those of that step."""
        state = self._held.get(step) or sealed.read(self._file(step), FORMAT)["agent"]
        now = agent.acting_state()
        try:
            agent.load_acting_state(state)
            yield
        finally:
            agent.load_acting_state(now)

    def _drop(self, step: int) -> None:
        if self._held.pop(step, None) is None:
            self._file(step).unlink()

    def _file(self, step: int) -> Path:
        assert self._folder
        return self._folder / f"step-{step}.pkl"
