"""Writes sb3_*.pkl here with Stable-Baselines3 itself, which must be installed."""

from pathlib import Path

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.save_util import save_to_pkl

PLACE, PUSH = spaces.Box(0, 999, (1,)), spaces.Box(2, 6, (1,))
SHARED = {"optimize_memory_usage": True, "handle_timeout_termination": False}
BUFFERS = {
    "wrapped": ReplayBuffer(14, PLACE, PUSH, "cpu", n_envs=2),
    "shared": ReplayBuffer(14, PLACE, PUSH, "cpu", n_envs=2, **SHARED),
    "dict": DictReplayBuffer(
        14, spaces.Dict(at=PLACE, room=spaces.Discrete(3)), spaces.Discrete(2), "cpu", n_envs=2
    ),
}

for name, buffer in BUFFERS.items():
    for t in range(10):
        seen = [np.float32([[x], [100 + x]]) for x in (t, t + 1)]
        if name == "dict":
            seen = [{"at": at, "room": np.ones(2, int)} for at in seen]
        action, ended = np.full((2, 1), 1 if name == "dict" else 0.5), t % 4 == 3
        infos = [{}, {"TimeLimit.truncated": ended}]
        buffer.add(*seen, action, np.ones(2), np.full(2, ended), infos)
    save_to_pkl(Path(__file__).with_name(f"sb3_{name}.pkl"), buffer)
