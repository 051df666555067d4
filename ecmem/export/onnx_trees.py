"""The same policy as `standalone_trees`, as an ONNX graph."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from ecmem.export.onnx_inputs import allowed_options
from ecmem.export.onnx_nodes import Graph
from ecmem.export.standalone_trees import UNSUPPORTED, part_of

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(arrays: dict[str, Any]) -> "ModelProto":
    """Its input is `obs`, and its output `action`.

    A policy that has met action masks takes `mask` too. One that uses history takes `state`, which
    is zeros at an episode's start, and gives `next_state`. Either input may be left out.
    """
    about = json.loads(arrays["about"])
    add = Graph()
    inputs = {"obs": {"shape": about["obs_shape"], "dtype": about["obs_dtype"]}}
    outputs = {"action": {"shape": arrays["actions"].shape[1:], "dtype": arrays["actions"].dtype}}
    defaults = {}
    rows = _rows(add, arrays, about)
    size = len(arrays["keep"])
    no_state = add("Pad", rows, np.array([0, 0, 0, size], np.int64))
    scores = _scores(add, part_of(arrays, "memoryless"), no_state)
    if about["uses_history"]:
        inputs["state"] = outputs["next_state"] = {"shape": [size], "dtype": float}
        defaults["state"] = np.full((1, size), -1.0)  # no episode has had -1 steps
        first_input = add.cast(add("Gather", rows, np.array([0]), axis=1), float)
        state = add("Expand", "state", add("Shape", first_input))  # a row for each observation
        both = add("Concat", rows, add.cast(state, np.float32), axis=1)
        is_given = add("GreaterOrEqual", add("Gather", state, np.array([0]), axis=1), np.array(0.0))
        scores = add("Where", is_given, _scores(add, part_of(arrays, "chooser"), both), scores)
    if about["masked"]:
        inputs["mask"] = {"shape": [about["masked"]], "dtype": bool}
        defaults["mask"] = np.ones((1, about["masked"]), bool)
    mask = allowed_options(add, arrays)
    if mask is not None:
        lacking = add("MatMul", add.cast(add("Not", mask), np.float32), arrays["needs"])
        scores = add("Where", add("Greater", lacking, np.float32(0)), np.array(-np.inf), scores)
    levels = add("ArgMax", scores, axis=1, keepdims=0)
    add.output("action", add("Gather", arrays["actions"], levels))
    if about["uses_history"]:
        next_state = _next_state(add, arrays, state, rows, levels)
        add.output("next_state", add("Where", is_given, next_state, state))
    return add.model(inputs, outputs, defaults, arrays.get("schema"))


def _rows(add: Graph, arrays: dict[str, Any], about: dict[str, Any]) -> str:
    """The observations as float32 [N, D]."""
    rows = add.reshape("obs", int(np.prod(about["obs_shape"])))
    if "options" in arrays:
        rows = add("Equal", add.cast(rows, np.int64), arrays["options"].astype(np.int64))
    centred = add("Sub", add.cast(rows, float), arrays["mean"])
    return add.cast(add("Mul", centred, arrays["scale"]), np.float32)


def _next_state(add: Graph, arrays: dict[str, Any], state: str, rows: str, levels: str) -> str:
    obs_size = len(arrays["write"]) - len(arrays["actions"]) - 1
    of_obs, of_levels, of_a_step = np.split(arrays["write"], [obs_size, -1])
    kept = add("MatMul", state, arrays["keep"])
    seen = add("MatMul", add.cast(rows, float), of_obs)
    return add("Add", add("Add", kept, seen), add("Gather", of_levels + of_a_step, levels))


def _scores(add: Graph, chooser: dict[str, ndarray], inputs: str) -> str:
    support = part_of(chooser, "support")
    chances = add("Softmax", _outputs(add, part_of(support, "behaviour"), inputs), axis=1)
    supported = add("GreaterOrEqual", chances, support["floors"])
    if len(support["levels"]):
        values = add("Mul", add("Gather", inputs, support["columns"], axis=1), support["signs"])
        beyond = add.cast(add("Less", values, support["bounds"]), np.float32)
        own_level = np.eye(len(support["floors"]), dtype=np.float32)[support["levels"]]
        within = add("Equal", add("MatMul", beyond, own_level), np.float32(0))
        supported = add("And", supported, within)
    last_resort = add("Mul", add("Sub", chances, np.array(2.0)), np.array(UNSUPPORTED))
    effects = _outputs(add, part_of(chooser, "effects"), inputs)
    if chooser["draws"]:  # Gumbel noise is minus the log of minus the log of a uniform number
        exponential = add("Neg", add("Log", add("RandomUniformLike", effects)))
        effects = add("Sub", effects, add("Log", exponential))
    return add("Where", supported, effects, last_resort)


def _outputs(add: Graph, model: dict[str, ndarray], inputs: str) -> str:
    clipped = add("Min", add("Max", add.cast(inputs, float), model["low"]), model["high"])
    scores = add("Add", add("MatMul", clipped, model["slopes"]), model["constant"])
    trees, leaves, outputs = model["leaves"].shape
    if trees:
        asked = add("Gather", inputs, model["columns"], axis=1)
        answers = add.cast(add("Greater", asked, model["thresholds"]), np.int64)
        bits = add("Mul", answers, 2 ** np.arange(model["columns"].shape[1]))
        leaf = add("ReduceSum", bits, np.array([2]), keepdims=0)
        places = add("Add", leaf, leaves * np.arange(trees))
        values = add("Gather", model["leaves"].reshape(-1, outputs), places)
        scores = add("Add", scores, add("ReduceSum", values, np.array([1]), keepdims=0))
    return add("Add", add("MatMul", scores, model["basis"]), model["offset"])
