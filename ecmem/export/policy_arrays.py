"""A greedy policy as plain arrays. `ecmem.policy.standalone` shows what each one means."""

import itertools
import json
import math
from collections.abc import Iterator
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.action_parts import ActionParts
from ecmem.core.actions import ActionScale, Choices, Switches, extent_of, set_extent
from ecmem.core.encoders import MAX_DEVIATIONS, Image, ObservationEncoder
from ecmem.core.errors import InputError
from ecmem.core.features import flatten
from ecmem.core.fields import tuple_keys, with_tuples
from ecmem.core.masks import NEXT_MASK, mask_size
from ecmem.exploration.policy import ExploringPolicy
from ecmem.history.policy import Remembering
from ecmem.learning.acting import AlgorithmPolicy
from ecmem.learning.agent import Agent
from ecmem.policy import heads
from ecmem.policy.base import Policy
from ecmem.policy.network import NetworkPolicy, PolicyDesign
from ecmem.policy.perceptron import NumpyPerceptron
from ecmem.policy.sequential import SequentialHead

Arrays = dict[str, Any]
About = dict[str, Any]  # what is no array; it is stored as JSON

_NO_LIMIT = 1e30  # JSON has no infinity
_EXPORTED_HEADS = (
    heads.TanhHead,
    heads.ClippedGaussianHead,
    heads.CategoricalHead,
    heads.ValueHead,
    SequentialHead,
)


class Outside(NamedTuple):
    """The spaces beneath any wrappers. The agent sees a `Box`'s values as (raw - mean)·scale."""

    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    mean: ndarray | float = 0.0
    scale: ndarray | float = 1.0


def policy_arrays(agent: Agent, outside: Outside) -> Arrays:
    """All that `standalone.act` needs to act as that agent's greedy policy does."""
    policy = agent.acting_policy()
    if isinstance(policy, ExploringPolicy):
        policy = policy.greedy
    if isinstance(policy, Remembering):
        arrays = _network_arrays(agent, policy.memoryless, outside)
        arrays.update(_history_arrays(agent, policy, outside))
    else:
        arrays = _network_arrays(agent, policy, outside)
        arrays["keep"] = np.zeros(0, np.float32)
    arrays["source"] = files("ecmem.policy").joinpath("standalone.py").read_text("utf-8")
    return arrays


def _history_arrays(agent: Agent, policy: Remembering, outside: Outside) -> Arrays:
    """The state's wiring, what is `seen` and `taken` as flat vectors, and the `informed` policy."""
    tracker = policy.tracker
    of_actions = Outside(outside.action_space, outside.action_space)
    if isinstance(agent.action_space, spaces.Box):  # undo any RescaleAction
        own = ActionScale(agent.action_space)
        outer = ActionScale(outside.action_space)
        scale = np.divide(own.radius, outer.radius, np.ones(own.size), where=outer.radius > 0)
        of_actions = of_actions._replace(mean=outer.middle - own.middle / scale, scale=scale)
    of_shown = Outside(tracker.shown_space, outside.action_space)
    parts = {
        "seen": _flattening_arrays(agent.observation_space, outside),
        "taken": _flattening_arrays(tracker.action_space, of_actions),
        "informed": _network_arrays(agent, policy.informed, of_shown),
    }
    arrays = dict(tracker.arrays)
    for name, part in parts.items():
        arrays.update({f"{name}/{key}": values for key, values in part.items()})
    return arrays


def _flattening_arrays(space: spaces.Space[Any], outside: Outside) -> Arrays:
    """From raw values to that space's flat vectors, which are not standardised."""
    arrays: Arrays = {}
    inputs = _add_inputs(arrays, ObservationEncoder(space, convolutions=False), [], outside)
    return arrays | {"about": json.dumps({"inputs": inputs})}


def _network_arrays(agent: Agent, greedy: Policy, outside: Outside) -> Arrays:
    """Those of one of the agent's policies, which remembers nothing."""
    policy = _network_policy(greedy)
    network = policy.network
    if not isinstance(network, NumpyPerceptron):
        raise InputError(
            "only ecmem's own layers can be exported; a Keras policy_network is "
            "run.agent.greedy_network.model, which has Keras's export"
        )
    arrays: Arrays = {}
    layers = network.weights.layers
    for depth, layer in enumerate(layers):
        arrays.update({f"{k}_{depth}": v for k, v in layer.items() if not k.endswith("_noise")})
    # Any inputs beyond the observation, such as a VAE's latents, are 0 when it acts greedily.
    extra_inputs = network.architecture.sizes[0] - policy.encoder.size
    arrays["kernel_0"] = arrays["kernel_0"][: len(arrays["kernel_0"]) - extra_inputs]

    arrays.update({f"head/{name}": values for name, values in network.weights.head.items()})

    has_met_masks = NEXT_MASK in agent.memory.columns
    about = {
        "inputs": _add_inputs(arrays, policy.encoder, network.weights.filters, outside),
        "layers": len(layers),
        "norm": network.architecture.norm,
        "shape": agent.action_space.shape,
        "dtype": str(outside.action_space.dtype),
        "options": mask_size(agent.action_space),
        "masked": mask_size(agent.action_space) if has_met_masks else 0,
        **_add_head(arrays, policy.design.head, len(layers) - 1, outside),
    }
    arrays["about"] = json.dumps(about)
    return arrays


def _network_policy(policy: Policy) -> NetworkPolicy:
    """That policy, which must be one network and one of the heads that export."""
    if isinstance(policy, AlgorithmPolicy) and policy.network and policy.algorithm.policy_head:
        policy = NetworkPolicy(PolicyDesign(_declared_head(policy)), policy.encoder, policy.network)
    if not (isinstance(policy, NetworkPolicy) and isinstance(policy.design.head, _EXPORTED_HEADS)):
        raise InputError("this agent acts by search, and not by one network that could be exported")
    return policy


def _declared_head(policy: AlgorithmPolicy) -> heads.Head:
    """The head that a user's algorithm stands for, by its `actions` and its `policy_head`."""
    space = policy.codec.space
    if isinstance(policy.codec, Switches):
        return heads.CategoricalHead(space)
    if isinstance(policy.codec, Choices):
        return heads.ValueHead(space)
    if not isinstance(policy.codec, ActionScale):
        raise InputError("a policy with a codec of your own cannot be exported; use run.predict")
    if policy.algorithm.policy_head == "tanh":
        return heads.TanhHead(space)
    return heads.ClippedGaussianHead(space)


def _add_inputs(
    arrays: Arrays,
    encoder: ObservationEncoder,
    filters_by_image: list[list[tuple[ndarray, ndarray, int]]],
    outside: Outside,
) -> list[About]:
    """Each part of the observation becomes (x - mean)·scale, after any one-hot."""
    inputs = []
    begin = 0  # among the features that are no pixels
    for index, (path, space) in enumerate(encoder.leaves):
        image: Image | None = encoder.images[index] if index < len(encoder.images) else None
        size = spaces.flatdim(space)
        one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        if one_hot:
            _add_one_hot(arrays, index, Switches(space))
            scale = np.ones(size)
        else:  # bytes are divided by their bound
            scale = flatten(space, np.ones((1, size), space.dtype))[0].astype(float)
        mean = np.zeros(size) + outside.mean
        scale = scale * outside.scale
        limit = _NO_LIMIT
        if not image and encoder.standardisation:
            own = slice(begin, begin + size)
            mean = mean + encoder.standardisation.shift[own] / scale
            scale = scale * encoder.standardisation.scale[own]
            limit = MAX_DEVIATIONS
            begin += size
        arrays[f"mean_{index}"] = mean
        arrays[f"scale_{index}"] = scale

        convolutions = filters_by_image[index] if image else []
        for depth, (filters, bias, _) in enumerate(convolutions):
            arrays[f"filters_{index}_{depth}"] = filters
            arrays[f"filter_bias_{index}_{depth}"] = bias
        raw_space = space if path else outside.observation_space
        about = {
            "path": [position(key) for key in path],
            "shape": raw_space.shape,
            "dtype": str(raw_space.dtype),
            "one_hot": one_hot,
            "limit": limit,
            "image": image,
            "strides": [stride for _, _, stride in convolutions],
        }
        inputs.append(about)
    return inputs


def _add_one_hot(arrays: Arrays, index: int, options: Switches) -> None:
    """For each one-hot feature, the dimension that it reads and the value that sets it."""
    arrays[f"dimension_{index}"] = np.repeat(np.arange(len(options.counts)), options.counts)
    values = map(np.arange, options.first, options.first + options.counts)
    arrays[f"option_{index}"] = np.concatenate(list(values))


def _add_head(arrays: Arrays, head: heads.Head, last: int, outside: Outside) -> About:
    """`last` is the depth of the last layer, into which any linear part of the head is folded."""
    last_layer = f"kernel_{last}", f"bias_{last}"
    if isinstance(head, SequentialHead):
        return _add_turns(arrays, head, ActionParts(outside.action_space))
    if isinstance(head, heads.CategoricalHead):
        arrays["first"] = head.codec.first.astype(np.int64)
        return {"head": "each", "counts": head.codec.counts}
    if isinstance(head, heads.ValueHead):
        for name in last_layer:
            arrays[name] = head.by_action(arrays[name]).reshape(*arrays[name].shape[:-1], -1)
        if head.support is not None:
            arrays["support"] = head.support
        arrays["actions"] = head.codec.decode(np.arange(head.codec.size))
        arrays["mask_columns"] = head.codec.mask_columns
        return {"head": "best"}
    bounds = ActionScale(outside.action_space)  # beneath any RescaleAction
    set_extent(bounds, extent_of(head.codec))
    for name in last_layer:  # without any deviations
        arrays[name] = arrays[name][..., : math.prod(head.codec.space.shape or ())]
    arrays.update(middle=bounds.middle, radius=bounds.radius, low=bounds.low, high=bounds.high)
    arrays["whole"] = np.full(bounds.size, bounds.is_whole)
    return {"head": "tanh" if isinstance(head, heads.TanhHead) else "clip"}


def _add_turns(arrays: Arrays, head: SequentialHead, outer: ActionParts) -> About:
    """A part's value is low + step·level, in the bounds of `outer`, beneath any RescaleAction."""
    set_extent(outer, extent_of(head.codec))
    gaps = np.maximum(np.array(head.codec.levels.counts) - 1, 1)
    arrays.update(low=outer.low, high=outer.high, whole=outer.is_whole)
    arrays["step"] = (outer.top - outer.low) / gaps
    for place, turn in enumerate(head.turns):
        if turn.basis is not None:
            arrays[f"basis_{place}"] = turn.basis
    about: About = {"head": "in turn", "turns": [(turn.start, turn.stop) for turn in head.turns]}
    if isinstance(outer.space, spaces.Dict):
        about["layout"] = with_tuples(_layout_of(outer.space, itertools.count()))
        about["outputs"] = [
            {
                "path": [position(key) for key in leaf.path],
                "columns": (leaf.places.start, leaf.places.stop),
                "shape": leaf.space.shape,
                "dtype": str(leaf.space.dtype),
            }
            for leaf in outer.leaves
        ]
    return about


def _layout_of(space: spaces.Space[Any], numbers: Iterator[int]) -> Any:
    """A `Dict`'s nesting, with the next of those numbers in the place of each space within it."""
    if isinstance(space, spaces.Dict):
        return {key: _layout_of(part, numbers) for key, part in space.items()}
    return next(numbers)


def position(key: str) -> str | int:
    """A `Dict`'s part goes by its key, and a `Tuple`'s by its place."""
    place = str(key).rpartition("_")[2]
    is_place = place.isdigit() and key == tuple_keys(int(place) + 1)[-1]
    return int(place) if is_place else key
