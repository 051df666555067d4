"""What a memory holds, in figures."""

from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.memory.graph import TransitionGraph
from ecmem.memory.links import LINK_FIELDS
from ecmem.returns.sweeps import trajectories


def summarize(memory: TransitionGraph) -> dict[str, Any]:
    """Plain values, fit for JSON. `episodes` counts trajectories, open and partly evicted too."""
    store = memory._store
    rewards, targets = store.live("reward"), store.live("target")
    episodes = trajectories(store.live("successor"), store.oldest_slot)
    terminated, truncated = (int(store.live(name).sum()) for name in ("terminated", "truncated"))
    return {
        "transitions": len(memory),
        "capacity": memory.capacity,
        "episodes": len(episodes),
        "terminated": terminated,
        "truncated": truncated,
        "open": len(episodes) - terminated - truncated,
        "observation_space": str(memory.observation_space),
        "action_space": str(memory.action_space),
        "gamma": memory.gamma,
        "alpha": memory.alpha,
        "merge": memory.merge,
        "extra_columns": list(memory._extras),
        "reward_sum": float(rewards.sum()),
        "reward": _spread(rewards),
        "episode_length": _spread(np.array([len(slots) for slots in episodes])),
        "episode_return": _spread(np.array([rewards[slots].sum() for slots in episodes])),
        "target": _spread(targets[np.isfinite(targets)]),
        "bytes": bytes_used(memory),
    }


def bytes_used(memory: TransitionGraph) -> dict[str, int]:
    """The bytes that each part takes up for the steps now held."""
    store, links = memory._store, memory._links
    used = {name: store.live(name).nbytes for name in store.columns}
    used["links"] = sum(used.pop(name) for name in LINK_FIELDS)
    tails = [links.tail_slots, *links.final_obs.values()]
    used["final_obs"] = sum(array[: links.tail_count].nbytes for array in tails)
    used["priorities"] = memory._priorities.nbytes if memory._priorities else 0
    return used


def _spread(values: ndarray) -> dict[str, float] | None:
    if not values.size:
        return None
    return {"min": float(values.min()), "mean": float(values.mean()), "max": float(values.max())}
