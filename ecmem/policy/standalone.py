"""Runs a policy that was exported as .npz. It needs NumPy alone.

The archive holds this text as `source`, so it can be run from there, or copied out:

    arrays = dict(np.load("policy.npz"))
    exec(str(arrays["source"]))
    actions = act(arrays, batch_of_obs)

To use each episode's history, begin with a state of zeros, and pass on the one that comes back:

    state = np.zeros((len(batch_of_obs), len(arrays["keep"])))
    actions, state = act(arrays, batch_of_obs, state=state)

ecmem itself acts through `dense_layers`, `convolutions`, `choose_in_turn` and `with_state` too.
"""

import json
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.lib.stride_tricks import sliding_window_view

NORM_EPSILON = 1e-6


def act(arrays: dict[str, Any], obs: Any, mask: Any = None, state: Any = None) -> Any:
    """The environment's actions [N, ...] for observations [N, ...], or a dict or tuple of them.

    The actions of a `Dict` or a `Tuple` space are a dict or a tuple of arrays.

    `mask` [N, M] has a flag for each option of each discrete part of the actions, laid end to end.
    By default it is the one that the observations hold, if any. Given a `state` [N, S], it returns
    the next one too.
    """
    about = json.loads(str(arrays["about"]))
    if mask is None and "shown_mask" in arrays:
        mask = _shown_masks(arrays, obs)
    if mask is not None:
        mask = _checked_mask(mask, about["options"])
    if state is not None and len(arrays["keep"]):
        return _act_by_history(arrays, obs, mask, np.asarray(state, np.float32))
    layers = [_layer(arrays, depth) for depth in range(about["layers"])]
    output = dense_layers(layers, about["norm"], _inputs(arrays, obs))
    values = _action(arrays, about, output, mask)
    if "whole" in arrays:
        values = np.where(arrays["whole"], np.rint(values), values)
    if "layout" in about:
        actions = _nested(about["layout"], about["outputs"], values)
    else:
        actions = values.reshape(-1, *about["shape"]).astype(about["dtype"])
    return actions if state is None else (actions, state)


def _checked_mask(mask: Any, options: int) -> ndarray:
    flags = np.asarray(mask)
    if flags.dtype == object or flags.shape[-1:] != (options,):
        raise ValueError(
            f"the action mask needs a flag for each of {options} options in a row, with those of "
            f"all choices laid end to end; it is {mask!r:.60}"
        )
    return flags


def _nested(layout: Any, outputs: list[dict[str, Any]], values: ndarray) -> Any:
    """All parts' values [N, P] in a `Dict`'s or `Tuple`'s layout, which numbers the `outputs`."""
    if isinstance(layout, dict):
        return {key: _nested(part, outputs, values) for key, part in layout.items()}
    if isinstance(layout, list):
        return tuple(_nested(part, outputs, values) for part in layout)
    about = outputs[layout]
    own = values[:, slice(*about["columns"])]
    return own.reshape(len(values), *about["shape"]).astype(about["dtype"])


def part_of(arrays: dict[str, Any], name: str) -> dict[str, Any]:
    """The arrays whose keys begin with that name and a slash, without those."""
    start = f"{name}/"
    return {key.removeprefix(start): arrays[key] for key in arrays if key.startswith(start)}


def event_of(*parts: ndarray) -> ndarray:
    """A step's event [N, 2 + ...]: 0, 1, its flat observation, and any flat action."""
    constants = np.zeros((len(parts[0]), 2), np.float32)
    constants[:, 1] = 1
    return np.concatenate([constants, *parts], axis=1)


def with_state(arrays: dict[str, Any], flat_obs: ndarray, state: ndarray) -> ndarray:
    """What a network with a history sees [N, F]. Entry 0 of a state counts the steps.

    That is the observation, the state, and any count that the observation looks up, as a number
    and as a category.
    """
    remembered = state - event_of(flat_obs)[:, arrays["minus"]]
    parts = [flat_obs, np.where(state[:, :1] >= arrays["since"], remembered, 0)]
    if "lookup_key" in arrays:
        counts = state[:, arrays["lookup_counts"]] + flat_obs[:, arrays["lookup_counted"]]
        count = np.sum(counts * flat_obs[:, arrays["lookup_key"]], axis=1, keepdims=True)
        parts += [count, count == arrays["lookup_levels"]]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _act_by_history(
    arrays: dict[str, Any], obs: Any, mask: Any, state: ndarray
) -> tuple[ndarray, ndarray]:
    flat_obs = _inputs(part_of(arrays, "seen"), obs)
    shown = with_state(arrays, flat_obs, state)
    actions = act(part_of(arrays, "informed"), shown, mask)
    event = event_of(flat_obs, _inputs(part_of(arrays, "taken"), actions))
    added = event[:, arrays["adds"]] * event[:, arrays["times"]]
    added = np.where(state[:, :1] <= arrays["until"], added, 0)
    return actions, arrays["keep"] * state[:, arrays["origin"]] + added


def _shown_masks(arrays: dict[str, Any], obs: Any) -> ndarray:
    """The masks [N, M] in the observations. One that leaves no action, as at an end, allows all."""
    pieces = [
        _rows_at(obs, piece["path"], piece["size"])[:, piece["columns"]]
        for piece in json.loads(str(arrays["shown_mask"]))
    ]
    shown = np.concatenate(pieces, axis=1) != 0
    options_by_part = shown @ arrays["mask_parts"]
    return shown | (options_by_part.min(axis=1, keepdims=True) == 0)


def _rows_at(obs: Any, path: list[str | int], size: int) -> ndarray:
    """The part of the observations that has that path of keys, as [N, size]."""
    for key in path:
        obs = obs[key]
    return np.reshape(obs, (len(obs), size))


def _inputs(arrays: dict[str, Any], obs: Any) -> ndarray:
    """A network's inputs [N, D], from all parts of the observations."""
    inputs = json.loads(str(arrays["about"]))["inputs"]
    parts = [_features(arrays, index, each, obs) for index, each in enumerate(inputs)]
    return np.concatenate(parts, axis=1)


def dense_layers(layers: list[dict[str, ndarray]], norm: str, inputs: ndarray) -> ndarray:
    """A perceptron's output [N, outputs] for inputs [N, D].

    Each layer has a `kernel` and a `bias`. A hidden one then has the `norm`, which is "none",
    "rms", or "layer" with a `gain` and a `shift`, and last a ReLU.
    """
    # Each row is a product of its own, so that its rounding does not depend on the batch.
    hidden = inputs[:, None, :]
    for layer in layers[:-1]:
        hidden = hidden @ layer["kernel"] + layer["bias"]
        if norm == "layer":
            hidden -= hidden.mean(axis=2, keepdims=True)
        if norm != "none":
            power = (hidden @ hidden.swapaxes(1, 2)).astype(float) / hidden.shape[2]
            hidden *= ((power + NORM_EPSILON) ** -0.5).astype(hidden.dtype)
        if norm == "layer":
            hidden = hidden * layer["gain"] + layer["shift"]
        hidden = np.maximum(hidden, 0)
    return (hidden @ layers[-1]["kernel"] + layers[-1]["bias"])[:, 0]


def convolutions(
    layers: list[tuple[ndarray, ndarray, int]], image: tuple[int, int, int, int], pixels: ndarray
) -> ndarray:
    """The features [N, F] of flat `pixels` [N, P], of (frames, height, width, channels) each.

    Each layer is its filters [side, side, inputs, outputs], its bias and its stride, then a ReLU.
    """
    frames, height, width, channels = image
    by_pixel = pixels.reshape(-1, *image).transpose(0, 2, 3, 1, 4)
    hidden = by_pixel.reshape(-1, height, width, frames * channels)
    for filters, bias, stride in layers:
        patches = sliding_window_view(hidden, filters.shape[:2], (1, 2))[:, ::stride, ::stride]
        _, height, width, *_ = patches.shape
        kernel = filters.reshape(-1, len(bias))
        flat = patches.transpose(0, 1, 2, 4, 5, 3).reshape(-1, height * width, len(kernel))
        hidden = np.maximum(flat @ kernel + bias, 0).reshape(-1, height, width, len(bias))
    return hidden.reshape(len(pixels), int(np.prod(hidden.shape[1:])))


class Turn(NamedTuple):
    """One part of an action: its columns among the scores, and for an amount any `basis` [L, K]."""

    start: int
    stop: int
    basis: ndarray | None


def choose_in_turn(
    turns: list[Turn],
    weights: dict[str, ndarray],
    output: ndarray,
    mask: ndarray | None,
    taken: ndarray | None = None,
) -> ndarray:
    """Each part's best level [N, P], given the levels that the parts before it take.

    Those take their best ones too, except where `taken` [N, P] has a level in place of -1.
    """
    output = output[:, None]  # as in `dense_layers`, each row is a product of its own
    context, gate = np.split(output[:, :, turns[-1].stop : -1], 2, axis=2)
    gate = 1 + gate
    best = np.empty((len(output), len(turns)), np.int64)
    for place, (start, stop, basis) in enumerate(turns):
        kernel = weights["kernel"][:, start:stop]
        scores = output[:, :, start:stop] + np.maximum(context, 0) @ kernel
        if basis is not None:
            scores = scores @ basis.T
        if mask is not None and stop <= mask.shape[-1]:  # a mask covers the first parts
            level = _best(_only(scores[:, 0], mask[..., start:stop]))
        else:
            level = scores[:, 0].argmax(axis=1)
        best[:, place] = level
        if taken is not None:
            level = np.where(taken[:, place] < 0, level, taken[:, place])
        earlier = weights["earlier"][start:stop]
        if basis is None:
            context = context + gate * earlier[level, None]
        else:
            context = context + gate * (basis[level, None] @ earlier)
    return best


def _layer(arrays: dict[str, Any], depth: int) -> dict[str, ndarray]:
    names = [name for name in ("kernel", "bias", "gain", "shift") if f"{name}_{depth}" in arrays]
    return {name: arrays[f"{name}_{depth}"] for name in names}


def _features(arrays: dict[str, Any], index: int, about: dict[str, Any], obs: Any) -> ndarray:
    """The network's inputs [N, D] from one part of the observations."""
    rows = _rows_at(obs, about["path"], int(np.prod(about["shape"])))
    if about["one_hot"]:
        rows = rows[:, arrays[f"dimension_{index}"]] == arrays[f"option_{index}"]
    rows = (rows - arrays[f"mean_{index}"]) * arrays[f"scale_{index}"]
    if not about["image"]:
        return np.clip(rows, -about["limit"], about["limit"]).astype(np.float32)
    layers = [
        (arrays[f"filters_{index}_{depth}"], arrays[f"filter_bias_{index}_{depth}"], stride)
        for depth, stride in enumerate(about["strides"])
    ]
    return convolutions(layers, about["image"], rows.astype(np.float32))


def _action(arrays: dict[str, Any], about: dict[str, Any], output: ndarray, mask: Any) -> ndarray:
    if about["head"] in ("tanh", "clip"):
        unit = np.tanh(output) if about["head"] == "tanh" else output
        return np.clip(arrays["middle"] + arrays["radius"] * unit, arrays["low"], arrays["high"])
    if about["head"] == "in turn":
        turns = [
            Turn(start, stop, arrays.get(f"basis_{place}"))
            for place, (start, stop) in enumerate(about["turns"])
        ]
        levels = choose_in_turn(turns, part_of(arrays, "head"), output, mask)
        return np.minimum(arrays["low"] + arrays["step"] * levels, arrays["high"])
    if about["head"] == "each":  # a choice for each dimension
        parts = np.split(_only(output, mask), np.cumsum(about["counts"])[:-1], axis=1)
        return arrays["first"] + np.stack([_best(part) for part in parts], axis=1)
    if "support" in arrays:  # each action has a distribution of returns
        logits = output.reshape(len(output), -1, len(arrays["support"]))
        odds = np.exp(logits - logits.max(axis=2, keepdims=True))
        output = odds @ arrays["support"] / odds.sum(axis=2)
    if mask is not None:  # an action is allowed if each of its options is
        mask = mask[..., arrays["mask_columns"]].all(axis=-1)
    return arrays["actions"][_best(_only(output, mask))]


def _only(scores: ndarray, mask: Any) -> ndarray:
    return scores if mask is None else np.where(mask, scores, -np.inf)


def _best(scores: ndarray) -> ndarray:
    if (scores.max(axis=1) == -np.inf).any():
        raise ValueError("the action mask forbids every action")
    return scores.argmax(axis=1)
