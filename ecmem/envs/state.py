"""What wrappers carry from one episode to the next, such as the statistics of normalisation.

Gymnasium's normalising wrappers are known here. Any other wrapper or environment takes part by
having `state_dict()` and `load_state_dict(state)`, with builtin values and NumPy arrays.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import ObservationWrapper, RewardWrapper
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers.utils import RunningMeanStd

from ecmem.envs.legacy import FromGym

State = dict[str, Any]  # by layer; a vector environment's has those of its members under _MEMBERS

_MEMBERS, _OUTERMOST = "members", "outermost"
_RUNNING_SUMS = ("discounted_reward", "accumulated_reward")
_MOMENTS = ("obs_rms", "return_rms")
_COUNTLESS = 1e18  # moments of so many samples do not move


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, then the environment."""
    yield env
    if isinstance(env, FromGym) or getattr(env, "unwrapped", env) is not env:
        yield from layers(env.env) if "env" in vars(env) else ()


def time_limit(env: Any) -> int | None:
    limits = (vars(layer).get("_max_episode_steps") for layer in layers(env))
    return min(filter(None, limits), default=None)


def time_passed(env: Any) -> float:
    """The share of the time limit, by the limit's own count: a wrapper may skip frames."""
    timers = [vars(layer) for layer in layers(env) if vars(layer).get("_max_episode_steps")]
    return max((each.get("_elapsed_steps") or 0) / each["_max_episode_steps"] for each in timers)


def longest_episode(env: Any) -> int | None:
    """The steps within which the environment ends any episode, if it says."""
    inner = env.unwrapped
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        own = [spec and spec.max_episode_steps for spec in inner.get_attr("spec")]
        if all(own):
            return max(own)
        emulated = all(inner.call("has_wrapper_attr", "ale"))
    else:
        emulated = "ale" in vars(inner)
    if emulated and not time_limit(env):  # Atari counts frames, and a step is at least one
        arguments = getattr(getattr(inner, "spec", None), "kwargs", {})
        return arguments.get("max_num_frames_per_episode") or 108_000
    return time_limit(env) or getattr(getattr(env, "spec", None), "max_episode_steps", None)


def capture(env: Any) -> State:
    state: State = {}
    for name, layer in _named_layers(env):
        if hasattr(type(layer), "load_state_dict"):
            state[name] = layer.state_dict()
        elif moments := _moments(layer):
            sums = {key: value for key, value in vars(layer).items() if key in _RUNNING_SUMS}
            state[name] = sums | {key: vars(value) for key, value in moments.items()}
    if isinstance(inner := getattr(env, "unwrapped", env), SyncVectorEnv):
        state[_MEMBERS] = [capture(member) for member in inner.envs]
    elif isinstance(inner, AsyncVectorEnv):
        state[_MEMBERS] = [{_OUTERMOST: each} for each in _capture_remotely(inner)]
    return copy.deepcopy(state)


def shared(state: State) -> State:
    """The state in which every member of a vector environment is as the first."""
    return state | {_MEMBERS: state[_MEMBERS][:1]} if _MEMBERS in state else state


def transferable(env: Any, state: State, same_wrappers: bool = True) -> State:
    """What an environment that was made with other arguments may take of that state.

    That is what was learnt about observations and rewards, and the state of wrappers that the run
    itself adds. Anything else may hold what the arguments are meant to change.
    """
    inner, kept = getattr(env, "unwrapped", env), {}
    names = [name for name, _ in _named_layers(env)]
    added = names[: names.index("KeepScore.0")] if "KeepScore.0" in names else []
    for name, layer in _named_layers(env):
        filters = isinstance(layer, ObservationWrapper | RewardWrapper) and name not in added
        if name in state and (_moments(layer) or filters or (same_wrappers and name in added)):
            kept[name] = state[name]
    if _OUTERMOST in state:
        kept[_OUTERMOST] = {k: v for k, v in state[_OUTERMOST].items() if k != "state_dict"}
    if _MEMBERS in state:
        member = inner.envs[0] if isinstance(inner, SyncVectorEnv) else env
        kept[_MEMBERS] = [transferable(member, each, same_wrappers) for each in state[_MEMBERS]]
    return kept


def observation_moments(state: State) -> list[dict[str, Any]]:
    """The `mean` and `var` of each wrapper that normalises observations, from the outside in."""
    own = [x["obs_rms"] for x in state.values() if isinstance(x, dict) and "obs_rms" in x]
    return own + (observation_moments(state[_MEMBERS][0]) if _MEMBERS in state else [])


def adopt_moments(env: Any, moments: list[dict[str, Any]]) -> None:
    """Give the wrappers those `observation_moments`."""
    if moments:
        state = shared(capture(env))
        for own, given in zip(observation_moments(state), moments, strict=True):
            own.update(
                {name: np.array(x, np.asarray(own[name]).dtype) for name, x in given.items()}
            )
        restore(env, state)


def restore(env: Any, state: State) -> None:
    """A single environment takes the state of a vector environment's first member."""
    inner, members = getattr(env, "unwrapped", env), copy.deepcopy(state.get(_MEMBERS, []))
    if isinstance(inner, SyncVectorEnv) and members:
        for index, member in enumerate(inner.envs):
            restore(member, members[index % len(members)])
    elif isinstance(inner, AsyncVectorEnv) and members:
        _restore_remotely(inner, [each.get(_OUTERMOST, {}) for each in members])
    elif members:
        return restore(env, members[0])
    for key, value in copy.deepcopy(state.get(_OUTERMOST, {})).items():
        if key == "state_dict":
            env.get_wrapper_attr("load_state_dict")(value)
        else:
            env.set_wrapper_attr(key, _revived(key, value))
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
    before, inner = capture(env), getattr(env, "unwrapped", env)
    local = [env, *inner.envs] if isinstance(inner, SyncVectorEnv) else [env]
    moving = [x for each in local for x in layers(each) if vars(x).get("_update_running_mean")]
    restore(env, state)
    for layer in moving:
        layer.update_running_mean = False
    if isinstance(inner, AsyncVectorEnv):  # where only the outermost wrapper's switch is in reach
        members = _capture_remotely(inner)
        for moments in (each[key] for each in members for key in _MOMENTS if key in each):
            moments["count"] = _COUNTLESS
        _restore_remotely(inner, members)
    try:
        yield
    finally:
        restore(env, before)
        for layer in moving:
            layer.update_running_mean = True


def _capture_remotely(env: AsyncVectorEnv) -> list[dict[str, Any]]:
    """In another process, only the outermost layer that has an attribute can be asked for it."""
    members: list[dict[str, Any]] = [{} for _ in range(env.num_envs)]
    for key in (*_MOMENTS, *_RUNNING_SUMS, "state_dict"):
        needed = "load_state_dict" if key == "state_dict" else key
        if all(env.call("has_wrapper_attr", needed)):
            for member, value in zip(members, env.call(key), strict=True):
                member[key] = vars(value) if key in _MOMENTS else value
    return members


def _restore_remotely(env: AsyncVectorEnv, members: list[dict[str, Any]]) -> None:
    for key in members[0]:
        if key == "state_dict":
            env.call("load_state_dict", members[0][key])
        else:
            values = [members[index % len(members)][key] for index in range(env.num_envs)]
            env.set_attr(key, [_revived(key, value) for value in values])


def _revived(key: str, value: Any) -> Any:
    if key not in _MOMENTS:
        return value
    moments = RunningMeanStd()
    vars(moments).update(value)
    return moments


def _named_layers(env: Any) -> Iterator[tuple[str, Any]]:
    seen: list[str] = []
    for layer in layers(env):
        kind = type(layer).__name__
        yield f"{kind}.{seen.count(kind)}", layer
        seen.append(kind)


def _moments(layer: Any) -> dict[str, RunningMeanStd]:
    return {key: value for key, value in vars(layer).items() if isinstance(value, RunningMeanStd)}
