"""What a log's columns mean. Every later table comes in through it, and every name goes out."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from gymnasium import spaces
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike

from ecmem import migrations
from ecmem.core.batches import Batch
from ecmem.core.errors import InputError
from ecmem.core.masks import MASKS
from ecmem.formats.edges import Told
from ecmem.formats.source import LEGEND, NAMES
from ecmem.tables.actions import Actions, Amounts, Choices, fit_actions, grown_choices, read_masks
from ecmem.tables.columns import joined
from ecmem.tables.features import (
    Categorical,
    Feature,
    Input,
    Numeric,
    fit_feature,
    holds_dates,
    merged,
)
from ecmem.tables.headers import Roles, listed, used
from ecmem.tables.labels import Label
from ecmem.tables.numerals import Numerals
from ecmem.tables.sheets import Sheet, Table, is_frame, sheet_of_frame, sheet_of_row
from ecmem.tables.texts import key_of

if TYPE_CHECKING:
    from pandas import DataFrame

Rows = Any  # a frame of pandas or Polars, or one row: a dict, a Series, or a list of its cells


class Described(Protocol):
    """An `EpisodicMemory` is one."""

    metadata: dict[str, Any]
    observation_space: Any
    action_space: Any


@dataclass(frozen=True)
class Schema:
    """A log's roles, names, types, categories and action labels.

    It is fitted once, to the first table, and kept as plain data in the memory's `metadata`:

        schema = Schema.of(memory)              # None unless the memory was read from a table
        obs = schema.encode(frame)              # [N, D], by the columns' names
        frame = schema.decode(obs)              # and back
        schema.actions.decode(stored_actions)   # the log's own labels; `encode` goes back
        schema.inputs[3].condition(0.5, True)   # "ward is north"

    `load_memory(later, schema=schema)` reads a later log through it, and `cases.read_cases` reads
    rows that await an action.

    Attributes:
        roles: which columns hold what, as in `columns`.
        features: one for each column of `obs`.
        actions: `Choices` or `Amounts`, or None if the log has no actions.
        stated: whether the user named the columns. If not, they have the usual names.
        ends: what the user said that an episode's last row means.
        episode_length: the most rows of an episode, if the user said.
        day_first: whether a `time` such as 03/04/2024 begins with the day, if that is known.
        numerals: the decimal mark and the sizes of each column of numbers, by `key_of` its name.
    """

    roles: Roles
    features: tuple[Feature, ...]
    actions: Actions | None
    stated: bool = True
    ends: str | None = None
    episode_length: int | None = None
    day_first: bool | None = None
    numerals: Mapping[str, Numerals] = field(default_factory=dict)

    @classmethod
    def fit(cls, table: Table, roles: Roles, told: Told, notes: list[str]) -> "Schema":
        """The schema of a first table. Whatever has to be assumed is added to the `notes`."""
        names = listed(roles["obs"])
        next_names = listed(roles.get("next_obs", []))
        if next_names and len(next_names) != len(names):
            raise InputError(f"{table.source} has not as many columns for next_obs as for obs")
        categorical = set(map(key_of, roles.get("categorical", ())))
        features = []
        for place, name in enumerate(names):
            cells = joined([table[each] for each in [name, *next_names[place : place + 1]]])
            features.append(fit_feature(cells, key_of(name) in categorical))
        stated = bool(told.columns)
        return cls(
            roles=roles,
            features=tuple(features),
            actions=fit_actions(table, roles, stated, notes) if "action" in roles else None,
            stated=stated,
            ends=told.ends,
            episode_length=told.length,
            day_first=table[roles["time"]].day_comes_first() if "time" in roles else None,
            numerals=fit_numerals(table, roles),
        )

    # As plain data

    @classmethod
    def of(cls, memory: Described) -> "Schema | None":
        """The schema that a memory was read by, or None if it was not read from a table."""
        if LEGEND not in memory.metadata:
            return None
        stored = migrations.schema(
            memory.metadata[LEGEND],
            memory.metadata.get(NAMES, {}),
            memory.observation_space,
            memory.action_space,
        )
        return cls.from_dict(stored)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Schema":
        features: list[Feature] = []
        for fields in map(_with_tuples, stored["features"]):
            features.append(Categorical(**fields) if "labels" in fields else Numeric(**fields))
        actions: Actions | None = None
        if stored["actions"]:
            fields = _with_tuples(stored["actions"])
            actions = Choices(**fields) if "labels" in fields else Amounts(**fields)
        numerals = {key: Numerals(**fields) for key, fields in stored.get("numerals", {}).items()}
        return cls(
            roles=stored["columns"],
            features=tuple(features),
            actions=actions,
            stated=stored["stated"],
            ends=stored["ends"],
            episode_length=stored["episode_length"],
            day_first=stored["day_first"],
            numerals=numerals,
        )

    def as_dict(self) -> dict[str, Any]:
        """Plain values, fit for JSON."""
        return {
            "columns": self.roles,
            "features": [_with_lists(asdict(feature)) for feature in self.features],
            "actions": _with_lists(asdict(self.actions)) if self.actions else None,
            "categories": self.categories,
            "stated": self.stated,
            "ends": self.ends,
            "episode_length": self.episode_length,
            "day_first": self.day_first,
            "numerals": {key: each._asdict() for key, each in self.numerals.items()},
        }

    def as_metadata(self) -> dict[str, Any]:
        """What a memory's `metadata` needs, for `Schema.of` to give this back."""
        names = {"obs": self.input_names}
        if self.actions and self.actions.names:
            names["action"] = self.actions.names
        return {LEGEND: self.as_dict(), NAMES: names}

    # Names that go out

    @cached_property
    def inputs(self) -> list[Input]:
        """What each of the D numbers of an encoded observation is."""
        return [each for feature in self.features for each in feature.inputs]

    @property
    def input_names(self) -> list[str]:
        return [each.name for each in self.inputs]

    @property
    def labels(self) -> list[Label] | None:
        """The log's own name for each action of the `Discrete` space, or None for amounts."""
        return list(self.actions.labels) if isinstance(self.actions, Choices) else None

    @property
    def categories(self) -> dict[str, list[Label]]:
        """The labels of each column that has some. Actions that are their own numbers have none."""
        categories: dict[str, list[Label]] = {}
        for feature in self.features:
            if isinstance(feature, Categorical):
                categories[feature.name] = [*feature.labels, *feature.rare]
        if isinstance(self.actions, Choices) and not self.actions.are_stored_as_they_are:
            categories[self.actions.name] = list(self.actions.labels)
        return categories

    @property
    def obs_shape(self) -> tuple[int, ...]:
        """(D,), except that one column under a usual name keeps the shape of its cells."""
        first = self.features[0]
        if isinstance(self.roles["obs"], str) and isinstance(first, Numeric):
            return (len(self.inputs),) if first.marks_empty else first.shape
        return (len(self.inputs),)

    @property
    def action_space(self) -> spaces.Space | None:
        return self.actions.space if self.actions else None

    def decode(self, obs: ndarray) -> "DataFrame":
        """A frame of the log's own columns, from encoded observations [N, D]."""
        import pandas as pd  # slow to load

        flat = np.reshape(obs, (len(obs), len(self.inputs)))
        ends = np.cumsum([len(feature.inputs) for feature in self.features])
        blocks = np.split(flat, ends[:-1], axis=1)
        pairs = zip(self.features, blocks, strict=True)
        return pd.DataFrame({feature.name: feature.decode(block) for feature, block in pairs})

    # Rows that come in

    def is_rows(self, obs: object) -> bool:
        """Whether an observation is in the log's own terms, and is not encoded already."""
        if isinstance(obs, list | tuple):
            return any(isinstance(cell, str | Mapping) for cell in obs)
        if _is_series(obs):
            return any(isinstance(name, str) for name in obs.index)  # type: ignore[attr-defined]
        return isinstance(obs, Mapping) or is_frame(obs)

    def is_one_row(self, rows: Rows) -> bool:
        if isinstance(rows, list | tuple):
            return not isinstance(rows[0], Mapping)
        return not is_frame(rows) and not isinstance(rows, Table)

    def table_of(self, rows: Rows) -> Table:
        """A frame, a list of dicts or one row, as a table."""
        if isinstance(rows, Table):
            return rows
        return Table([self._sheet_of(rows).following(self.numerals)])

    def _sheet_of(self, rows: Rows) -> Sheet:
        if is_frame(rows):
            return sheet_of_frame(rows)
        if not self.is_one_row(rows):
            import pandas as pd  # slow to load

            return sheet_of_frame(pd.DataFrame(rows), "the rows")
        if isinstance(rows, list | tuple):
            names = listed(self.roles["obs"])
            if len(rows) != len(names):
                raise InputError(f"a row needs a cell for each of {', '.join(names):.200}")
            rows = dict(zip(names, rows, strict=True))
        return sheet_of_row(rows)

    def encode(
        self,
        rows: Rows,
        notes: list[str] | None = None,
        names: Sequence[str] | None = None,
        dtype: DTypeLike | None = None,
    ) -> ndarray:
        """The observations [N, D] of some rows. One row gives [1, D].

        An empty number is filled with the first table's median, and a new category counts as none
        of the known ones.

        Args:
            rows: a frame, a `Table`, a list of dicts, or one row. Other columns are passed over.
            notes: a list that is told of such cells.
            names: the columns to read, one for each feature, if they are not those of `obs`.
            dtype: by default float32, unless that would blur a column.
        """
        table = self.table_of(rows)
        notes = [] if notes is None else notes
        if not len(table):
            return np.zeros((0, *self.obs_shape), np.float32)
        names = names or listed(self.roles["obs"])
        pairs = zip(self.features, names, strict=True)
        blocks = [feature.encode(table[name], notes) for feature, name in pairs]
        if dtype is None:
            dtype = np.float32 if self.stated and _fit_float32(blocks) else float
        obs = np.concatenate([block.T for block in blocks], dtype=dtype)
        return np.ascontiguousarray(obs.T).reshape(-1, *self.obs_shape)

    def masks(self, rows: Rows) -> ndarray | None:
        """Which actions [N, A] the rows' own mask columns allow, or None if they have none.

        A row whose mask cells are all empty allows every action.
        """
        if "action_mask" not in self.roles:
            return None
        table = self.table_of(rows)
        role = self.roles["action_mask"]
        if not any(name in table for name in listed(role)):
            return None
        own = read_masks(table, role)
        unmasked = np.logical_and.reduce([table[name].empty() for name in listed(role)])
        if unmasked.all():
            return None
        return self._in_order_of_actions(own) | unmasked[:, None]

    def as_request(self, obs: Any, mask: Any) -> tuple[Any, Any]:
        """The observations and masks for a policy, from any that are in the log's own terms.

        Rows become [N, D], or [D] if there is one, and obey both their own mask columns and the
        `mask`. That may be those columns, by name or as an array in their order.
        """
        by_name = self.is_rows(obs)
        if self.is_rows(mask):
            mask = self._masks_named(mask)
        elif by_name and mask is not None and "action_mask" in self.roles:
            mask = self._in_order_of_actions(np.asarray(mask))
        if not by_name:
            return obs, mask
        table = self.table_of(obs)
        encoded = self.encode(table)
        own = self.masks(table)
        if own is not None:
            mask = own if mask is None else _both(own, mask)
        if self.is_one_row(obs):
            return encoded[0], None if mask is None else np.ravel(mask)
        return encoded, mask

    def _masks_named(self, rows: Rows) -> ndarray:
        masks = None if isinstance(rows, list | tuple) else self.masks(rows)
        if masks is None:
            raise InputError(
                "mask must be a 0 or 1 for each action, or hold the log's action_mask columns"
            )
        return masks[0] if self.is_one_row(rows) else masks

    def _in_order_of_actions(self, own: ndarray) -> ndarray:
        """Masks [..., A] from masks [..., W] in the order of the log's own."""
        if not isinstance(self.actions, Choices):
            raise InputError("an action mask needs actions that are choices, and not amounts")
        places = self.actions.mask_places
        if places is None:
            return own
        if not own.ndim or own.shape[-1] <= max(places):
            raise InputError(f"an action mask needs a 0 or 1 for each of {max(places) + 1} actions")
        return own[..., list(places)]

    # Two logs

    def renamed(self, roles: Roles, told: Told) -> "Schema":
        """This schema, for a table whose columns have other `roles`, as the user has `told`.

        Observations are matched by name. If the two logs share no name, they are in the same order.
        """
        own = [key_of(feature.name) for feature in self.features]
        given = [key_of(name) for name in listed(roles["obs"])]
        unshared = sorted(set(own) ^ set(given))
        if unshared and (set(own) & set(given) or len(own) != len(given)):
            raise InputError(f"only one of the two logs has {unshared[0]!r} among its observations")
        roles = dict(roles)
        if not unshared and given != own:
            for role in roles.keys() & {"obs", "next_obs"}:
                roles[role] = [roles[role][given.index(key)] for key in own]
        actions = self.actions
        if "action" in roles and actions:
            actions = actions.renamed(listed(roles["action"]))
        return replace(
            self,
            roles=roles,
            actions=actions,
            stated=bool(told.columns),
            ends=told.ends,
            episode_length=told.length,
        )

    def grown(self, table: Table, roles: Roles) -> "Schema":
        """This schema, with what is new in a later table: categories, empty cells and actions."""
        reader = self.renamed(roles, Told())
        pairs = zip(self.features, listed(reader.roles["obs"]), strict=True)
        features = tuple(feature.grown(table[name]) for feature, name in pairs)
        actions = self.actions
        if isinstance(reader.actions, Choices) and "action" in roles:
            grown = grown_choices(reader.actions, table, roles)
            actions = grown.renamed(listed(self.roles["action"]))
        return replace(self, features=features, actions=actions)

    def reads_like(self, other: "Schema") -> bool:
        """Whether both give each input and each stored action the same meaning."""
        return self.inputs == other.inputs and _meaning(self.actions) == _meaning(other.actions)

    def recoded(self, steps: Batch, other: "Schema") -> Batch:
        """A batch of a memory that was read by the `other` schema, as this one would have it."""
        steps = dict(steps)
        if self.inputs != other.inputs:
            reader = self.renamed({"obs": listed(other.roles["obs"])}, Told())
            for key in ("obs", "next_obs"):
                rows = other.decode(steps[key])
                steps[key] = self.encode(rows, names=reader.roles["obs"], dtype=float)
        if not (self.actions and other.actions):
            return steps
        actions = other.actions.decode(steps["action"])
        if isinstance(self.actions, Amounts) and isinstance(other.actions, Amounts):
            own = list(map(key_of, self.actions.names))
            theirs = list(map(key_of, other.actions.names))
            if own and sorted(own) == sorted(theirs):
                actions = actions[:, [theirs.index(name) for name in own]]
        steps["action"] = self.actions.encode(actions)
        if isinstance(self.actions, Choices) and isinstance(other.actions, Choices):
            places = other.actions.places_of(self.actions.labels)
            for key in steps.keys() & MASKS:
                steps[key] = steps[key][:, places] & (places >= 0)
        return steps

    def merged(self, other: "Schema") -> "Schema":
        """This schema, with all of the other's categories and actions too."""
        theirs = {key_of(feature.name): feature for feature in other.features}
        names = self.renamed({"obs": listed(other.roles["obs"])}, Told()).roles["obs"]
        pairs = zip(self.features, names, strict=True)
        features = tuple(merged(feature, theirs[key_of(name)]) for feature, name in pairs)
        actions = self.actions
        if isinstance(actions, Choices) and isinstance(other.actions, Choices):
            actions = actions.merged(other.actions)
        elif isinstance(actions, Choices) and isinstance(other.actions, Amounts):
            actions = other.actions
        numerals = dict(other.numerals)
        for key, own in self.numerals.items():
            if own.decimal or key not in numerals:
                numerals[key] = own
        return replace(self, features=features, actions=actions, numerals=numerals)


def fit_numerals(table: Table, roles: Roles) -> dict[str, Numerals]:
    """How a first table writes each of the roles' columns of numbers, by `key_of` its name."""
    labels = [*listed(roles.get("episode", [])), *roles.get("categorical", [])]
    label_keys = set(map(key_of, labels))
    fitted = {}
    for name in used(roles):
        if key_of(name) in label_keys or name not in table:
            continue
        column = table[name]
        if column.holds_lists() or column.holds("m") or holds_dates(column):
            continue
        numerals = column.numerals()
        if numerals:
            fitted[key_of(name)] = numerals
    return fitted


def _both(own: ndarray, mask: ArrayLike) -> ndarray:
    """What the rows' `own` masks [N, A] allow, and the `mask` [A] or [N, A] too."""
    given = np.asarray(mask)
    if given.shape not in (own.shape, own.shape[1:]):
        raise InputError(f"mask has the shape {given.shape}, and the rows' own masks {own.shape}")
    return own & (given != 0)


def _meaning(actions: Actions | None) -> object:
    if isinstance(actions, Choices):
        return actions.labels, actions.start
    return actions


def _is_series(obs: object) -> bool:
    return hasattr(obs, "iloc") and not is_frame(obs)


def _fit_float32(blocks: list[ndarray]) -> bool:
    """Whether rounding to float32 is slight beside each input's spread. Blocks are [N, inputs]."""
    sample = np.hstack([block[:: len(block) // 1000 + 1] for block in blocks], dtype=float)
    if np.abs(sample).max() > 1e30:
        return False
    rounding = np.abs(sample - sample.astype(np.float32)).max(axis=0)
    return bool((rounding <= 1e-4 * sample.std(axis=0) + 1e-6).all())


def _with_lists(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: list(x) if isinstance(x, tuple) else x for name, x in fields.items()}


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
