"""What the explorer tells of a step: its action by part, its inputs, and its other columns."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.batches import Batch
from ecmem.core.fields import with_tuples
from ecmem.core.masks import MASK, NEXT_MASK
from ecmem.diagnostics.columns import numbers_in
from ecmem.formats.episode_ids import EPISODE_ID
from ecmem.memory.episodic import EpisodicMemory
from ecmem.tables.actions import Choices
from ecmem.tables.features import Categorical, Feature
from ecmem.tables.schema import Schema

MAX_FIELDS = 128  # of one group

_NO_OR_YES = ("no", "yes")

Group = Literal["action", "inputs", "figures", "other"]


class StepField(NamedTuple):
    """One thing that is known of each of N steps.

    Attributes:
        name: unlike any other field's, as `obs/age` is unlike the memory's own `age`.
        title: what the page calls it, within its `group`.
        values: [N], with NaN where there is none.
        labels: if there are any, a value is an index among them.
        form: a `figure` is shown rounded, and a log's `cell` in full. A `date` is in days.
        unit: what a log wrote beside its numbers.
    """

    name: str
    title: str
    group: Group
    values: ndarray
    labels: tuple[str, ...] = ()
    form: Literal["figure", "cell", "date"] = "figure"
    unit: str = ""


def stored_fields(memory: EpisodicMemory, ids: ndarray) -> list[StepField]:
    """What is stored of those steps, in a log's own words: at most `MAX_FIELDS` of each group."""
    schema = Schema.of(memory)
    blocks = []
    for chunk in memory.graph.chunks(len(ids)):
        groups = _groups(memory.get(ids[chunk]), memory, schema)
        fields = [field for group in groups for field in islice(group, MAX_FIELDS)]
        blocks.append([field._replace(values=field.values.astype(float)) for field in fields])
    joined = []
    for pieces in zip(*blocks, strict=True):
        values = np.concatenate([piece.values for piece in pieces])
        joined.append(pieces[0]._replace(values=values))
    return joined


def count_of_inputs(memory: EpisodicMemory) -> int:
    """How many fields an observation has, with those beyond `MAX_FIELDS`."""
    obs = memory.get(memory.ids()[:1])["obs"]
    return sum(1 for _ in _inputs(obs, memory.observation_space, Schema.of(memory)))


def _groups(
    steps: Batch, memory: EpisodicMemory, schema: Schema | None
) -> list[Iterator[StepField]]:
    return [
        _action(steps["action"], memory.action_space, schema),
        _inputs(steps["obs"], memory.observation_space, schema),
        _other(steps, memory, schema),
    ]


def _action(
    action: ndarray | Batch, space: spaces.Space, schema: Schema | None
) -> Iterator[StepField]:
    actions = schema.actions if schema else None
    if isinstance(actions, Choices) and actions.space == space:
        name = f"action/{actions.name}"
        places = np.asarray(action) - actions.start
        labels = tuple(map(str, actions.labels))
        yield StepField(name, actions.name, "action", places, labels)
    elif actions and not isinstance(actions, Choices) and actions.names:
        amounts = np.reshape(np.asarray(action), (-1, len(actions.names)))
        for title, values in zip(actions.names, amounts.T, strict=True):
            yield StepField(f"action/{title}", title, "action", values, form="cell")
    else:
        yield from _numbers("action", action, "action")


def _inputs(
    obs: ndarray | Batch, space: spaces.Space, schema: Schema | None
) -> Iterator[StepField]:
    if not (schema and schema.obs_shape == space.shape and len(schema.obs_shape) == 1):
        yield from _numbers("obs", obs, "inputs")
        return
    frame = schema.decode(np.asarray(obs))
    for feature in schema.features:
        yield from _of_a_column(feature, frame[feature.name].to_numpy())


def _of_a_column(feature: Feature, cells: ndarray) -> Iterator[StepField]:
    """The fields of a log's column, from its decoded `cells` [N]."""
    field = StepField(f"obs/{feature.name}", feature.name, "inputs", cells, form="cell")
    if isinstance(feature, Categorical):
        labels = feature.labels + feature.rare
        places = {label: place for place, label in enumerate(labels)}
        values = np.array([places.get(cell, math.nan) for cell in cells], float)
        yield field._replace(values=values, labels=labels)
    elif feature.form == "date":
        days = (cells - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        yield field._replace(values=days, form="date")
    elif feature.form == "list":
        for title, values in numbers_in(feature.name, np.stack(list(cells))):
            yield field._replace(name=f"obs/{title}", title=title, values=values)
    else:
        yield field._replace(unit="days" if feature.form == "duration" else feature.unit)


def _other(steps: Batch, memory: EpisodicMemory, schema: Schema | None) -> Iterator[StepField]:
    """The flags, and the extra columns."""
    for flag in ("terminated", "truncated"):
        yield StepField(flag, flag, "other", steps[flag], _NO_OR_YES)
    pending = memory.pending()
    if len(pending):
        awaits = np.isin(steps["id"], pending)
        yield StepField("pending", "awaits a payment", "other", awaits, _NO_OR_YES)
    for key in memory.columns:
        if key == MASK and schema and schema.labels:
            for label, allowed in zip(schema.labels, steps[key].T, strict=False):
                yield StepField(f"{key}/{label}", f"{label} allowed", "other", allowed, _NO_OR_YES)
        elif key not in (NEXT_MASK, EPISODE_ID):
            for field in _numbers(key, steps[key], "other"):
                yield field._replace(name=f"extra/{field.name}")


def _numbers(name: str, rows: ndarray | Batch, group: Group) -> Iterator[StepField]:
    for title, values in numbers_in(name, with_tuples(rows)):
        yield StepField(title, title, group, values)
