"""Writing a policy's file, with as much of its environment's preprocessing as can go inside."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ecmem.envs.making import split_wrapper
from ecmem.envs.state import State, observation_moments
from ecmem.errors import InputError, InputWarning
from ecmem.files import replacing
from ecmem.learners.agent import Agent


def export(agent: Agent, path: Path, wrappers: list[Any], statistics: State) -> None:
    """`wrappers` are the environment's, as a config holds them, and `statistics` their state."""
    if path.suffix.lower() not in (".onnx", ".npz"):
        raise InputError(f"cannot export to {path}; end its name in .onnx or .npz")
    from ecmem.deployment.arrays import policy_arrays  # it loads TensorFlow

    named = [(name.rpartition(":")[2], options) for name, options in map(split_wrapper, wrappers)]
    outside = [pair for pair in named if "Reward" not in pair[0] and pair[0] != "TimeLimit"]
    found, moments = observation_moments(statistics), None
    if found and (not outside or outside[-1][0] == "NormalizeObservation"):
        epsilon = outside.pop()[1].get("epsilon", 1e-8) if outside else 1e-8
        moments = found["mean"], np.sqrt(found["var"] + epsilon)
    arrays = policy_arrays(agent, moments)
    if outside:
        names = ", ".join(name for name, _ in outside)
        text = f"the file acts in the wrapped environment; these stay outside it: {names}"
        warnings.warn(text, InputWarning, stacklevel=3)
    if path.suffix.lower() == ".npz":
        with replacing(path) as file:
            np.savez(file, **arrays)
        return
    from ecmem.deployment.onnx_graph import to_onnx

    model = to_onnx(arrays).SerializeToString()
    with replacing(path) as file:
        file.write(model)
