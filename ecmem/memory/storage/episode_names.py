"""What a log calls the episodes of stored steps."""

from numpy import ndarray

from ecmem.formats.episode_ids import EPISODE_ID, as_texts
from ecmem.memory.storage.store import Store
from ecmem.tables.schema import Schema


def episode_names(store: Store, schema: Schema | None, slots: ndarray) -> list[str]:
    """A name such as "patient P-17" for each of the `slots` [N], or "" if no log gave it one."""
    if EPISODE_ID not in store.columns:
        return [""] * len(slots)
    column = schema.roles.get("episode", "episode") if schema else "episode"
    texts = as_texts(store.columns[EPISODE_ID][slots])
    return [f"{column} {text}" if text else "" for text in texts]
