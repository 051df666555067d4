"""cpprb's helpers around an environment, for Gymnasium's and the old Gym's."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ecmem.core.errors import InputError
from ecmem.replay.buffers import ReplayBuffer
from ecmem.replay.prioritized import PrioritizedReplayBuffer


def create_env_dict(env: Any, *, int_type: Any = None, float_type: Any = None) -> dict[str, Any]:
    """An `env_dict` of `obs`, `act`, `rew`, `next_obs` and `done`.

    A `Tuple`'s parts become obs0, obs1 and so on, and a `Dict`'s obs_KEY.
    """
    int_type, float_type = int_type or np.int32, float_type or np.float32
    env_dict = {name: {"shape": 1, "dtype": float_type} for name in ("rew", "done")}
    for names, space in [
        (("obs", "next_obs"), env.observation_space),
        (("act",), env.action_space),
    ]:
        for suffix, _, leaf in _leaves(space):
            kinds = {kind.__name__ for kind in type(leaf).__mro__}
            if not kinds & {"Box", "Discrete", "MultiDiscrete", "MultiBinary"}:
                raise InputError(f"cannot store the space {leaf!r}")
            shape = leaf.n if "MultiBinary" in kinds else leaf.shape or 1
            dtype = float_type if "Box" in kinds else int_type
            env_dict |= {name + suffix: {"dtype": dtype, "shape": shape} for name in names}
    return env_dict


def create_before_add_func(env: Any) -> Callable[..., dict[str, Any]]:
    """A function from `(obs, act, next_obs, rew, done)` to the keywords of `add`."""
    observed, acted = list(_leaves(env.observation_space)), list(_leaves(env.action_space))

    def before_add(obs: Any, act: Any, next_obs: Any, rew: Any, done: Any) -> dict[str, Any]:
        row = {}
        for name, whole in (("obs", obs), ("act", act), ("next_obs", next_obs)):
            for suffix, path, _ in acted if name == "act" else observed:
                value = whole
                for key in path:
                    value = value[key]
                row[name + suffix] = value
        return row | {"rew": rew, "done": done}

    return before_add


def train(
    buffer: ReplayBuffer,
    env: Any,
    get_action: Callable[..., Any],
    update_policy: Callable[..., Any],
    *,
    max_steps: int = 1_000_000,
    max_episodes: int | None = None,
    batch_size: int = 64,
    n_warmups: int = 0,
    after_step: Callable[..., Any] | None = None,
    done_check: Callable[..., Any] | None = None,
    obs_update: Callable[..., Any] | None = None,
    rew_sum: Callable[[float, Any], float] | None = None,
    episode_callback: Callable[[int, int, float], Any] | None = None,
    logger: logging.Logger | None = None,
) -> None:
    """cpprb's loop: `get_action(obs, step, episode, is_warmup)`, a step, then
    `update_policy(sample, step, episode)`, which returns priorities for a prioritized buffer.
    """
    obs, episode, began, total = _reset(env), 0, 0, 0.0
    for step in range(int(max_steps)):
        action = get_action(obs, step, episode, step < n_warmups)
        outcome = env.step(action)
        if after_step:
            transition = after_step(obs, action, outcome, step, episode)
        else:
            transition = {"obs": obs, "act": action, "rew": outcome[1]}
            transition |= {"next_obs": outcome[0], "done": outcome[2]}
        buffer.add(**transition)
        if step >= n_warmups and buffer.get_stored_size():
            sample = buffer.sample(batch_size)
            priorities = update_policy(sample, step, episode)
            if isinstance(buffer, PrioritizedReplayBuffer):
                buffer.update_priorities(sample["indexes"], priorities)

        total = rew_sum(total, transition) if rew_sum else total + transition["rew"]
        truncated = isinstance(outcome, tuple) and len(outcome) == 5 and outcome[3]
        if not ((done_check(transition) if done_check else transition["done"]) or truncated):
            obs = obs_update(transition) if obs_update else transition["next_obs"]
            continue
        log = logger or logging.getLogger("ecmem")
        log.info("episode %d: %d steps, return %s", episode, step + 1 - began, total)
        if episode_callback:
            episode_callback(episode, step + 1 - began, total)
        buffer.on_episode_end()
        obs, episode, began, total = _reset(env), episode + 1, step + 1, 0.0
        if max_episodes is not None and episode >= max_episodes:
            return


def _reset(env: Any) -> Any:
    result = env.reset()
    with_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
    return result[0] if with_info else result


def _leaves(space: Any) -> Iterator[tuple[str, tuple[Any, ...], Any]]:
    """Each leaf's suffix, the keys that lead to it, and its space."""
    parts = getattr(space, "spaces", None)
    if parts is None:
        yield "", (), space
        return
    keyed = isinstance(parts, dict)
    for key, part in parts.items() if keyed else enumerate(parts):
        for suffix, path, leaf in _leaves(part):
            yield f"{'_' * keyed}{key}{suffix}", (key, *path), leaf
