"""What wrappers carry from one episode to the next, such as the statistics of normalisation.

Gymnasium's normalising wrappers are known here. Any other wrapper or environment takes part by
having `state_dict()` and `load_state_dict(state)`, with builtin values and NumPy arrays.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gymnasium.wrappers.utils import RunningMeanStd

from ecmem.envs.legacy import FromGym

State = dict[str, dict[str, Any]]

_RUNNING_SUMS = ("discounted_reward", "accumulated_reward")


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, then the environment."""
    yield env
    if isinstance(env, FromGym) or getattr(env, "unwrapped", env) is not env:
        yield from layers(env.env) if "env" in vars(env) else ()


def time_limit(env: Any) -> int | None:
    limits = (vars(layer).get("_max_episode_steps") for layer in layers(env))
    return min(filter(None, limits), default=None)


def capture(env: Any) -> State:
    state: State = {}
    for name, layer in _named_layers(env):
        if hasattr(type(layer), "load_state_dict"):
            state[name] = layer.state_dict()
        elif moments := _moments(layer):
            sums = {key: value for key, value in vars(layer).items() if key in _RUNNING_SUMS}
            state[name] = sums | {key: vars(value) for key, value in moments.items()}
    return copy.deepcopy(state)


def restore(env: Any, state: State) -> None:
    for name, layer in _named_layers(env):
        if name not in state:
            continue
        saved = copy.deepcopy(state[name])
        if hasattr(type(layer), "load_state_dict"):
            layer.load_state_dict(saved)
            continue
        for key, moments in _moments(layer).items():
            vars(moments).update(saved.pop(key))
        vars(layer).update(saved)


@contextmanager
def held_at(env: Any, state: State) -> Iterator[None]:
    """Give the wrappers that state with their statistics held still, then put them back."""
    before = capture(env)
    moving = [layer for layer in layers(env) if vars(layer).get("_update_running_mean")]
    restore(env, state)
    for layer in moving:
        layer.update_running_mean = False
    try:
        yield
    finally:
        restore(env, before)
        for layer in moving:
            layer.update_running_mean = True


def _named_layers(env: Any) -> Iterator[tuple[str, Any]]:
    seen: list[str] = []
    for layer in layers(env):
        kind = type(layer).__name__
        yield f"{kind}.{seen.count(kind)}", layer
        seen.append(kind)


def _moments(layer: Any) -> dict[str, RunningMeanStd]:
    return {key: value for key, value in vars(layer).items() if isinstance(value, RunningMeanStd)}
