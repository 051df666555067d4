"""From the files that a run is given to one memory in its environment's spaces."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ecmem.errors import DataWarning, InputError
from ecmem.memory.copying import copy_steps
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.graph import Batch
from ecmem.memory.loading import load_memory
from ecmem.memory.spaces import as_gymnasium, shapes_of
from ecmem.memory.summary import mean_return
from ecmem.settings import UNSAVED
from ecmem.training.config import RunConfig


class Data(NamedTuple):
    memory: EpisodicMemory
    mean_return: float  # the mean of each file's own


def load_data(config: RunConfig, observation_space: Any, action_space: Any) -> Data:
    if UNSAVED in config.data:
        raise InputError("the data could not be saved; in Python, pass it again as data=")
    names = [x if isinstance(x, str) else f"data[{i}]" for i, x in enumerate(config.data)]
    parts = [x if isinstance(x, EpisodicMemory) else load_memory(x) for x in config.data]
    space, labels = as_gymnasium(observation_space), len(parts) * config.label_data
    stack = config.frame_stack if isinstance(space, spaces.Box) else 1
    whole = EpisodicMemory(max(sum(map(len, parts)), 1), space, action_space, frame_stack=stack)
    for index, (name, part) in enumerate(zip(names, parts, strict=True)):
        try:
            _require_fit(part, whole, labels)
            copy_steps(part, whole, partial(_labelled, np.eye(labels)[index]) if labels else None)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    if isinstance(bounds := whole.action_space, spaces.Box):
        actions, slack = whole._store.live("action"), 1e-3 * (bounds.high - bounds.low)
        if outside := np.count_nonzero(
            (actions < bounds.low - slack) | (actions > bounds.high + slack)
        ):
            warnings.warn(f"{outside:,} of the data's actions lie outside {bounds}", DataWarning, 2)
    return Data(whole, float(np.mean([mean_return(part) or 0.0 for part in parts])))


def _require_fit(part: EpisodicMemory, whole: EpisodicMemory, labels: int) -> None:
    if not len(part):
        raise InputError("it holds no steps")
    if part.action_space.shape == (0,):
        raise InputError("it holds no actions, which every agent needs")
    if part.metadata.get("n_step"):
        raise InputError("its rows are n-step sums; save single steps, and set n_step to learn")
    found, wanted = shapes_of(part.observation_space), shapes_of(whole.observation_space)
    wanted = (wanted[0] - labels,) if labels else wanted
    if found != wanted:
        way_out = "use the environment and the wrappers that it was recorded with"
        if isinstance(wanted, tuple) and len(wanted) == 1 and found == (wanted[0] + 1,):
            way_out = "if its last number is the time, add the wrapper AppendTime"
        raise InputError(
            f"its observations have shape {found}, and the environment's {wanted}; {way_out}"
        )
    found, wanted = shapes_of(part.action_space), shapes_of(whole.action_space)
    if found != wanted:
        raise InputError(f"its actions have shape {found}, and the environment's {wanted}")


def _labelled(label: np.ndarray, steps: Batch) -> Batch:
    labels = np.tile(label, (len(steps["id"]), 1))
    return steps | {key: np.c_[steps[key], labels] for key in ("obs", "next_obs")}
