"""A fixed set of features of one step, for the models of a reward that are linear."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy import ndarray

from ecmem.credit.steps import Inputs
from ecmem.fitting.regression import Design

MAX_INPUTS = 400  # a wider observation, such as an image, is projected to so many
ROWS_AT_ONCE = 1024

# The most inputs that get each kind of feature. Beyond them, `search` finds the ones that matter.
_MAX_CHANGES = 128
_MAX_CURVED = 40
_MAX_PAIRED = 12
_MAX_PRODUCTS = 160

_KNOTS = (0.0, -1.0, 1.0, -0.5, 0.5)  # in deviations; a wide input gets the first three
_RANDOM_HINGES = 48

# Each kind of feature, with the share of a reward that it is expected to explain.
_PRIORS = {
    "constant": 1.0,
    "middle": 1.0,
    "before": 1.0,
    "change": 0.1,
    "action": 0.1,
    "action squared": 0.1,
    "action hinges": 0.02,
    "products": 0.1,
    "random": 0.05,
    "curved": 0.05,
    "curved change": 0.02,
    "pairs": 0.05,
    "ending": 100.0,
    "state at the ending": 100.0,
}
OF_THE_STATE = ("middle", "before")
OF_THE_ACTION = ("action", "action squared", "action hinges", "products")
OF_ALL_INPUTS = ("random", "pairs")
OF_AN_ENDING = ("ending", "state at the ending")


class StepFeatures:
    """Functions φ of a step's standardised observation s, next observation s' and action a.

    A function h of the observation appears as (h(s) + h(s')) / 2 and as h(s') - h(s), so that both
    a rate, such as speed, and a potential, such as the way to a goal, are one feature each. What an
    action does depends on s, so there are their products. A terminated step has further features,
    for what an ending pays.

    Nothing here is a matrix product, whose rounding would depend on the other rows of a batch.
    """

    def __init__(self, state: dict) -> None:
        self.state = state
        obs = np.zeros((0, len(state["obs"]["read"])), np.float32)
        action = np.zeros((0, len(state["action"]["read"])), np.float32)
        blocks = self._blocks(Inputs(obs, action, obs), np.zeros(0, bool))
        widths = [block.shape[1] for block in blocks]
        priors = [_PRIORS[kind] for kind in state["kinds"]]
        self.kinds = np.repeat(state["kinds"], widths)
        self._groups = np.repeat(np.arange(len(widths)), widths)
        self._priors = np.repeat(priors / np.maximum(widths, 1), widths)

    @classmethod
    def scaled_to(cls, inputs: Inputs) -> "StepFeatures":
        """Features that are standardised by those steps."""
        obs = _scaling(np.r_[inputs.obs, inputs.next_obs])
        action = _scaling(inputs.action)
        changes = _standardised(inputs.next_obs, obs) - _standardised(inputs.obs, obs)
        kinds = _affordable_kinds(
            inputs=obs["read"].sum(),
            actions=action["read"].sum(),
            are_flags=bool(np.isin(inputs.action, (0, 1)).all()),
        )
        pace = np.maximum(changes.std(axis=0), 1e-3)
        return cls({"obs": obs, "action": action, "pace": pace, "kinds": kinds})

    def __call__(self, inputs: Inputs, terminated: ndarray) -> ndarray:
        """Float32 [N, F]."""
        return np.concatenate(self._blocks(inputs, terminated), axis=1)

    def in_blocks(self, inputs: Inputs, terminated: ndarray) -> Iterator[tuple[slice, ndarray]]:
        """The features of a few rows at a time, each with the rows that it is of."""
        for begin in range(0, len(terminated), ROWS_AT_ONCE):
            rows = slice(begin, begin + ROWS_AT_ONCE)
            yield rows, self(inputs.only(rows), terminated[rows])

    def design(self, rows: ndarray) -> Design:
        """The regression on rows [N, F] of these features, or of their sums."""
        return Design(rows, self._groups, self._priors)

    def arrivals(self, next_obs: ndarray) -> Design:
        """The observations that steps led to, if their features do not already hold them."""
        rows = _standardised(next_obs, self.state["obs"])
        width = MAX_INPUTS if "before" in self.kinds else 0
        return Design.of_one_kind(rows[:, :width], prior=1 / MAX_INPUTS)

    def _blocks(self, inputs: Inputs, terminated: ndarray) -> list[ndarray]:
        before = _standardised(inputs.obs, self.state["obs"])
        after = _standardised(inputs.next_obs, self.state["obs"])
        action = _standardised(inputs.action, self.state["action"])
        pace = self.state["pace"]
        middle = (before + after) / 2
        change = (after - before) / pace
        constant = np.ones((len(before), 1), np.float32)
        ended = terminated[:, None].astype(np.float32)
        earlier = before
        later = after
        if "curved" in self.state["kinds"]:
            earlier = np.c_[before**2, _hinges(before)]
            later = np.c_[after**2, _hinges(after)]
        makers: dict[str, Callable[[], ndarray]] = {
            "constant": lambda: constant,
            "middle": lambda: middle,
            "before": lambda: before,
            "change": lambda: change,
            "action": lambda: action,
            "action squared": lambda: action**2,
            "action hinges": lambda: _hinges(action),
            "products": lambda: _products(before, action),
            "random": lambda: _random_hinges(np.c_[constant, middle, action, change]),
            "curved": lambda: (earlier + later) / 2,
            "curved change": lambda: (later - earlier) / np.resize(pace, later.shape[1]),
            "pairs": lambda: _pairs(np.c_[middle, action]),
            "ending": lambda: ended,
            "state at the ending": lambda: ended * np.c_[after, after**2, change],
        }
        return [makers[kind]() for kind in self.state["kinds"]]


def _affordable_kinds(inputs: int, actions: int, are_flags: bool) -> list[str]:
    """The kinds of feature that give a few hundred columns at most."""
    kinds = ["constant", "action", "random", "ending"]
    if inputs <= _MAX_CHANGES:
        kinds += ["middle", "change"]
    else:
        kinds += ["before"]
    if not are_flags:
        kinds += ["action squared", "action hinges"]
    if inputs <= _MAX_CURVED:
        kinds += ["curved", "curved change", "state at the ending"]
    if inputs + actions <= _MAX_PAIRED:
        kinds += ["pairs"]
    if inputs * actions <= _MAX_PRODUCTS:
        kinds += ["products"]
    return kinds


def _scaling(rows: ndarray) -> dict[str, ndarray]:
    read = np.ptp(rows, axis=0) > 0
    varying = rows[:, read].astype(float)
    return {"read": read, "mean": varying.mean(axis=0), "deviation": varying.std(axis=0)}


def _standardised(rows: ndarray, scaling: dict[str, ndarray]) -> ndarray:
    if not scaling["read"].all():
        rows = rows[:, scaling["read"]]
    centred = (rows - scaling["mean"]).astype(np.float32)
    standard = centred / scaling["deviation"].astype(np.float32)
    return np.clip(standard, -30, 30, out=standard)


def _hinges(rows: ndarray) -> ndarray:
    knots = _KNOTS if rows.shape[1] <= _MAX_PAIRED else _KNOTS[:3]
    return np.concatenate([np.maximum(rows - np.float32(knot), 0) for knot in knots], axis=1)


def _products(obs: ndarray, action: ndarray) -> ndarray:
    products = action[:, :, None] * obs[:, None, :]
    return products.reshape(len(obs), action.shape[1] * obs.shape[1])


def _pairs(rows: ndarray) -> ndarray:
    one, other = np.triu_indices(rows.shape[1], 1)
    return rows[:, one] * rows[:, other]


def _random_hinges(rows: ndarray) -> ndarray:
    """Hinges of three inputs each, the same ones at every call."""
    rng = np.random.default_rng(0)
    picks = rng.integers(rows.shape[1], size=(3, _RANDOM_HINGES))
    slopes = rng.standard_normal((3, _RANDOM_HINGES), np.float32) / np.float32(3**0.5)
    total = sum(rows[:, pick] * slope for pick, slope in zip(picks, slopes, strict=True))
    return np.maximum(total + rng.standard_normal(_RANDOM_HINGES, np.float32) / 2, 0)
