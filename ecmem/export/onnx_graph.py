"""The same policy as `ecmem.policy.standalone`, as an ONNX graph."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from ecmem.export.onnx_inputs import allowed_options, input_name
from ecmem.export.onnx_nodes import Graph
from ecmem.policy.standalone import NORM_EPSILON, part_of

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(arrays: dict[str, Any]) -> "ModelProto":
    """Its input is `obs`, or one for each part of a `Dict` or a `Tuple`. Its output is `action`.

    Actions of a `Dict` or a `Tuple` have an output for each space in it, such as `action/dose`.
    A policy that has met action masks takes `mask` too, and one that uses history takes `state`,
    which is zeros at an episode's start, and gives `next_state`. Either input may be left out.
    """
    about = json.loads(arrays["about"])
    add = Graph()
    inputs = {input_name(each["path"]): each for each in about["inputs"]}
    outputs = _outputs(about)
    defaults = {}
    mask = allowed_options(add, arrays)
    size = len(arrays["keep"])
    if size:
        _act_by_history(add, arrays, list(inputs), mask)
        inputs["state"] = outputs["next_state"] = {"dtype": float, "shape": [size]}
        defaults["state"] = np.full((1, size), -1.0)  # no episode has had -1 steps
    else:
        for name, actions in _act(add, arrays, list(inputs), mask).items():
            add.output(name, actions)
    if about["masked"]:
        inputs["mask"] = {"dtype": bool, "shape": [about["masked"]]}
        defaults["mask"] = np.ones((1, about["masked"]), bool)
    return add.model(inputs, outputs, defaults, arrays.get("schema"))


def _outputs(about: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By its name, what is known of each output that holds actions."""
    if "outputs" not in about:
        return {"action": about}
    return {"/".join(["action", *map(str, each["path"])]): each for each in about["outputs"]}


def _act(add: Graph, arrays: dict[str, Any], names: list[str], mask: str | None) -> dict[str, str]:
    """One network's actions by output, from the parts of an observation that have those names."""
    about = json.loads(arrays["about"])
    hidden = _dense_layers(add, arrays, about, _inputs(add, arrays, names))
    values = _action(add, arrays, about, hidden, mask)
    if np.any(arrays.get("whole")):
        values = add("Where", arrays["whole"], add("Round", values), values)
    actions = {}
    for name, output in _outputs(about).items():
        own = _columns(add, values, *output["columns"]) if "columns" in output else values
        actions[name] = add.cast(add.reshape(own, *output["shape"]), output["dtype"])
    return actions


def _act_by_history(add: Graph, arrays: dict[str, Any], names: list[str], mask: str | None) -> None:
    """Add both outputs. Where no state is given, the network that needs none acts."""
    about = json.loads(arrays["about"])
    flat_obs = _inputs(add, part_of(arrays, "seen"), names)
    column = add("Gather", flat_obs, np.array([0]), axis=1)
    state = add("Expand", add.cast("state", np.float32), add("Shape", column))  # a row for each
    steps = add("Gather", state, np.array([0]), axis=1)
    constants = add("Expand", np.array([[0, 1]], np.float32), add("Shape", column))
    zero = np.float32(0)

    event = add("Concat", constants, flat_obs, axis=1)
    remembered = add("Sub", state, add("Gather", event, arrays["minus"], axis=1))
    remembered = add("Where", add("GreaterOrEqual", steps, arrays["since"]), remembered, zero)
    shown = add("Concat", flat_obs, remembered, *_looked_up(add, arrays, flat_obs, state), axis=1)
    informed = _act(add, part_of(arrays, "informed"), [shown], mask)

    is_given = add("GreaterOrEqual", steps, zero)
    memoryless = _act(add, arrays, names, mask)
    for name, output in _outputs(about).items():
        both = [add.cast(each[name], float) for each in (informed, memoryless)]
        actions = add("Where", add.reshape(is_given, *[1] * len(output["shape"])), *both)
        add.output(name, add.cast(actions, output["dtype"]))

    taken = _inputs(add, part_of(arrays, "taken"), list(informed.values()))
    event = add("Concat", event, taken, axis=1)
    added = add("Mul", *[add("Gather", event, arrays[key], axis=1) for key in ("adds", "times")])
    added = add("Where", add("LessOrEqual", steps, arrays["until"]), added, zero)
    kept = add("Mul", add("Gather", state, arrays["origin"], axis=1), arrays["keep"])
    next_state = add("Where", is_given, add("Add", kept, added), state)
    add.output("next_state", add.cast(next_state, float))


def _looked_up(add: Graph, arrays: dict[str, Any], flat_obs: str, state: str) -> list[str]:
    """Any count that the observation looks up, as a number [N, 1] and as a category [N, L]."""
    if "lookup_key" not in arrays:
        return []
    earlier = add("Gather", state, arrays["lookup_counts"], axis=1)
    counts = add("Add", earlier, add("Gather", flat_obs, arrays["lookup_counted"], axis=1))
    wanted = add("Mul", counts, add("Gather", flat_obs, arrays["lookup_key"], axis=1))
    count = add("ReduceSum", wanted, np.array([1]))
    return [count, add.cast(add("Equal", count, arrays["lookup_levels"]), np.float32)]


def _inputs(add: Graph, arrays: dict[str, Any], names: list[str]) -> str:
    """A network's inputs [N, D], from the parts of an observation that have those names."""
    inputs = json.loads(arrays["about"])["inputs"]
    parts = [
        _features(add, arrays, index, names[index], each)
        for index, each in enumerate(inputs)
        if 0 not in each["shape"]
    ]
    return add("Concat", *parts, axis=1)


def _dense_layers(add: Graph, arrays: dict[str, Any], about: dict[str, Any], hidden: str) -> str:
    last = about["layers"] - 1
    for depth in range(last):
        hidden = add("Gemm", hidden, arrays[f"kernel_{depth}"], arrays[f"bias_{depth}"])
        if about["norm"] == "layer":
            hidden = add("Sub", hidden, add("ReduceMean", hidden, axes=[1]))
        if about["norm"] != "none":
            power = add("ReduceMean", add("Mul", hidden, hidden), axes=[1])
            hidden = add("Div", hidden, add("Sqrt", add("Add", power, np.float32(NORM_EPSILON))))
        if about["norm"] == "layer":
            gained = add("Mul", hidden, arrays[f"gain_{depth}"])
            hidden = add("Add", gained, arrays[f"shift_{depth}"])
        hidden = add("Relu", hidden)
    return add("Gemm", hidden, arrays[f"kernel_{last}"], arrays[f"bias_{last}"])


def _features(
    add: Graph, arrays: dict[str, Any], index: int, name: str, about: dict[str, Any]
) -> str:
    rows = add.reshape(name, int(np.prod(about["shape"])))
    if about["one_hot"]:
        picked = add("Gather", add.cast(rows, np.int64), arrays[f"dimension_{index}"], axis=1)
        rows = add("Equal", picked, arrays[f"option_{index}"].astype(np.int64))
    centred = add("Sub", add.cast(rows, float), arrays[f"mean_{index}"].astype(float))
    rows = add.cast(add("Mul", centred, arrays[f"scale_{index}"].astype(float)), np.float32)
    if not about["image"]:
        return add("Clip", rows, np.float32(-about["limit"]), np.float32(about["limit"]))
    frames, height, width, channels = about["image"]
    planes = add("Transpose", add.reshape(rows, *about["image"]), perm=[0, 1, 4, 2, 3])
    hidden = add.reshape(planes, frames * channels, height, width)
    for depth, stride in enumerate(about["strides"]):
        filters = arrays[f"filters_{index}_{depth}"].transpose(3, 2, 0, 1)
        bias = arrays[f"filter_bias_{index}_{depth}"]
        hidden = add("Relu", add("Conv", hidden, filters, bias, strides=[stride, stride]))
    return add("Flatten", add("Transpose", hidden, perm=[0, 2, 3, 1]))


def _action(
    add: Graph, arrays: dict[str, Any], about: dict[str, Any], output: str, mask: str | None
) -> str:
    if about["head"] in ("tanh", "clip"):
        unit = add.cast(add("Tanh", output) if about["head"] == "tanh" else output, float)
        scaled = add("Add", add("Mul", unit, arrays["radius"]), arrays["middle"])
        return add("Min", add("Max", scaled, arrays["low"]), arrays["high"])

    if about["head"] == "in turn":
        levels = add.cast(_choose_in_turn(add, arrays, about, output, mask), float)
        scaled = add("Add", add("Mul", levels, arrays["step"]), arrays["low"])
        return add("Min", scaled, arrays["high"])
    if about["head"] == "each":
        output = _only_allowed(add, output, mask)
        ends = np.cumsum(about["counts"])
        spans = map(np.arange, ends - about["counts"], ends)
        chosen = [add("ArgMax", add("Gather", output, span, axis=1), axis=1) for span in spans]
        return add("Add", add("Concat", *chosen, axis=1), arrays["first"])
    if "support" in arrays:
        logits = add.reshape(output, len(arrays["actions"]), len(arrays["support"]))
        output = add("MatMul", add("Softmax", logits, axis=2), arrays["support"])
    output = _only_allowed(add, output, mask, arrays["mask_columns"])
    return add("Gather", arrays["actions"], add("ArgMax", output, axis=1, keepdims=0))


def _choose_in_turn(
    add: Graph, arrays: dict[str, Any], about: dict[str, Any], output: str, mask: str | None
) -> str:
    """Each part's best level [N, P], given those before it."""
    kernel = arrays["head/kernel"]
    context_size, score_count = kernel.shape
    first_gate = score_count + context_size
    context = _columns(add, output, score_count, first_gate)
    gate = add("Add", _columns(add, output, first_gate, first_gate + context_size), np.float32(1))
    levels = []
    for place, (start, stop) in enumerate(about["turns"]):
        own = _columns(add, output, start, stop)
        scores = add("Add", own, add("MatMul", add("Relu", context), kernel[:, start:stop]))
        earlier = arrays["head/earlier"][start:stop]
        basis = arrays.get(f"basis_{place}")
        if basis is not None:
            scores = add("MatMul", scores, basis.T)
            earlier = basis @ earlier
        if mask is not None and stop <= about["options"]:
            scores = _only_allowed(add, scores, _columns(add, mask, start, stop))
        level = add("ArgMax", scores, axis=1, keepdims=0)
        context = add("Add", context, add("Mul", gate, add("Gather", earlier, level)))
        levels.append(add.reshape(level, 1))
    return add("Concat", *levels, axis=1)


def _columns(add: Graph, rows: str, start: int, stop: int) -> str:
    return add("Gather", rows, np.arange(start, stop), axis=1)


def _only_allowed(
    add: Graph, scores: str, mask: str | None, mask_columns: np.ndarray | None = None
) -> str:
    """Scores with -inf where the masks forbid. With `mask_columns`, they are of whole actions."""
    if mask is None:
        return scores
    if mask_columns is not None:
        options = add.cast(add("Gather", mask, mask_columns.astype(np.int64), axis=1), np.float32)
        mask = add.cast(add("ReduceMin", options, axes=[2], keepdims=0), bool)
    return add("Where", mask, scores, np.float32(-np.inf))
