"""The explorer: a map as one offline HTML page, or as part of the report.

The page holds S of the memory's M steps, each of which can be read in full. N of them are drawn.
"""

import base64
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np
from numpy import ndarray

from ecmem.core.errors import whole_number
from ecmem.core.files import write_text
from ecmem.core.structured_text import finite
from ecmem.diagnostics import page_steps
from ecmem.diagnostics.chart import Chart, Color
from ecmem.diagnostics.colours import shading, shading_of_labels
from ecmem.diagnostics.columns import SIGNED, TITLES, step_columns
from ecmem.diagnostics.frames import frames_of
from ecmem.diagnostics.page_steps import Trajectories
from ecmem.diagnostics.projection import nearest
from ecmem.diagnostics.step_fields import (
    MAX_FIELDS,
    StepField,
    count_of_inputs,
    stored_fields,
)
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.storage.episode_names import episode_names
from ecmem.tables.schema import Schema

_NEIGHBOURS = 6  # that are shown of a step
_SHADES = 64  # of a palette
_NO_VALUE = 255  # in place of a shade, as in explorer.js
_OF_A_SNAPSHOT = ("value", "error")  # the columns that follow the slider
_MAX_STEPS = 50_000  # by default, besides the map's own
_MAX_NUMBERS = 1_500_000  # in those steps, which is about 8 MB
_MAX_ROWS_THROUGH_TRAINING = 10_000  # by default, since each snapshot is a map of its own
_WHOLE_TYPES = ("uint8", "int16", "int32")

Packed = dict[str, str]  # an array's `type` and its `bytes`: little-endian, in base 64


def render(template: str, **values: object) -> str:
    """One of the templates in page/, filled in."""
    loader = jinja2.PackageLoader("ecmem.diagnostics", "page")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return pages.get_template(template).render(**values)


def write_page(chart: Chart, path: Path, color: Color = None, **options: Any) -> None:
    """Write the explorer of one map. `options` are those of `page_data`."""
    write_text(path, render("map.html", map=page_data(chart, color, **options)))


def page_data(
    chart: Chart,
    color: Color = None,
    frames: int = 300,
    training: bool | None = None,
    steps: int | None = None,
) -> dict[str, object]:
    """What explorer.js reads.

    Args:
        chart: the map.
        color: what it is coloured by at first.
        frames: the most steps to render.
        training: whether the page can slide through the run's snapshots. By default it can, for a
            map of the critic's space that is not large.
        steps: how many the page has room for, besides those that are drawn or that head its lists.
            By default 50,000, or fewer if each has many numbers.
    """
    colour_name, colour_values = chart.column(color)
    max_frames = whole_number("frames", frames, 0)
    memory = chart.memory
    all_ids = memory.ids()
    input_count = count_of_inputs(memory)
    if steps is None:
        steps = min(_MAX_STEPS, _MAX_NUMBERS // (len(TITLES) + min(input_count, MAX_FIELDS)))
    room = whole_number("steps", steps, 0)

    figures = _figures(chart)
    trajectories = Trajectories(figures)
    rows = page_steps.rows_to_hold(figures, trajectories, chart.ids - all_ids[0], room)
    ids = all_ids[rows]
    drawn = np.searchsorted(ids, chart.ids)

    fields = stored_fields(memory, ids)
    for name, values in figures.items():
        fields.append(StepField(name, TITLES[name], "figures", values[rows]))
    colour = _field_of(colour_name, colour_values, fields, drawn)
    of_the_map_alone = _further_columns(chart)
    if colour is None:
        of_the_map_alone[colour_name or "yours"] = colour_values
        colour = f"map/{colour_name or 'yours'}"
    for name, values in of_the_map_alone.items():
        of_all = np.full(len(ids), np.nan)
        of_all[drawn] = values
        fields.append(StepField(f"map/{name}", name, "other", of_all))

    to_render = _ids_to_render(chart, figures, trajectories, ids, max_frames)
    folder = chart.run.folder if chart.run else None
    return {
        "title": chart.title,
        "count": len(chart.ids),
        "held": len(memory),
        "run": folder.name if folder else None,
        "ranked": page_steps.RANKED,
        "ids": _packed(ids),
        "drawn": _packed(drawn),
        "color": colour,
        "fields": [_field(field, drawn) for field in fields],
        "inputs_left_out": max(input_count - MAX_FIELDS, 0),
        "trajectories": _trajectories(memory, trajectories, figures["trajectory"][rows]),
        "layouts": _layouts(chart, training),
        "frames": frames_of(memory, chart.run, to_render)._asdict(),
    }


def _figures(chart: Chart) -> dict[str, ndarray]:
    """Those of the memory's own columns [M] that have any value, with the critic's."""
    memory = chart.memory
    columns = dict(chart.memory_columns)
    if chart.run and "value" in chart.columns:
        ids = memory.ids()
        batches = (memory.get(ids[chunk]) for chunk in memory.graph.chunks(len(ids)))
        values: list[Any] = [chart.run.agent.expected_returns(batch) for batch in batches]
        columns["value"] = np.concatenate(values)
        columns["error"] = columns["value"] - columns["return"]
    names = dict.fromkeys(["reward", "credit", "value", "return", "error", *TITLES])
    present = [name for name in names if name in columns]
    return {name: columns[name] for name in present if np.isfinite(columns[name]).any()}


def _field_of(name: str, values: ndarray, fields: list[StepField], drawn: ndarray) -> str | None:
    """The name of the field that is the map's column of that `name` and those `values` [N]."""
    for field in fields:
        if field.name == name:
            return field.name
    for field in fields:
        if field.title == name and np.array_equal(field.values[drawn], values):
            return field.name
    return None


def _further_columns(chart: Chart) -> dict[str, ndarray]:
    """Any columns [N] that were added to the map's own."""
    usual = {*TITLES, *step_columns(chart.memory.get(chart.ids[:1]), chart.memory)}
    return {name: values for name, values in chart.columns.items() if name not in usual}


def _ids_to_render(
    chart: Chart, figures: dict[str, ndarray], trajectories: Trajectories, held: ndarray, count: int
) -> ndarray:
    """The critic's worst steps, the best trajectory, the map's slices, and then the newest."""
    all_ids = chart.memory.ids()
    worst = page_steps.furthest_from_zero(figures.get("error", np.zeros(0)))
    best = trajectories.around(trajectories.best()[0], count // 3)
    ids = np.concatenate([all_ids[worst], all_ids[best], *chart.slices[::-1], held[::-1]])
    ids = ids[np.isin(ids, held)]
    _, first_places = np.unique(ids, return_index=True)
    return ids[np.sort(first_places)][:count]


def _trajectories(
    memory: EpisodicMemory, trajectories: Trajectories, owners: ndarray
) -> dict[str, object]:
    """What is true of each whole trajectory that the page has a step of. `owners` is [S]."""
    store = memory.graph.store
    numbers = np.unique(owners)
    a_step_of_each = memory.ids()[trajectories.peaks[numbers - 1]]
    return {
        "numbers": _packed(numbers),
        "names": episode_names(store, Schema.of(memory), store.slots(a_step_of_each)),
        "lengths": _packed(trajectories.lengths[numbers - 1]),
        "paid": _packed(trajectories.paid[numbers - 1], in_full=True),
    }


def _field(field: StepField, drawn: ndarray) -> dict[str, object]:
    """A field with its values [S], and the colours of those that are `drawn` [N]."""
    values = field.values[drawn]
    if field.labels:
        colours = shading_of_labels(values, field.labels)
    else:
        colours = shading(values, signed=field.name in SIGNED, of_dates=field.form == "date")
    indices = np.minimum(colours.shades * _SHADES, _SHADES - 1)
    palette = colours.palette((np.arange(_SHADES) + 0.5) / _SHADES)
    return {
        **field._asdict(),
        "values": _packed(field.values, in_full=field.form != "figure"),
        "shades": _packed(np.nan_to_num(indices, nan=_NO_VALUE).astype(np.uint8)),
        "palette": [mpl.colors.to_hex(colour) for colour in palette],
        "ticks": colours.ticks,
        "legend": colours.titled(field.title),
    }


def _layouts(chart: Chart, training: bool | None) -> list[dict[str, object]]:
    if training is None:
        training = _has_snapshots(chart) and len(chart.ids) <= _MAX_ROWS_THROUGH_TRAINING
    if training:
        return [_layout(each, step) for step, each in chart.through_training().items()]
    return [_layout(chart, step=None)]


def _has_snapshots(chart: Chart) -> bool:
    if chart.run is None or chart.space != "critic":
        return False
    return len(chart.run.snapshots.steps()) > 1


def _layout(chart: Chart, step: int | None) -> dict[str, object]:
    """Where the points lie: at a `step` of training, or on a map that has no slider.

    Steps that are equal in the space get one place, since t-SNE leaves them slightly apart.
    """
    fields = []
    for name in _OF_A_SNAPSHOT:
        if step is not None and name in chart.columns:
            field = StepField(name, TITLES[name], "figures", chart.columns[name])
            fields.append(_field(field, drawn=np.arange(len(chart.ids))))
    _, firsts, which = np.unique(chart.features, axis=0, return_index=True, return_inverse=True)
    quality = {name: round(value, 2) for name, value in chart.quality.items()}
    return {
        "step": step,
        "fields": fields,
        "points": _packed(chart.coordinates[firsts[which.ravel()]]),
        "neighbours": _packed(nearest(chart.features, _NEIGHBOURS)),
        "quality": finite(quality),
    }


def _packed(values: ndarray, in_full: bool = False) -> Packed:
    """In the smallest type that holds them. Fractions are rounded to float32 unless `in_full`."""
    values = values.astype(float)
    with np.errstate(invalid="ignore", over="ignore"):  # a type that is too small is passed over
        exact = (
            kind
            for kind in (*_WHOLE_TYPES, "float32")
            if np.array_equal(values.astype(kind), values, equal_nan=True)
        )
        kind = next(exact, "float64")
    known = values[np.isfinite(values)]
    may_be_rounded = not in_full and np.any(known % 1) and np.abs(known).max() < 3e38
    if may_be_rounded:
        kind = "float32"
    data = values.astype(np.dtype(kind).newbyteorder("<")).tobytes()
    return {"type": kind, "bytes": base64.b64encode(data).decode()}
