"""An embedding for each step, and the steps nearest to a query."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from ecmem.errors import InputError, whole_number
from ecmem.memory.features import flatten, project, random_projection
from ecmem.memory.fields import Field, as_numbers
from ecmem.memory.graph import Batch
from ecmem.memory.sampling import SampledGraph

if TYPE_CHECKING:
    from ecmem.memory.index import VectorIndex

EmbedFunction = Callable[[Batch], Any]

_LARGEST = 1e15  # so that squared distances fit float32


@dataclass
class Embedding:
    """How steps become vectors. A file holds all of it but `function`."""

    source: str  # "obs", "obs and action" or "function"
    size: int
    seed: int
    function: EmbedFunction | None = None
    inputs: int | None = None  # the width before projection, once it is known
    projection: ndarray | None = None
    index: "VectorIndex | None" = None


class SearchedGraph(SampledGraph):
    """The neighbour-finding part of `EpisodicMemory`."""

    _embedding: Embedding | None = None

    def embed(
        self,
        embed_fn: EmbedFunction | None = None,
        *,
        size: int = 32,
        with_action: bool = False,
        seed: int = 0,
        refresh: bool = True,
    ) -> None:
        """Choose the embedding that `nearest` measures in; steps are embedded as they are needed.

        By default it is the flat observation, with the action too if `with_action`. In its place,
        `embed_fn(batch)` can give [N, D] from `obs` and `action`, as `agent.embed` does. Whatever
        is wider than `size` is projected down by a random matrix, made from `seed`.

        Call this again to refresh every step's embedding. `refresh=False` keeps those that were
        made in the same way, which hands a loaded memory its function back.
        """
        if not (embed_fn is None or callable(embed_fn)):
            raise InputError(f"embed_fn must be a function of a batch, not {embed_fn!r:.60}")
        source = "function" if embed_fn else "obs and action" if with_action else "obs"
        chosen = source, whole_number("size", size), whole_number("seed", seed, 0)
        if not refresh and (old := self._embedding) and (old.source, old.size, old.seed) == chosen:
            old.function = embed_fn
        else:
            self._embedding = Embedding(*chosen, embed_fn)

    def embeddings(self, ids: Any) -> ndarray:
        """The embeddings [N, D] of those steps."""
        ids = self._store.ids(self._live_slots(ids))
        store = self._index().store
        return store.columns["vector"][store.slots(ids)]

    def nearest(
        self, obs: Any, k: int = 1, *, action: Any = None, probes: int = 16
    ) -> dict[str, ndarray]:
        """The `id` and `distance` of the `k` live steps nearest to each query, nearest first.

        Each is [N, k] for a batch of observations, and [k] for one. Among more than 4,096 steps
        the search scans only `probes` of about √len cells, and may miss a neighbour.
        """
        k, probes = whole_number("k", k), whole_number("probes", probes)
        if k > len(self):
            raise InputError(f"cannot find {k} neighbours among {len(self)} steps; add steps")
        rows = _rows_of(obs, self.observation_space)
        batch = {}
        for name, fields, value in (("obs", self._obs, obs), ("action", self._action, action)):
            if value is not None or name == "obs":
                single = rows is None
                batch[name] = (
                    fields.batch_of_one(value)
                    if single
                    else fields.nest(fields.flatten(value, rows))
                )
        if self._embedding is None:
            self.embed(with_action=action is not None)
        if action is not None and self._chosen().source == "obs":
            raise InputError("this embedding has no action in it; call embed(with_action=True)")
        index = self._index()
        ids, distances = index.search(self._vectors(batch, 1 if rows is None else rows), k, probes)
        first = 0 if rows is None else slice(None)
        return {"id": ids[first], "distance": distances[first]}

    def update(self, ids: Any, **columns: Any) -> None:
        super().update(ids, **columns)
        if "action" in columns and self._embedding and self._embedding.source != "obs":
            self._embedding.index = None

    def _chosen(self) -> Embedding:
        self._embedding = self._embedding or Embedding("obs", 32, 0)
        return self._embedding

    def _index(self) -> "VectorIndex":
        """The index, holding the live steps and no others."""
        from ecmem.memory.index import VectorIndex  # Faiss is slow to load

        embedding, store = self._chosen(), self._store
        index = embedding.index
        if index and index.store.next_id <= store.first_id:
            index = None
        if not len(self):
            raise InputError("an empty memory has no embeddings; add steps first")
        new = np.arange(index.store.next_id if index else store.first_id, store.next_id)
        parts = [
            self._vectors(self._read_inputs(store.slots(part)), len(part))
            for part in np.split(new, range(self._batch_rows(), len(new), self._batch_rows()))
            if len(part)
        ]
        if index is None:
            index = VectorIndex(self.capacity, parts[0].shape[1], store.first_id, store.directory)
        if parts:
            index.add(np.concatenate(parts))
        embedding.index = index
        return index

    def _read_inputs(self, slots: ndarray) -> Batch:
        actions = self._action.nest(self._store.read(self._action.fields, slots))
        return {"obs": self._obs.nest(self._links.obs(slots)), "action": actions}

    def _vectors(self, batch: Batch, rows: int) -> ndarray:
        embedding = self._chosen()
        try:
            features = as_numbers("embed_fn's result", self._features(batch))
        except KeyError as error:
            if error.args != ("action",) or "action" in batch:
                raise
            raise InputError("this embedding has the action in it; pass action= too") from None
        if features.ndim != 2 or not features.shape[1]:
            raise InputError(f"embed_fn gave shape {features.shape}, but needs ({rows}, D)")
        inputs = embedding.inputs or features.shape[1]
        features = Field.of("an embedding", ("f4", (inputs,))).check(features, rows)
        if features.size and np.abs(features).max() > _LARGEST:
            raise InputError(f"an embedding holds a number beyond {_LARGEST:g}; scale it down")
        if embedding.inputs is None:
            rng = np.random.default_rng(embedding.seed)
            embedding.inputs = inputs
            embedding.projection = random_projection(inputs, embedding.size, rng)
        return project(features, embedding.projection)

    def _features(self, batch: Batch) -> Any:
        embedding = self._chosen()
        if embedding.source == "function":
            if embedding.function is None:
                raise InputError(
                    "a function made this memory's embeddings, and a file cannot hold it; "
                    "call embed(embed_fn) again"
                )
            return embedding.function(batch)
        features = flatten(self.observation_space, batch["obs"])
        if embedding.source == "obs":
            return features
        return np.concatenate([features, flatten(self.action_space, batch["action"])], axis=1)


def _rows_of(value: Any, space: Any) -> int | None:
    """How many of a space's values there are, or None for a single one."""
    if space.shape is None:  # a Dict, whose keys are checked later
        if not isinstance(value, Mapping):
            return len(value) if isinstance(value, list | tuple) else None
        key = next(iter(space.spaces))
        return _rows_of(value[key], space[key]) if key in value else None
    array = as_numbers("obs", value)
    return len(array) if array.ndim > len(space.shape) else None
