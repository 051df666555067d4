"""cpprb's buffers, and the other buffers of the field, on the memory's own parts.

`import ecmem.replay as cpprb` runs a program that was written for cpprb 11.
"""

from ecmem.memory.demonstrations import DemonstrationBuffer
from ecmem.memory.hindsight import Hindsight
from ecmem.replay.buffers import ReplayBuffer
from ecmem.replay.environments import create_before_add_func, create_env_dict, train
from ecmem.replay.episodes import EpisodeBuffer
from ecmem.replay.normalizing import Normalized
from ecmem.replay.prioritized import PrioritizedReplayBuffer, create_buffer
from ecmem.replay.processes import MPPrioritizedReplayBuffer, MPReplayBuffer
from ecmem.replay.rollouts import RolloutBuffer
from ecmem.replay.segment_trees import MinSegmentTree, SumSegmentTree

__all__ = [
    "DemonstrationBuffer",
    "EpisodeBuffer",
    "Hindsight",
    "MPPrioritizedReplayBuffer",
    "MPReplayBuffer",
    "MinSegmentTree",
    "Normalized",
    "PrioritizedReplayBuffer",
    "ReplayBuffer",
    "RolloutBuffer",
    "SumSegmentTree",
    "create_before_add_func",
    "create_buffer",
    "create_env_dict",
    "train",
]
