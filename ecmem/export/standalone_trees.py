"""Runs a policy that was learnt from a log and exported as .npz. It needs NumPy alone.

The archive holds this text as `source`, so it can be run from there, or copied out:

    arrays = dict(np.load("policy.npz"))
    exec(str(arrays["source"]))
    actions = act(arrays, batch_of_obs)

To use each episode's history, begin with a state of zeros, and pass on the one that comes back:

    state = np.zeros((len(batch_of_obs), len(arrays["keep"])))
    actions, state = act(arrays, batch_of_obs, state=state)
"""

import json
from typing import Any

import numpy as np
from numpy import ndarray

UNSUPPORTED = 1e30  # the scale of the scores of actions that the log does not support


def act(arrays: dict[str, Any], obs: Any, mask: Any = None, state: Any = None) -> Any:
    """The actions [N, ...] for observations [N, ...]; given a `state` [N, S], the next one too.

    `mask` [N, M] has a flag for each option of each discrete part of the actions. By default it is
    the one that the observations hold, if any.
    """
    about = json.loads(str(arrays["about"]))
    rows = np.reshape(obs, (len(obs), int(np.prod(about["obs_shape"]))))
    if mask is None and "shown_mask" in arrays:
        mask = _shown_masks(arrays, rows)
    if "options" in arrays:
        rows = rows == arrays["options"]
    rows = ((rows - arrays["mean"]) * arrays["scale"]).astype(np.float32)
    known = np.zeros((len(rows), len(arrays["keep"]))) if state is None else np.asarray(state)
    inputs = np.concatenate([rows, known], axis=1, dtype=np.float32)
    chooser = "memoryless" if state is None else "chooser"
    scores = _scores(part_of(arrays, chooser), inputs)
    if np.ndim(mask):
        forbidden = np.logical_not(mask) @ arrays["needs"] > 0
        if forbidden.all(axis=-1).any():
            raise ValueError("the action mask forbids every action")
        scores = np.where(forbidden, -np.inf, scores)
    levels = scores.argmax(axis=1)
    if state is None:
        return arrays["actions"][levels]
    taken = np.eye(scores.shape[1])[levels]
    event = np.column_stack([rows, taken, np.ones(len(rows))])
    return arrays["actions"][levels], known @ arrays["keep"] + event @ arrays["write"]


def _shown_masks(arrays: dict[str, Any], rows: ndarray) -> ndarray:
    """The masks [N, M] in flat observations [N, D]. One that leaves no action allows all."""
    [piece] = json.loads(str(arrays["shown_mask"]))
    shown = rows[:, piece["columns"]] != 0
    options_by_part = shown @ arrays["mask_parts"]
    return shown | (options_by_part.min(axis=1, keepdims=True) == 0)


def _scores(chooser: dict[str, ndarray], inputs: ndarray) -> ndarray:
    """[N, K]: the effects of the actions that the log supports, above those that it does not."""
    support = part_of(chooser, "support")
    logits = _outputs(part_of(support, "behaviour"), inputs)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    chances = odds / odds.sum(axis=1, keepdims=True)
    beyond = support["signs"] * inputs[:, support["columns"]] < support["bounds"]
    ruled_out = beyond @ (support["levels"][:, None] == np.arange(chances.shape[1]))
    supported = (chances >= support["floors"]) & ~ruled_out
    effects = _outputs(part_of(chooser, "effects"), inputs)
    if chooser["draws"]:  # they are logits, and the highest is then a draw from their softmax
        effects = effects + np.random.default_rng().gumbel(size=effects.shape)
    return np.where(supported, effects, UNSUPPORTED * (chances - 2))


def _outputs(model: dict[str, ndarray], inputs: ndarray) -> ndarray:
    """[N, K], of a constant, linear terms, and trees that ask one question at each depth."""
    scores = model["constant"] + np.clip(inputs, model["low"], model["high"]) @ model["slopes"]
    bits = 2 ** np.arange(model["columns"].shape[1])
    trees = zip(model["columns"], model["thresholds"], model["leaves"], strict=True)
    for columns, thresholds, leaves in trees:
        scores += leaves[(inputs[:, columns] > thresholds) @ bits]
    return model["offset"] + scores @ model["basis"]


def part_of(arrays: dict[str, Any], name: str) -> dict[str, ndarray]:
    """The arrays whose keys begin with that name and a dot, by the rest of their keys."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
