"""Stable-Baselines3's `save_replay_buffer`: a pickled buffer, with columns of [rows, envs, ...]."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.batches import Batch
from ecmem.core.errors import InputError
from ecmem.formats.edges import Told, true_ends
from ecmem.formats.safe_pickle import StandIn
from ecmem.formats.source import Source, blocks_of

STAND_INS = (
    r"(stable_baselines3|sb3_contrib|sbx)\.[\w.]+\.\w*ReplayBuffer"
    r"|gym(nasium)?\.spaces\.\w+\.(Box|Discrete|MultiDiscrete|MultiBinary|Dict)"
    r"|numpy\.random\.(_pickle\.__\w+_ctor|_pcg64\.PCG64|_mt19937\.MT19937"
    r"|bit_generator\.(__pyx_unpickle_)?SeedSequence)"
    r"|torch\.device|stable_baselines3\.her\.\w+\.GoalSelectionStrategy"
)


def matches(contents: Any) -> bool:
    return isinstance(contents, StandIn) and contents.kind.endswith("ReplayBuffer")


def from_buffer(buffer: StandIn, told: Told) -> Source:
    saved, notes = buffer.state, []
    observations, actions = _space(saved["observation_space"]), _space(saved["action_space"])
    size, streams = saved["rewards"].shape
    shared, position = saved.get("optimize_memory_usage"), int(saved["pos"])
    if not 0 <= position < size:
        raise InputError(f"its position {position} is outside its {size} rows")
    # Where next observations share the column, the newest has overwritten the oldest row's.
    oldest, times = (
        (position + bool(shared), size - bool(shared)) if saved["full"] else (0, position)
    )
    if shared:
        notes.append(
            "optimize_memory_usage has replaced each episode's last observation by a reset"
        )
    ended = saved["dones"] != 0
    if saved.get("handle_timeout_termination"):
        terminated = ended & (saved["timeouts"] == 0)
    else:
        terminated, rows = ended.copy(), (np.arange(times) + oldest) % size
        for stream, done in enumerate(ended[rows].T):
            terminated[rows, stream] = true_ends(done, done, told, notes)

    def read(positions: ndarray) -> Batch:
        time, stream = (positions // streams + oldest) % size, positions % streams
        following = (
            (saved["observations"], (time + 1) % size)
            if shared
            else (saved["next_observations"], time)
        )
        action = _rows(saved["actions"], time, stream, actions)
        if isinstance(actions, spaces.Box):  # they are stored scaled to [-1, 1]
            action = actions.low + (action + 1.0) * 0.5 * (actions.high - actions.low)
        return {
            "obs": _rows(saved["observations"], time, stream, observations),
            "next_obs": _rows(*following, stream, observations),
            "action": action,
            "reward": saved["rewards"][time, stream],
            "terminated": terminated[time, stream],
            "truncated": ended[time, stream],
        }

    count = times * streams
    return Source(count, blocks_of(count, read), observations, actions, streams, notes=notes)


def _rows(column: Any, time: ndarray, stream: ndarray, space: Any) -> Any:
    if isinstance(column, dict):
        return {key: _rows(part, time, stream, space[key]) for key, part in column.items()}
    return column[time, stream].reshape(len(time), *space.shape)


def _space(space: StandIn) -> spaces.Space[Any]:
    state = space.state
    match space.kind:
        case "Box":
            return spaces.Box(state["low"], state["high"], dtype=state["low"].dtype)
        case "Discrete":
            return spaces.Discrete(int(state["n"]), start=int(state.get("start", 0)))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(state["nvec"], start=state.get("start"))
        case "MultiBinary":
            return spaces.MultiBinary(state["n"])
    return spaces.Dict([(key, _space(part)) for key, part in state["spaces"].items()])
