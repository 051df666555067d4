"""The page of `ecmem explain`, which is also a part of the report."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.core.files import PathLike, as_path, write_text
from ecmem.diagnostics.explorer import render
from ecmem.diagnostics.figures import COLOURS
from ecmem.memory.redistribution.effects import ANY, Effects, verdicts
from ecmem.memory.redistribution.explanation import Explanation

_MAX_TABLES = 6  # of the actions' effects, and of the states'
# A table is left out if its effects are below these shares of the greatest.
_SLIGHT_OF_ACTIONS = 0.1  # among the actions
_SLIGHT_OF_STATES = 0.3  # among all
_MAX_DRAWN_STEPS = 400  # of an episode
_ACTION_COLOURS = COLOURS[:-1]  # black would be lost on a dark page


class _Cell(NamedTuple):
    text: str
    side: str  # "gain", "loss" or "none"
    strength: float  # from 0 to 1
    margin: str = ""  # of its 95% interval, unless that is too small to show


class _Table(NamedTuple):
    conditions: list[str]
    rows: list[tuple[str, list[_Cell]]]


class _Bars(NamedTuple):
    """A bar chart in a square of side 1, with y downwards."""

    paths: dict[str, str]  # of SVG, by colour
    zero: float
    low: str
    high: str


class _Episode(NamedTuple):
    title: str
    first_step: int  # that is drawn, counted from 1
    last_step: int
    paid: _Bars
    credit: _Bars


def write_explanation(explanation: Explanation, out: PathLike) -> None:
    """Write the page of `ecmem explain`."""
    file = html_path(out)
    write_text(file, render("explanation.html", credit=credit_data(explanation, pictures=4)))


def html_path(out: PathLike) -> Path:
    file = as_path(out)
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot write a report to {file}; end its name in .html")
    return file


def credit_data(explanation: Explanation, pictures: int) -> dict[str, object]:
    """What credit.html shows, with so many `pictures` of episodes."""
    of_actions = [table for table in explanation.tables if table.part != ANY]
    of_states = [table for table in explanation.tables if table.part == ANY]
    greatest = max((table.size() for table in explanation.tables), default=0.0)
    best_action = max((table.size() for table in of_actions), default=0.0)
    colours = _colours_of_actions(explanation)
    are_single_steps = {episode.shape[1] for episode in explanation.episodes} == {1}
    return {
        **vars(explanation),
        "are_single_steps": are_single_steps,
        "verdicts": verdicts(explanation.tables),
        "of_actions": _tables(
            of_actions, scale=greatest, at_least=_SLIGHT_OF_ACTIONS * best_action
        ),
        "of_states": _tables(of_states, scale=greatest, at_least=_SLIGHT_OF_STATES * greatest),
        "colours": colours,
        "pictures": [] if are_single_steps else _episodes(explanation, pictures, colours),
    }


def _tables(all_effects: list[Effects], scale: float, at_least: float) -> list[_Table]:
    """The tables of the greatest effects, on one scale."""
    ranked = sorted(all_effects, key=Effects.size, reverse=True)[:_MAX_TABLES]
    return [_table(effects, scale) for effects in ranked if effects.size() > at_least]


def _table(effects: Effects, scale: float) -> _Table:
    levels = [level for level, condition in enumerate(effects.conditions) if condition]
    conditions = [effects.conditions[level] for level in levels]
    if effects.input == ANY:
        levels = [0]
        conditions = ["in any state"]
    rows = []
    advantages = effects.advantages()
    margins = effects.margins()
    for row, action in enumerate(effects.actions_in_words):
        cells = [_cell(advantages[row, level], margins[row, level], scale) for level in levels]
        rows.append((action, cells))
    return _Table(conditions, rows)


def _cell(advantage: float, margin: float, scale: float) -> _Cell:
    """A signed number, to the precision at which `scale` has three digits, or `margin` two."""
    if not np.isfinite(advantage):
        return _Cell("hardly taken", "none", 0.0)
    decimals = max(2 - math.floor(math.log10(max(scale, 10 * margin))), 0)
    spread = f"± {margin:,.{decimals}f}" if round(margin, decimals) else ""
    if round(advantage, decimals) == 0:
        return _Cell("0", "none", 0.0, spread)
    text = f"{advantage:+,.{decimals}f}".replace("-", "\N{MINUS SIGN}")
    if abs(advantage) <= margin:
        return _Cell(text, "none", 0.0, spread)
    return _Cell(text, "gain" if advantage > 0 else "loss", abs(advantage) / scale, spread)


def _colours_of_actions(explanation: Explanation) -> dict[str, str]:
    """A colour for each action that was taken, if they are a few choices."""
    actions = sorted({action for episode in explanation.choices for action in episode})
    if len(actions) > len(_ACTION_COLOURS):
        return {}
    return dict(zip(actions, _ACTION_COLOURS, strict=False))


def _episodes(explanation: Explanation, count: int, colours: dict[str, str]) -> list[_Episode]:
    """Pictures of so many episodes, on the same scales."""
    numbers = _best_and_worst(explanation.episodes, count)
    shown = {number: explanation.episodes[number][:, -_MAX_DRAWN_STEPS:] for number in numbers}
    if not shown:
        return []
    all_paid, all_credit = np.hstack(list(shown.values()))
    pictures = []
    for number, (paid, credit) in shown.items():
        plain = ["currentColor"] * len(paid)
        by_action = plain
        if colours:
            by_action = [colours[action] for action in explanation.choices[number][-len(paid) :]]
        rewards = explanation.episodes[number][0]
        name = explanation.names[number]
        if not name:
            name = f"trajectory {number + 1}"
        picture = _Episode(
            title=f"{name}, paid {rewards.sum():.4g}",
            first_step=len(rewards) - len(paid) + 1,
            last_step=len(rewards),
            paid=_bars(paid, plain, scale=all_paid),
            credit=_bars(credit, by_action, scale=all_credit),
        )
        pictures.append(picture)
    return pictures


def _best_and_worst(episodes: list[ndarray], count: int) -> list[int]:
    """The best and the worst paid in turn, by number, of those with any payment or credit."""
    numbers = [number for number, episode in enumerate(episodes) if episode.any()]
    if len(numbers) > 1 and numbers[-1] == len(episodes) - 1:
        numbers.pop()  # it may be open
    rising = sorted(numbers, key=lambda number: episodes[number][0].sum())
    chosen: list[int] = []
    while rising and len(chosen) < count:
        chosen.append(rising.pop(0 if len(chosen) % 2 else -1))
    return chosen


def _bars(values: ndarray, colours: list[str], scale: ndarray) -> _Bars:
    """A bar of its own colour for each of `values` [T], on an axis that spans 0 and `scale`."""
    low = min(scale.min(), 0.0)
    high = max(scale.max(), 0.0)
    span = high - low if high > low else 1.0
    zero = high / span
    width = 1 / len(values)
    paths = dict.fromkeys(colours, "")
    for step, (value, colour) in enumerate(zip(values, colours, strict=True)):
        left = (step + 0.1) * width
        paths[colour] += f"M{left:.4f} {zero:.3f}v{-value / span:.3f}h{0.8 * width:.4f}V{zero:.3f}z"
    return _Bars(paths, zero, low=f"{low:.3g}", high=f"{high:.3g}")
