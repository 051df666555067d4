"""What an environment's wrappers do to observations and actions, for a policy that leaves them."""

import copy
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorRewardWrapper
from gymnasium.wrappers import vector

from ecmem.core.errors import InputError
from ecmem.core.spaces import describe as describe_space
from ecmem.envs import wrappers as own
from ecmem.envs.legacy import FromGym
from ecmem.envs.state import layers

# They change neither. A subclass might, so these are matched exactly.
_NEUTRAL = (
    *(FromGym, own.KeepScore, own.DelayReward, own.FixedSeed, own.FrameSkip),
    *(wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker),
    *(wrappers.RecordEpisodeStatistics, wrappers.NormalizeReward, wrappers.Autoreset),
    *(wrappers.ClipReward, wrappers.TransformReward, wrappers.RecordVideo, wrappers.StickyAction),
    *(vector.RecordEpisodeStatistics, vector.NormalizeReward, vector.DictInfoToList),
)
_NORMALISING = wrappers.NormalizeObservation, vector.NormalizeObservation


def describe(env: Any, probe: bool = False) -> dict[str, Any]:
    """The innermost spaces, the `steps` that scale an observation, and the `unknown` wrappers.

    A step is a `slope` and an `offset`, or the `epsilon` of a normalisation; the outermost comes
    first. With `probe`, a wrapper that is seen to pass both on untouched is not unknown.
    """
    steps: list[dict[str, Any]] = []
    unknown = []
    *outer, inner = _all_layers(env, probe)
    for layer in outer:
        kind = type(layer)
        if kind in _NEUTRAL or isinstance(
            layer, SyncVectorEnv | AsyncVectorEnv | VectorRewardWrapper
        ):
            continue
        of_a_box = isinstance(layer.env.observation_space, spaces.Box)
        if kind in _NORMALISING:
            steps.append({"epsilon": float(layer.epsilon)})
        elif kind is wrappers.RescaleObservation:
            zero, one = (
                layer.observation(np.full(layer.observation_space.shape, x)) for x in (0.0, 1.0)
            )
            steps.append({"slope": np.ravel(one - zero), "offset": np.ravel(zero)})
        elif kind in (wrappers.FlattenObservation, wrappers.ReshapeObservation) and of_a_box:
            continue
        elif kind is not wrappers.RescaleAction and not (probe and _passes_on(layer)):
            unknown.append(kind.__name__)
    if isinstance(inner, AsyncVectorEnv):
        unknown.append("those of its members")
    found: dict[str, Any] = {"steps": steps, "unknown": unknown}
    for name in ("observation_space", "action_space"):
        try:
            found[name] = describe_space(getattr(inner, f"single_{name}", getattr(inner, name)))
        except InputError:  # so some wrapper has changed it, and is unknown
            found[name] = None
    return found


def _all_layers(env: Any, probe: bool) -> Iterator[Any]:
    """Those of a vector environment go on with its first member's."""
    yield from (found := list(layers(env)))
    if isinstance(found[-1], SyncVectorEnv):
        yield from layers(found[-1].envs[0])
    elif isinstance(found[-1], AsyncVectorEnv) and probe:
        with found[-1].env_fns[0]() as member:
            yield from layers(member)


class _Witness(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Stands in for what a wrapper wraps, and leaves that as it is."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.obs = copy.deepcopy(self.observation_space).sample()
        self.as_given = copy.deepcopy(self.obs)
        return self.obs, {}

    def step(self, action: Any) -> Any:
        self.action = action
        return self.reset()[0], 0.0, False, False, {}


def _passes_on(layer: Any) -> bool:
    """Whether the very same observation comes out of it, and the very same action goes in."""
    same_spaces = all(
        getattr(layer, x) == getattr(layer.env, x) for x in ("observation_space", "action_space")
    )
    if not same_spaces or isinstance(layer, gymnasium.ObservationWrapper | gymnasium.ActionWrapper):
        return False
    if not isinstance(layer, gymnasium.Wrapper):  # the old Gym's, or a vector environment's
        return type(layer).__name__ in {kind.__name__ for kind in _NEUTRAL}
    trial, action = object.__new__(type(layer)), copy.deepcopy(layer.action_space).sample()
    vars(trial).update(vars(layer), env=(witness := _Witness(layer.env)))
    as_given = copy.deepcopy(action)
    try:
        first = trial.reset()[0] is witness.obs
        later = trial.step(action)[0] is witness.obs and witness.action is action
    except Exception:  # it needs more of an environment than a witness has
        return False
    return first and later and data_equivalence((witness.obs, action), (witness.as_given, as_given))
