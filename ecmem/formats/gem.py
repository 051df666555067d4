"""The pickles of the released GEM code: linked rows, with an episode's last step stored first."""

from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.core.batches import Batch
from ecmem.core.errors import InputError
from ecmem.formats.source import NO_ACTIONS, Source, blocks_of


def matches(contents: Any) -> bool:
    return isinstance(contents, dict) and {"replay_buffer", "next_id"} <= contents.keys()


def from_links(saved: dict[str, Any]) -> Source:
    size = int(saved["curr_capacity"])
    if not size:
        raise InputError("it holds no steps; GEM saved it before its first one")
    links = np.asarray(saved["next_id"][:size]).astype(np.int64)
    if len(links) != size or (links >= size).any():
        raise InputError("a link leads outside it")
    # Each row was written just after the one that it leads to. Any other link is to a row since
    # overwritten, as is one that the linked row does not return.
    rows = np.arange(size)
    live = (links == (rows - 1) % size) & ~np.asarray(saved["done_buffer"][:size], bool)
    if "prev_id" in saved:
        back = saved["prev_id"]
        live[live] = [row in back[link] for row, link in zip(rows[live], links[live], strict=True)]
    if live.all():
        raise InputError("its links form a loop")
    seam = np.flatnonzero(~live)[0]
    order = np.roll(rows, -seam)
    episode = np.cumsum(~live[order])
    order = order[np.lexsort((-rows, episode))]
    steps = order[live[order]]

    def read(positions: ndarray) -> Batch:
        here = steps[positions]
        after = links[here]
        terminated = ~live[after] & np.asarray(saved["truly_done_buffer"][here], bool)
        return {
            "obs": saved["replay_buffer"][here],
            "next_obs": saved["replay_buffer"][after],
            "action": np.zeros((len(here), 0), np.float32),
            "reward": saved["reward_buffer"][here],
            "terminated": terminated,
            "truncated": ~live[after] & ~terminated,
        }

    notes = ["it holds no actions, so the memory's are empty"]
    if size == saved.get("capacity"):
        notes.append(
            "it is a full ring, and does not say where it wrapped; episodes may be out of order"
        )
    source = Source(len(steps), blocks_of(len(steps), read), None, NO_ACTIONS, notes=notes)
    source.gamma = saved.get("gamma", source.gamma)
    return source
