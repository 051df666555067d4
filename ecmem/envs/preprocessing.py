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
from ecmem.core.masks import MASK_KEYS, mask_pieces, mask_size
from ecmem.core.spaces import as_gymnasium, leaf_spaces
from ecmem.core.spaces import describe as describe_space
from ecmem.envs import wrappers as own
from ecmem.envs.legacy import FromGym
from ecmem.envs.state import AnyEnv, layers

# These change neither observations nor actions. A subclass might, so they are matched exactly.
_NEUTRAL = (
    FromGym,
    own.Boundary,
    own.DelayReward,
    own.FixedSeed,
    own.IgnoreMasks,
    own.FrameSkip,
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.NormalizeReward,
    wrappers.Autoreset,
    wrappers.ClipReward,
    wrappers.TransformReward,
    wrappers.RecordVideo,
    wrappers.StickyAction,
    vector.RecordEpisodeStatistics,
    vector.NormalizeReward,
    vector.DictInfoToList,
)
_NEUTRAL_VECTORS = SyncVectorEnv | AsyncVectorEnv | VectorRewardWrapper
_RESHAPING = wrappers.FlattenObservation, wrappers.ReshapeObservation
_FLATTENING = wrappers.FlattenObservation, vector.FlattenObservation
_NORMALISING = wrappers.NormalizeObservation, vector.NormalizeObservation


def describe(env: AnyEnv, probe: bool = False) -> dict[str, Any]:
    """The innermost spaces, the `steps` that scale an observation, and the `unknown` wrappers.

    A step is a `slope` and an `offset`, or the `epsilon` of a normalisation; the outermost comes
    first. With `probe`, a wrapper that is seen to pass both on untouched is not unknown.
    `mask_columns` says where a flattened observation holds its action mask, if it does.
    """
    steps: list[dict[str, Any]] = []
    unknown = []
    *outer, inner = _all_layers(env, probe)
    for layer in outer:
        kind = type(layer)
        if kind in _NORMALISING:
            steps.append({"epsilon": float(layer.epsilon)})
        elif kind is wrappers.RescaleObservation:
            steps.append(_affine_map_of(layer))
        elif not (_needs_no_step(layer) or (probe and _passes_on(layer))):
            unknown.append(kind.__name__)
    if isinstance(inner, AsyncVectorEnv):
        unknown.append("those of its members")
    found: dict[str, Any] = {"steps": steps, "unknown": unknown}
    found["mask_columns"] = _mask_columns(outer)
    for name in ("observation_space", "action_space"):
        try:
            found[name] = describe_space(getattr(inner, f"single_{name}", getattr(inner, name)))
        except InputError:  # so some wrapper has changed it, and is unknown
            found[name] = None
    return found


def _mask_columns(outer: list[AnyEnv]) -> list[int] | None:
    """The entries of the outermost observation, raveled, that are a flattened `Dict`'s action mask.

    It is None where one of those wrappers may change the mask, or what its actions mean.
    """
    columns = None
    for layer in reversed(outer):
        kind = type(layer)
        if kind in _FLATTENING and columns is None:
            columns = _columns_once_flattened(layer.env)
        elif kind is wrappers.FrameStackObservation and columns is not None:
            older_frames = (layer.stack_size - 1) * spaces.flatdim(layer.env.observation_space)
            columns = columns + older_frames
        elif kind is own.IgnoreMasks or not _needs_no_step(layer):
            return None
    return None if columns is None else columns.tolist()


def _columns_once_flattened(env: AnyEnv) -> np.ndarray | None:
    """Where Gymnasium's `flatten` puts the mask [M] of that environment's observations, if any."""
    space = getattr(env, "single_observation_space", env.observation_space)
    actions = getattr(env, "single_action_space", env.action_space)
    if not (isinstance(space, spaces.Dict) and mask_size(actions)):
        return None
    start = 0
    for key, part in space.items():
        size = spaces.flatdim(part)
        if key in MASK_KEYS and size == mask_size(actions):
            return start + _in_the_actions_order(part, actions)
        start += size
    return None


def _in_the_actions_order(shown: spaces.Space, actions: spaces.Space) -> np.ndarray:
    """The entries [M] of a flattened mask, whose pieces may lie in another order."""
    columns = {}
    start = 0
    for path, leaf in leaf_spaces(shown):
        columns[path] = start + np.arange(spaces.flatdim(leaf))
        start += spaces.flatdim(leaf)
    pieces = mask_pieces(as_gymnasium(shown), actions)
    return np.concatenate([columns[path] for path, _ in pieces])


def _affine_map_of(layer: wrappers.RescaleObservation) -> dict[str, np.ndarray]:
    shape = layer.observation_space.shape or ()
    at_zero = layer.observation(np.zeros(shape))
    at_one = layer.observation(np.ones(shape))
    return {"slope": np.ravel(at_one - at_zero), "offset": np.ravel(at_zero)}


def _needs_no_step(layer: AnyEnv) -> bool:
    """Whether an export can do without the wrapper, given the innermost spaces."""
    kind = type(layer)
    if kind in _RESHAPING:
        return isinstance(layer.env.observation_space, spaces.Box)
    return kind in (*_NEUTRAL, wrappers.RescaleAction) or isinstance(layer, _NEUTRAL_VECTORS)


def _all_layers(env: AnyEnv, probe: bool) -> Iterator[AnyEnv]:
    """The layers from the outside in. A vector environment's go on with its first member's."""
    *outer, inner = layers(env)
    yield from (*outer, inner)
    if isinstance(inner, SyncVectorEnv):
        yield from layers(inner.envs[0])
    elif isinstance(inner, AsyncVectorEnv) and probe:
        with inner.env_fns[0]() as member:
            yield from layers(member)


class _StubEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Stands in for a wrapped environment: it shows random observations, and keeps the action."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.obs = copy.deepcopy(self.observation_space).sample()
        self.obs_as_given = copy.deepcopy(self.obs)
        return self.obs, {}

    def step(self, action: Any) -> own.Step:
        self.action = action
        return self.reset()[0], 0.0, False, False, {}


def _passes_on(layer: AnyEnv) -> bool:
    """Whether the very same observation comes out of a wrapper, and the same action goes in."""
    if layer.observation_space != layer.env.observation_space:
        return False
    if layer.action_space != layer.env.action_space:
        return False
    if isinstance(layer, gymnasium.ObservationWrapper | gymnasium.ActionWrapper):
        return False
    if not isinstance(layer, gymnasium.Wrapper):  # the old Gym's, or a vector environment's
        return type(layer).__name__ in {kind.__name__ for kind in _NEUTRAL}

    stub = _StubEnv(layer.env)
    twin = object.__new__(type(layer))
    vars(twin).update(vars(layer), env=stub)
    action = copy.deepcopy(layer.action_space).sample()
    action_as_given = copy.deepcopy(action)
    try:
        same_at_reset = twin.reset()[0] is stub.obs
        same_at_step = twin.step(action)[0] is stub.obs and stub.action is action
    except Exception:  # it needs more of an environment than the stub has
        return False
    if not (same_at_reset and same_at_step):
        return False
    return data_equivalence((stub.obs, action), (stub.obs_as_given, action_as_given))
