"""From the files that a run is given to one memory in its environment's spaces."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ecmem.core.batches import Batch
from ecmem.core.errors import DataWarning, InputError, warn
from ecmem.core.files import as_path
from ecmem.core.settings import UNSAVED
from ecmem.core.spaces import as_gymnasium, shapes_of
from ecmem.envs.state import capture, observation_moments
from ecmem.formats.edges import Told
from ecmem.formats.source import NORMALISED, UNLINKED
from ecmem.memory.copying import copy_steps, in_shared_terms, in_terms_of
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.loading import is_log, load_memory
from ecmem.memory.summary import mean_return
from ecmem.runs.config import RunConfig
from ecmem.tables import headers
from ecmem.tables.actions import Amounts, Choices
from ecmem.tables.reading import grown_by
from ecmem.tables.schema import Schema
from ecmem.tables.sheets import is_frame

Shapes = tuple[int, ...] | dict[str, "Shapes"]  # of a space, or of the parts of a `Dict`


class Data(NamedTuple):
    memory: EpisodicMemory
    mean_return: float | None  # the mean of each file's own; None where one has no rewards


def open_data(config: RunConfig, schema: Schema | None = None) -> list[EpisodicMemory]:
    """The memories in `config.data`. Logs among them are all in the terms of one schema.

    That is the given `schema`, or else one that has the categories and actions of them all. Where
    all are tables with the same `columns`, they are read as one, so an episode may span them.
    """
    if any(isinstance(each, str) and each == UNSAVED for each in config.data):
        raise InputError("the data could not be saved; in Python, pass it again as data=")
    load = partial(
        load_memory,
        columns=config.columns or None,
        ends=config.ends or None,
        episode_length=config.episode_length or None,
        schema=schema,
    )
    is_stated = config.columns or (schema and schema.stated)
    if is_stated and not config.label_data and all(map(is_log, config.data)):
        return [load(config.data)]
    return in_shared_terms([load(each) for each in config.data])


def grown_schema(config: RunConfig, schema: Schema) -> Schema:
    """An earlier run's schema, with the new categories and actions of the logs in `config.data`."""
    told = Told(columns=headers.stated(config.columns) if config.columns else None)
    for data in config.data:
        if is_log(data):
            schema = grown_by([data if is_frame(data) else as_path(data)], told, schema)
        elif isinstance(data, EpisodicMemory):
            schema = schema.merged(Schema.of(data) or schema)
    return schema


def load_data(
    config: RunConfig,
    parts: list[EpisodicMemory],
    observation_space: spaces.Space,
    action_space: spaces.Space,
    env: object,
) -> Data:
    """One memory of the `parts` that `open_data` gave, in the spaces of the environment `env`."""
    names = [x if isinstance(x, str) else f"data[{i}]" for i, x in enumerate(config.data)]
    if len(parts) < len(names):
        names = [", ".join(names)]
    if config.held_out is None:  # there is an environment
        parts = [_with_actions_of(as_gymnasium(action_space), part) for part in parts]
    whole = _empty_memory(config, parts, as_gymnasium(observation_space), action_space)
    labels = len(parts) if config.label_data else 0
    statistics = parts[0].metadata.get(NORMALISED, [])
    wrappers = len(observation_moments(capture(env)))
    for index, (name, part) in enumerate(zip(names, parts, strict=True)):
        try:
            _require_fit(part, whole, labels)
            _require_same_scale(part, statistics, wrappers)
            if _has_channels_first(part.observation_space, whole.observation_space):
                text = f"{name}: its images are channels-first, and are transposed"
                warn(text, DataWarning)
            label = np.eye(labels)[index] if labels else None
            copy_steps(part, whole, partial(_fitted, whole, label))
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    _warn_of_actions_outside(whole)

    whole.metadata = {NORMALISED: statistics}
    whole.metadata[UNLINKED] = any(UNLINKED in part.metadata for part in parts)
    schema = Schema.of(parts[0])
    if schema and not labels:
        whole.metadata |= schema.as_metadata()
    returns = [mean_return(part) for part in parts]
    return Data(whole, None if None in returns else float(np.mean(np.array(returns))))


def _with_actions_of(space: spaces.Space, part: EpisodicMemory) -> EpisodicMemory:
    """A log's few numbers are choices, but an environment takes the numbers themselves."""
    schema = Schema.of(part)
    if not (schema and isinstance(schema.actions, Choices) and schema.actions.are_numbers):
        return part
    name = schema.actions.name
    if isinstance(space, spaces.Box) and space.shape in ((), (1,)):
        return in_terms_of(replace(schema, actions=Amounts((name,), (1,))), part)
    if isinstance(space, spaces.Discrete):
        numbers = range(space.start, space.start + space.n)
        if set(schema.actions.labels) <= set(numbers):
            return in_terms_of(replace(schema, actions=Choices.of(name, numbers)), part)
    return part


def _empty_memory(
    config: RunConfig,
    parts: list[EpisodicMemory],
    observation_space: spaces.Space,
    action_space: spaces.Space,
) -> EpisodicMemory:
    """With room for all the parts, and the extra columns that they share."""
    shared_columns = {
        name: form
        for name, form in parts[0].columns.items()
        if all(part.columns.get(name) == form for part in parts)
    }
    return EpisodicMemory(
        max(sum(map(len, parts)), 1),
        observation_space,
        action_space,
        frame_stack=config.frame_stack if isinstance(observation_space, spaces.Box) else 1,
        columns=shared_columns,
    )


def _require_same_scale(part: EpisodicMemory, statistics: list[Any], wrappers: int) -> None:
    """`statistics` are the first part's, and the run has so many NormalizeObservation wrappers."""
    own = part.metadata.get(NORMALISED, [])
    if len(own) != wrappers or own != statistics:
        raise InputError(
            f"its observations are {'normalised' if own else 'raw'}, and so on another "
            "scale than the run's or the other data's; record and train without "
            "NormalizeObservation, since the agent standardises its inputs itself"
        )


def _warn_of_actions_outside(memory: EpisodicMemory) -> None:
    bounds = memory.action_space
    if not isinstance(bounds, spaces.Box):
        return
    actions = memory.graph.store.live("action")
    slack = 1e-3 * (bounds.high - bounds.low)
    outside = np.count_nonzero((actions < bounds.low - slack) | (actions > bounds.high + slack))
    if outside:
        warn(f"{outside:,} of the data's actions lie outside {bounds}", DataWarning)


def _require_fit(part: EpisodicMemory, whole: EpisodicMemory, labels: int) -> None:
    """Refuse a part that is not of the `whole`'s spaces, once so many `labels` are appended."""
    if not len(part):
        raise InputError("it holds no steps")
    if part.action_space.shape == (0,):
        raise InputError("it holds no actions, which every agent needs")
    if part.metadata.get("n_step"):
        raise InputError("its rows are n-step sums; save single steps, and set n_step to learn")
    found = shapes_of(part.observation_space)
    wanted = shapes_of(whole.observation_space)
    if labels:
        wanted = (wanted[0] - labels,)
    if _with_channels_last(found, wanted) != wanted:
        way_out = "use the environment and the wrappers that it was recorded with"
        if isinstance(wanted, tuple) and len(wanted) == 1 and found == (wanted[0] + 1,):
            way_out = "if its last number is the time, add the wrapper AppendTime"
        raise InputError(
            f"its observations have shape {found}, and the environment's {wanted}; {way_out}"
        )
    found = shapes_of(part.action_space)
    wanted = shapes_of(whole.action_space)
    one_number_each = found in ((), (1,)) and wanted in ((), (1,))
    if found != wanted and not one_number_each:
        raise InputError(f"its actions have shape {found}, and the environment's {wanted}")


def _has_channels_first(found: spaces.Space, wanted: spaces.Space) -> bool:
    return _with_channels_last(shapes_of(found), shapes_of(wanted)) != shapes_of(found)


def _with_channels_last(found: Shapes, wanted: Shapes | None) -> Shapes:
    """The shapes that were found, with any image transposed if it then has the wanted one."""
    if isinstance(found, dict):
        parts = wanted if isinstance(wanted, dict) else {}
        return {key: _with_channels_last(part, parts.get(key)) for key, part in found.items()}
    if len(found) == 3 and wanted == (*found[1:], found[0]):
        return (*found[1:], found[0])
    return found


def _fitted(whole: EpisodicMemory, label: np.ndarray | None, steps: Batch) -> Batch:
    """A batch in the shapes of the `whole`, with any `label` [parts] after each observation."""

    def fit(rows: Any, space: Any) -> Any:
        if isinstance(rows, dict):
            return {key: fit(part, space[key]) for key, part in rows.items()}
        if label is not None:
            return np.c_[rows, np.tile(label, (len(rows), 1))]
        if _with_channels_last(rows.shape[1:], space.shape) != rows.shape[1:]:
            return np.moveaxis(rows, 1, -1)
        return rows

    action_shape = whole.action_space.shape
    if action_shape in ((), (1,)):
        steps["action"] = steps["action"].reshape(-1, *action_shape)
    return steps | {key: fit(steps[key], whole.observation_space) for key in ("obs", "next_obs")}
