"""Which inputs carry a memory's credit, and what each action earns at their values."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.fields import tuple_keys
from ecmem.credit.features import MAX_INPUTS
from ecmem.credit.fit import Finding
from ecmem.credit.misfit import Misfit
from ecmem.credit.sampling import read_segments
from ecmem.credit.steps import Inputs
from ecmem.memory.redistribution.clocks import beyond_a_curve, clock_columns
from ecmem.memory.redistribution.effects import LEVELS, Effects, range_of, same_ranges, thirds
from ecmem.memory.redistribution.slices import Reader
from ecmem.memory.redistribution.steps import StoredSteps
from ecmem.memory.redistribution.tabulating import Option, Tabulator
from ecmem.tables.actions import Choices
from ecmem.tables.features import Input
from ecmem.tables.schema import Schema

_SHUFFLED_STEPS = 1024
_AVERAGED_STEPS = 8192
_MIN_SHARE = 0.01
_CHANCE_FIT = 35  # a χ² that the fit of an idle input seldom reaches
_MAX_CHOICES = 20  # of one part of the action, the commonest, whose effects are told
_MAX_DOUBTED = 40  # columns of an observation, for each to be tried against the payments


class _Column(NamedTuple):
    """One column of the flat `obs` or `action`. Those with the same `cause` are shuffled as one."""

    cause: str
    meaning: Input


class Causes:
    """The causes of the credit in a memory, by a fit's `finding`, and in a log's own words.

    `closes` says of each slot whether its step closes a segment.
    """

    def __init__(
        self, graph: StoredSteps, finding: Finding, closes: ndarray, schema: Schema | None
    ) -> None:
        self._graph = graph
        self._finding = finding
        self._closes = closes
        self._obs = _obs_columns(graph.observation_space, schema)
        self._action = _action_columns(graph.action_space, schema)
        self._obs_names = np.array([column.cause for column in self._obs])
        self._action_names = np.array([column.cause for column in self._action])
        self._is_clock = np.zeros(len(self._obs), bool)
        if finding.model:
            self._is_clock[clock_columns(graph, closes)] = True

    def shares(self) -> dict[str, float]:
        """The permutation importance of each input that the model did not fit by chance."""
        if not self._finding.model:
            return {}
        rng = np.random.default_rng(0)
        slots = rng.integers(len(self._graph), size=_SHUFFLED_STEPS)
        inputs = Reader(self._graph).inputs(slots)
        shuffled = inputs.only(rng.permutation(len(slots)))
        usual = self._late_credit(inputs, slots)
        changes = {}
        for name in dict.fromkeys([*self._obs_names.tolist(), *self._action_names.tolist()]):
            mixed = Inputs(
                obs=np.where(self._obs_names == name, shuffled.obs, inputs.obs),
                action=np.where(self._action_names == name, shuffled.action, inputs.action),
                next_obs=np.where(self._obs_names == name, shuffled.next_obs, inputs.next_obs),
            )
            change = self._late_credit(mixed, slots) - usual
            for column in np.flatnonzero((self._obs_names == name) & self._is_clock):
                change = beyond_a_curve(change, inputs.obs[:, column], mixed.obs[:, column])
            changes[name] = float(np.var(change))

        total = sum(changes.values())
        if total <= 1e-12 * np.mean(usual**2):
            return {}
        smallest = max(_MIN_SHARE, _share_by_chance(self._finding)) * total
        if not self._finding.method:
            # It won on held-out episodes, so what half of its variance rests on is no chance fit.
            # Shuffling all inputs would change it by twice its variance.
            smallest = min(smallest, float(np.var(usual)))
        ranked = sorted(changes, key=changes.__getitem__, reverse=True)
        return {name: changes[name] / total for name in ranked if changes[name] >= smallest}

    def effects(self, causes: list[str]) -> list[Effects]:
        """A table for each input among the `causes`, with each part of the action among them.

        Each action is put to the model in the same states, as in a partial dependence plot
        (Friedman, 2001), so it gets no credit for the states in which it tends to be taken.
        """
        if not causes:
            return []
        rng = np.random.default_rng(0)
        slots = rng.permutation(len(self._graph))[:_AVERAGED_STEPS]
        inputs = Reader(self._graph).inputs(slots)
        usual = self._late_credit(inputs, slots)
        parts = {part: list(self._options(part, inputs, slots)) for part in causes}
        parts = {part: options for part, options in parts.items() if options}
        tabulator = Tabulator(inputs.obs, usual, self._misfit if parts else None)

        tables = []
        for column in _distinct(self._columns_of(causes), inputs.obs):
            meaning = self._obs[column].meaning
            tables += [tabulator.table(*part, column, meaning) for part in parts.items()]
            if not self._is_clock[column]:
                tables.append(tabulator.of_states(column, meaning))
        doubted = self._doubted_columns(causes) if parts else []
        for column in _distinct(doubted, inputs.obs):
            meaning = self._obs[column].meaning
            tried = [tabulator.table(*part, column, meaning) for part in parts.items()]
            tables += filter(Effects.varies, tried)
        if tables:
            return tables
        tables = [tabulator.in_any_state(*part) for part in parts.items()]
        # A slight mean effect of an action that matters hides one that varies.
        return [table for table in tables if table.size() > usual.std() / 2]

    def choices(self) -> ndarray | None:
        """Each slot's action in words, if an action is one choice."""
        space = self._graph.action_space
        if not isinstance(space, spaces.Discrete) or space.n > MAX_INPUTS:
            return None
        words = np.array([_choice_in_words(column.meaning) for column in self._action], object)
        return words[self._graph.store.live("action") - space.start]

    def _late_credit(self, inputs: Inputs, slots: ndarray) -> ndarray:
        """What the model says that the steps in those `slots` [N] earn late, with those inputs."""
        assert self._finding.model
        parts = self._finding.model.parts(inputs, self._graph.store.columns["terminated"][slots])
        return parts.lagged + parts.summed + np.where(self._closes[slots], parts.paying, 0.0)

    def _columns_of(self, causes: list[str]) -> list[int]:
        """The observation's columns among the `causes`."""
        return [column for cause in causes for column in _places(self._obs_names, cause)]

    def _doubted_columns(self, causes: list[str]) -> list[int]:
        """The observation's other columns, if noise in the payments could hide that one matters."""
        is_noisy = _share_by_chance(self._finding) > _MIN_SHARE
        if not (is_noisy and len(self._obs) <= _MAX_DOUBTED and self._misfit):
            return []
        return np.flatnonzero(~np.isin(self._obs_names, causes)).tolist()

    @cached_property
    def _misfit(self) -> Misfit | None:
        """What the model misses of the payments; None if it is of none."""
        model = self._finding.model
        if not (model and model.payments):
            return None
        segments = read_segments(Reader(self._graph), model.running, np.random.default_rng(0))
        return Misfit(model, segments) if segments else None

    def _options(self, part: str, inputs: Inputs, slots: ndarray) -> Iterator[Option]:
        """The commonest choices of a part of the action, or the thirds of an amount."""
        places = _places(self._action_names, part)

        def credit_with(values: ndarray) -> ndarray:
            action = inputs.action.copy()
            action[:, places] = values
            return self._late_credit(inputs._replace(action=action), slots)

        counts = inputs.action[:, places].sum(axis=0)
        for place in np.sort(places[np.argsort(-counts)[:_MAX_CHOICES]]):
            meaning = self._action[place].meaning
            values = inputs.action[:, place]
            in_segments = self._misfit.inputs.action[:, place] if self._misfit else values[:0]
            if meaning.kind == "category":
                credit = credit_with(places == place)
                in_words = _choice_in_words(meaning)
                yield Option(meaning.name, in_words, values == 1, credit, in_segments == 1)
                continue
            masks = thirds(values)
            segment_masks = same_ranges(masks, values, in_segments)
            for level, taken, took in zip(LEVELS, masks, segment_masks, strict=True):
                if taken.any():
                    drawn = np.random.default_rng(0).choice(values[taken], (len(values), 1))
                    in_words = f"{part} {range_of(meaning, values[taken])}"
                    yield Option(f"{part} {level}", in_words, taken, credit_with(drawn), took)


def _share_by_chance(finding: Finding) -> float:
    """The share of the credit that noise in the payments could put on an idle input."""
    if not (finding.tested and finding.explained):
        return 0.0
    noise_to_signal = (1 - finding.explained) / finding.explained
    return _CHANCE_FIT * noise_to_signal / finding.tested


def _places(names: ndarray, cause: str) -> ndarray:
    """The columns of that cause; none for a projection, whose columns mean nothing alone."""
    places = np.flatnonzero(names == cause)
    return places if len(places) < MAX_INPUTS else places[:0]


def _distinct(columns: list[int], obs: ndarray) -> list[int]:
    """Without the second of two categories, which says what the first did."""
    distinct = []
    opposites = set()
    for column in columns:
        values = obs[:, column]
        if values.tobytes() not in opposites:
            distinct.append(column)
        opposites.add((1 - values).tobytes())
    return distinct


def _choice_in_words(choice: Input) -> str:
    return f"{choice.column} {choice.labels[0]}"


def _obs_columns(space: spaces.Space, schema: Schema | None) -> list[_Column]:
    columns = list(_columns("obs", space))
    if schema and len(schema.inputs) == len(columns):
        return [_Column(each.name, each) for each in schema.inputs]
    return columns


def _action_columns(space: spaces.Space, schema: Schema | None) -> list[_Column]:
    columns = list(_columns("action", space))
    if not (schema and schema.actions and len(schema.actions.names) == len(columns)):
        return columns
    if isinstance(schema.actions, Choices):
        return [_category(schema.actions.name, label) for label in schema.actions.labels]
    return [_number(name) for name in schema.actions.names]


def _columns(name: str, space: spaces.Space) -> Iterator[_Column]:
    """Each column of `slices.flat`."""
    if isinstance(space, spaces.Dict):
        of_a_tuple = {key: f"{name}[{index}]" for index, key in enumerate(tuple_keys(len(space)))}
        for key, part in space.items():
            yield from _columns(of_a_tuple.get(key, f"{name}/{key}"), part)
    elif spaces.flatdim(space) > MAX_INPUTS:
        yield from [_number(name)] * MAX_INPUTS
    elif isinstance(space, spaces.Discrete):
        yield from (_category(name, space.start + place) for place in range(space.n))
    elif isinstance(space, spaces.MultiDiscrete):
        for index, (start, count) in enumerate(zip(space.start.flat, space.nvec.flat, strict=True)):
            yield from _columns(f"{name}[{index}]", spaces.Discrete(count, start=start))
    elif not space.shape:
        yield _number(name)
    else:
        yield from (_number(f"{name}[{index}]") for index in range(spaces.flatdim(space)))


def _number(name: str) -> _Column:
    return _Column(name, Input(name, name, "number"))


def _category(name: str, label: object) -> _Column:
    return _Column(name, Input(f"{name}={label}", name, "category", (str(label),)))
