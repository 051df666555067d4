"""Finding an environment's action mask, wherever in its layers it is given.

A layer may give one in its `info`, in a `Dict` observation, or by a method `action_masks()`. For
each of those three, the outermost layer that says something new is believed. Its mask is carried
out through any action wrappers, and an action is allowed if all three allow it.
"""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, VectorEnv
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.core.masks import MASK_KEYS, checked_mask, flat_mask, mask_in, mask_size, permits
from ecmem.envs.chance import GlobalGenerators
from ecmem.envs.legacy import FromGym
from ecmem.envs.state import AnyEnv, layers
from ecmem.envs.taps import Listener, Outcome, Tap, VectorTap

Shown = dict[str, ndarray]  # one layer's masks, unchecked, by where it gave them

_METHOD = "action_masks"
_WAY_OUT = "or add the wrapper IgnoreMasks if the mask need not hold"
# These take actions that the agent did not choose for that state.
_REPEATING = ("FrameSkip", "RepeatAction", "MaxAndSkipObservation", "StickyAction")


class SealedLayers:
    """What is known of the layers that no tap reaches: the old Gym's, or in another process.

    Attributes:
        ignores_masks: whether one of them is `IgnoreMasks`.
        obstacle: the name of a wrapper that a mask cannot be followed through, if any.
        hides_mask: whether a mask in an inner observation is missing from the outer one.
    """

    def __init__(self, innermost: AnyEnv) -> None:
        self._layer = innermost
        self.ignores_masks = False
        self.obstacle: str | None = None
        self.hides_mask = False
        self._has_method = False
        if isinstance(innermost, FromGym):
            self._inspect(innermost)
        elif isinstance(innermost, AsyncVectorEnv):
            self._has_method = any(innermost.call("has_wrapper_attr", _METHOD))
            with GlobalGenerators(0), closing(innermost.env_fns[0]()) as member:
                self._inspect(member)

    def ask(self) -> object:
        """What their method `action_masks` answers, if they have one."""
        if isinstance(self._layer, FromGym):
            answers = map(_answer_of, layers(self._layer))
            return next((answer for answer in answers if answer is not None), None)
        return self._layer.call(_METHOD) if self._has_method else None

    def _inspect(self, env: AnyEnv) -> None:
        chain = list(layers(env))
        self.ignores_masks = any(map(_ignores_masks, chain))
        for layer in chain[:-1]:
            if _has_method(layer):
                break
            if _changes_actions(layer):
                self.obstacle = type(layer).__name__
        self.hides_mask = not _shows_mask(env) and any(map(_shows_mask, chain))


class MaskReader(Listener):
    """Reads one member's mask from its taps, and stops a forbidden action on its way in."""

    def __init__(self, chain: list[Tap], member: int, sealed: SealedLayers) -> None:
        self._chain = chain
        self._member = member
        self._sealed = sealed
        self._ignored = sealed.ignores_masks or any(_ignores_masks(tap.layer) for tap in chain)
        self._shown: list[Shown] = [{} for _ in chain]
        self._shown_at_end: list[Shown] = [{} for _ in chain]
        self._has_ended = [False] * len(chain)
        self._givers: dict[str, int] = {}  # by place, the depth whose mask is believed
        self._member_depth = sum(isinstance(tap, VectorTap) for tap in chain)

    def mask(self, terminated: bool = False, truncated: bool = False) -> ndarray | None:
        """The allowed options [M], in the outermost layer's terms, after a step with those flags.

        It is None if no layer gives a mask, or if the episode has ended and nothing is allowed.
        """
        if self._ignored:
            return self._mask_of_all()
        depths = range(len(self._chain))
        shown = [self._shown_now(depth, ask=not terminated) for depth in depths]
        if not (terminated or truncated):
            self._require_reachable(shown)
        return self._combined(shown, ended=terminated or truncated)

    def mask_before_reset(self) -> ndarray | None:
        """The last mask of an episode, where the same step has begun the next."""
        if self._ignored:
            return self._mask_of_all()
        return self._combined(self._shown_at_end, ended=True)

    def on_reset(self, depth: int, obs: object, info: Mapping[str, Any]) -> None:
        self._note(depth, obs, info)
        self._has_ended[depth] = False

    def on_step(self, depth: int, outcome: Outcome) -> None:
        self._note(depth, outcome.obs, outcome.info)
        self._has_ended[depth] = outcome.terminated or outcome.truncated
        if not self._has_ended[depth] or self._ignored:
            return
        self._shown_at_end[depth] = self._shown[depth]
        if depth == self._member_depth > 0:  # the vector environment may reset it at once
            for inner in range(depth, len(self._chain)):
                self._shown_at_end[inner] = self._shown_now(inner, ask=not outcome.terminated)

    def before_step(self, depth: int, action: Any) -> None:
        if depth == 0 or depth not in self._givers.values() or self._has_ended[depth]:
            return
        space = _action_space(self._chain[depth].layer)
        for place, values in self._shown_now(depth, ask=True).items():
            if self._givers.get(place) != depth:
                continue
            mask = checked_mask(values, space, may_be_empty=True)
            if mask is not None and not permits(mask, action, space):
                outer = [tap.layer for tap in self._chain[:depth]]
                suspects = [layer for layer in outer if _changes_actions(layer)] or outer
                names = " or ".join(type(layer).__name__ for layer in suspects)
                raise InputError(
                    f"{names} took the action {action}, which the action mask forbids; give the "
                    f"mask of the wrapper's own actions by a method {_METHOD}(), {_WAY_OUT}"
                )

    def _mask_of_all(self) -> ndarray | None:
        """Where masks are ignored: one that allows all, if the agent would else find its own."""
        outermost = self._chain[0].layer
        space = _action_space(outermost)
        if _shows_mask(outermost) and mask_size(space):
            return np.ones(mask_size(space), bool)
        return None

    def _note(self, depth: int, obs: object, info: Mapping[str, Any]) -> None:
        shown = {}
        for place, holder in (("info", info), ("observation", obs)):
            given = None if self._ignored else mask_in(holder)
            if given is not None:
                shown[place] = flat_mask(given, _action_space(self._chain[depth].layer))
        self._shown[depth] = shown

    def _shown_now(self, depth: int, ask: bool) -> Shown:
        """A layer's masks. A method is not asked once the episode has terminated."""
        if not ask:
            return self._shown[depth]
        tap = self._chain[depth]
        if _METHOD not in tap.answers:
            answer = _answer_of(tap.layer)
            if answer is None and tap is self._chain[-1]:
                answer = self._sealed.ask()
            tap.answers[_METHOD] = answer
        answer = tap.answers[_METHOD]
        if answer is not None and isinstance(tap, VectorTap):
            answer = _row_of(answer, self._member, tap.layer)
        if answer is None:
            return self._shown[depth]
        return self._shown[depth] | {_METHOD: flat_mask(answer, _action_space(tap.layer))}

    def _require_reachable(self, shown: list[Shown]) -> None:
        """Refuse a mask that lies in, or behind, layers that no tap reaches."""
        if self._sealed.obstacle and shown[-1]:
            cause = f"{self._sealed.obstacle} changes actions"
        elif self._sealed.hides_mask and not any(shown):
            cause = "a wrapper removes it from the observation"
        else:
            return
        raise InputError(
            f"the action mask cannot be followed, since {cause} inside "
            f"{type(self._chain[-1].layer).__name__}; give the mask by a method {_METHOD}() of "
            f"the outermost wrapper there, {_WAY_OUT}"
        )

    def _combined(self, shown: list[Shown], ended: bool) -> ndarray | None:
        self._givers = {}
        if not any(shown):
            return None
        masks = []
        for place in sorted(set().union(*shown)):
            depth = self._giver_of(place, shown)
            if depth is not None:
                self._givers[place] = depth
                masks.append(self._carried_out(shown[depth][place] != 0, depth))
        known = [mask for mask in masks if mask is not None]
        if not known:
            return None
        space = _action_space(self._chain[0].layer)
        mask = checked_mask(np.logical_and.reduce(known), space, may_be_empty=ended)
        return mask if mask is not None and mask.any() else None

    def _giver_of(self, place: str, shown: list[Shown]) -> int | None:
        """The depth of the outermost layer that puts a mask of its own there."""
        giver = None
        misfit = None
        beneath = None
        for depth in reversed(range(len(self._chain))):
            values = shown[depth].get(place)
            layer = self._chain[depth].layer
            if values is not None and (giver is None or _rewrites(layer, beneath, values)):
                try:
                    checked_mask(values, _action_space(layer), may_be_empty=True)
                    giver = depth
                except InputError as error:  # it may be meant for a wrapper's actions
                    misfit = error
            beneath = values
        if giver is None and misfit:
            raise InputError(f"{misfit}; mend the mask in the {place}, {_WAY_OUT}")
        return giver

    def _carried_out(self, mask: ndarray, depth: int) -> ndarray | None:
        """The mask of that depth in the outermost layer's terms, or None if it has no such form."""
        for outer in reversed(range(depth)):
            wrapper = self._chain[outer].layer
            inner_space = _action_space(self._chain[outer + 1].layer)
            mapped = _mapped_actions(wrapper, self._member)
            if mapped is not None and mask_size(inner_space):
                mask = np.array([permits(mask, action, inner_space) for action in mapped])
            elif _action_space(wrapper) != inner_space:
                return None
        return mask


def _action_space(layer: AnyEnv) -> spaces.Space:
    return layer.single_action_space if isinstance(layer, VectorEnv) else layer.action_space


def _has_method(layer: AnyEnv) -> bool:
    """Whether the layer has it itself, and does not only forward the name."""
    return _METHOD in vars(layer) or hasattr(type(layer), _METHOD)


def _answer_of(layer: AnyEnv) -> Any:
    if not _has_method(layer):
        return None
    method = getattr(layer, _METHOD)
    return method() if callable(method) else method


def _row_of(masks: Any, member: int, layer: VectorEnv) -> object:
    if len(masks) != layer.num_envs:
        raise InputError(
            f"{_METHOD}() of {type(layer).__name__} must give an action mask for each of its "
            f"{layer.num_envs} members, not {masks!r:.60}"
        )
    return masks[member]


def _ignores_masks(layer: AnyEnv) -> bool:
    return hasattr(type(layer), "ignores_masks")


def _shows_mask(layer: AnyEnv) -> bool:
    parts = getattr(layer.observation_space, "spaces", None)
    return isinstance(parts, Mapping) and any(key in parts for key in MASK_KEYS)


def _rewrites(wrapper: AnyEnv, inner: ndarray | None, outer: ndarray) -> bool:
    """Whether a wrapper means to give another mask. Gymnasium's only stack, delay or scale one."""
    if inner is None:
        return True
    return not (type(wrapper).__module__.startswith("gymnasium.") or np.array_equal(inner, outer))


def _mapped_actions(wrapper: AnyEnv, member: int) -> list[Any] | None:
    """What an action wrapper turns each of its `Discrete` actions into; None for any other."""
    name = "actions" if isinstance(wrapper, VectorEnv) else "action"
    if not hasattr(type(wrapper), name) or isinstance(wrapper, wrappers.StickyAction):
        return None
    space: Any = _action_space(wrapper)
    if type(space).__name__ != "Discrete":  # the old Gym's too
        return None
    actions = np.arange(space.n) + getattr(space, "start", 0)
    # Each question goes to a copy, in case the wrapper remembers what it was asked.
    if isinstance(wrapper, VectorEnv):
        batches = [np.full(wrapper.num_envs, action) for action in actions]
        return [_shallow_copy(wrapper).actions(batch)[member] for batch in batches]
    return [_shallow_copy(wrapper).action(action) for action in actions]


def _shallow_copy(wrapper: AnyEnv) -> AnyEnv:
    twin = object.__new__(type(wrapper))
    vars(twin).update(vars(wrapper))
    return twin


def _changes_actions(wrapper: AnyEnv) -> bool:
    """Whether a wrapper is known to pass on other actions than the one that it is given."""
    if type(wrapper).__name__ in _REPEATING:
        return True
    if not hasattr(wrapper, "env"):
        return False
    if _action_space(wrapper) != _action_space(wrapper.env):
        return True
    mapped = _mapped_actions(wrapper, 0)
    if mapped is None:
        return hasattr(type(wrapper), "action")
    first = getattr(_action_space(wrapper), "start", 0)
    return not np.array_equal(mapped, first + np.arange(len(mapped)))
