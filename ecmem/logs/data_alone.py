"""Training with no environment. Estimates from the data stand in for evaluation."""

from collections import Counter
from typing import NoReturn

import gymnasium
import numpy as np
from gymnasium import spaces

from ecmem.core.errors import InputError
from ecmem.core.features import flatten
from ecmem.logs.methods.episodes import MIN_EPISODES
from ecmem.memory.copying import copy_steps
from ecmem.memory.episodic import EpisodicMemory

HELD_OUT = 0.2  # the share of episodes that a network does not learn from
_MAX_HELD_OUT = 100_000  # steps


class NoSimulator(gymnasium.Env):
    """It has the data's spaces, and cannot be played."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space = observation_space
        self.action_space = action_space

    def reset(self, **options: object) -> NoReturn:
        raise InputError(
            "this run learnt from data alone, and has no environment to play in; judge it with "
            "`ecmem estimate`, or act by run.policy"
        )

    @classmethod
    def like(cls, data: EpisodicMemory) -> "NoSimulator":
        """Where the data states no bounds for its actions, they are those of its own."""
        space = data.action_space
        actions = data.graph.store.live("action")
        if isinstance(space, spaces.Box) and actions.size:
            low = actions.min(axis=0)
            high = actions.max(axis=0)
            if space.dtype.kind in "iu" and actions[0].size == 1:
                space = spaces.Discrete(int(high.item() - low.item()) + 1, start=int(low.item()))
            elif space.dtype.kind != "f" or not space.is_bounded():
                space = spaces.Box(np.float32(low), np.float32(high), space.shape)
        return cls(data.observation_space, space)


def split(
    data: EpisodicMemory, share: float, seed: int
) -> tuple[EpisodicMemory, EpisodicMemory | None]:
    """To learn from, and to hold out: none, where those would be too few to tell anything."""
    episodes = data.trajectories()
    count = int(min(share, _MAX_HELD_OUT / len(data)) * len(episodes))
    if count < MIN_EPISODES:
        return data, None
    is_held = np.random.default_rng(seed).permutation(len(episodes)) < count
    learnt = [episodes[index] for index in np.flatnonzero(~is_held)]
    held = [episodes[index] for index in np.flatnonzero(is_held)]
    return part_of(data, np.concatenate(learnt)), part_of(data, np.concatenate(held))


def missing_from(earlier: EpisodicMemory, parts: list[EpisodicMemory]) -> EpisodicMemory | None:
    """The `earlier` memory's episodes that none of the `parts` holds, if there are any.

    An episode is told by its first observation and action, since it may have gone on or been paid.
    """
    held = Counter(key for part in parts for key in _beginnings(part))
    missing = []
    for key, ids in zip(_beginnings(earlier), earlier.trajectories(), strict=True):
        held[key] -= 1
        if held[key] < 0:
            missing.append(ids)
    return part_of(earlier, np.concatenate(missing)) if missing else None


def _beginnings(memory: EpisodicMemory) -> list[bytes]:
    firsts = memory.get([ids[0] for ids in memory.trajectories()])
    obs = flatten(memory.observation_space, firsts["obs"])
    actions = firsts["action"].reshape(len(obs), -1).astype(np.float32)
    return [row.tobytes() for row in np.hstack([obs, actions])]


def part_of(data: EpisodicMemory, ids: np.ndarray) -> EpisodicMemory:
    """A new memory of those steps, which are whole episodes, in the order that they were added."""
    part = EpisodicMemory(len(ids), data.observation_space, data.action_space, columns=data.columns)
    copy_steps(data, part, ids=np.sort(ids))
    part.metadata = dict(data.metadata)
    return part
