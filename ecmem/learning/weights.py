"""An agent's variables as arrays, for checkpoints, workers and warm starts.

Each is named KEY/INDEX, where KEY is the one that its network or optimizer was made with.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.learning.maker import POLICY, NetworkMaker, TargetPair
from ecmem.networks.backend import Tensor
from ecmem.networks.layers import Layers
from ecmem.networks.users_network import UsersNetwork
from ecmem.policy.perceptron import Shape

AVERAGE_POLICY = "average_policy"
LAGGED = "lagged_weights"  # a learner's state has the weights that explore under `policy_lag` here
_MAX_HALF_PRECISION = 6e4

Weights = Mapping[str, ndarray]
NameFilter = Callable[[str], bool]


def everything(name: str) -> bool:
    return True


def of_networks(name: str) -> bool:
    return "optimizer" not in name


def read(make: NetworkMaker, wanted: NameFilter = everything) -> dict[str, ndarray]:
    variables = make.variables().items()
    return {name: np.asarray(variable.numpy()) for name, variable in variables if wanted(name)}


def of_critics(make: NetworkMaker, critics: list[Layers]) -> dict[str, ndarray]:
    """Those critics' weights, in half precision where they fit it."""
    own = {id(variable) for critic in critics for variable in critic.variables}
    names = {name for name, variable in make.variables().items() if id(variable) in own}
    arrays = read(make, lambda name: name in names)
    for name, values in arrays.items():
        if np.abs(values).max(initial=0) < _MAX_HALF_PRECISION:
            arrays[name] = values.astype(np.float16)
    return arrays


def assign(make: NetworkMaker, weights: Weights) -> None:
    variables = make.variables()
    for name, values in weights.items():
        variables[name].assign(np.asarray(values, variables[name].dtype.as_numpy_dtype))
    for network in make.kept(UsersNetwork).values():
        network.take_up_weights()


def counters(make: NetworkMaker) -> dict[str, Tensor]:
    """The whole numbers of a user's networks, which are no weights, but which a resume needs."""
    return {
        f"{key}/{index}": counter
        for key, network in make.kept(UsersNetwork).items()
        for index, counter in enumerate(network.counters)
    }


def fitting(make: NetworkMaker, weights: Weights, wanted: NameFilter = everything) -> Weights:
    """The weights that are wanted. They must be just those that the agent has, in its shapes."""
    shapes = {name: tuple(variable.shape) for name, variable in make.variables().items()}
    _require_shapes(weights, shapes, wanted)
    return {name: values for name, values in weights.items() if wanted(name)}


def packed(weights: Weights, key: str, shapes: Sequence[Shape]) -> ndarray:
    """The weights of the network of that key, which must have those shapes, as one vector."""
    by_name = {f"{key}/{index}": shape for index, shape in enumerate(shapes)}
    _require_shapes(weights, by_name, lambda name: _key(name) == key)
    return np.concatenate([weights[name].ravel() for name in by_name])


def take_over(make: NetworkMaker, weights: Weights, pairs: list[TargetPair]) -> None:
    """Assign another agent's weights to the networks that both agents have.

    The rest stay new, but for a target network of those `pairs`, which copies its online one.
    """
    variables = make.variables()
    if f"{AVERAGE_POLICY}/0" not in variables:  # the other's greedy policy becomes the only one
        sources = {name.replace(AVERAGE_POLICY, POLICY): name for name in weights}
        weights = {name: weights[source] for name, source in sources.items()}
    shared = {_key(name) for name in variables.keys() & weights.keys() if of_networks(name)}
    if not shared:
        raise InputError("its agent has none of this one's networks")
    taken = fitting(make, weights, lambda name: _key(name) in shared)
    assign(make, taken)
    loaded = {id(variables[name]) for name in taken}
    for target, online in pairs:
        if id(target.variables[0]) not in loaded:
            target.polyak_update(online, 1.0)
    assign(make, {})  # so that Keras's layers take up those copies too


def _require_shapes(weights: Weights, shapes: Mapping[str, Shape], wanted: NameFilter) -> None:
    for name in sorted(filter(wanted, shapes.keys() | weights.keys())):
        saved = weights[name].shape if name in weights else None
        needed = shapes.get(name)
        if saved != needed:
            raise InputError(f"{name} was saved with shape {saved}; the settings give {needed}")


def _key(name: str) -> str:
    return name.partition("/")[0]
