"""Calling a `Policy` with observations and masks as users have them: one, or a batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray
from numpy.typing import ArrayLike

from ecmem.core.batches import rows_of
from ecmem.core.errors import InputError
from ecmem.core.fields import SpaceFields, as_numbers, rows_in, with_tuples
from ecmem.core.masks import checked_mask, flat_mask, mask_pieces, masks_shown_in
from ecmem.core.spaces import subspaces
from ecmem.policy.base import Observations, Policy


class Request:
    """Observations and any masks, checked against the spaces, as a batch.

    With no mask given, it takes any that `Dict` observations show.

    Attributes:
        single: whether one observation was given, and so one action is wanted.
        rows: the size of the batch.
    """

    def __init__(
        self,
        obs: Any,
        mask: ArrayLike | None,
        observation_space: spaces.Space,
        action_space: spaces.Space,
    ) -> None:
        fields = SpaceFields("obs", observation_space)
        rows = rows_in(obs, observation_space)
        self.single = rows is None
        self.rows = 1 if rows is None else rows
        if rows is None:
            self.obs = fields.batch_of_one(obs)
        else:
            self.obs = fields.nest(fields.flatten(obs, rows))
        if mask is None:
            self.mask = masks_shown_in(self.obs, action_space)
        elif self.single:
            self.mask = np.array([checked_mask(mask, action_space)])
        else:
            self.mask = _checked_masks(mask, self.rows, action_space)

    def answer(
        self, policy: Policy, state: ndarray | None, rng: np.random.Generator | None
    ) -> tuple[Any, ndarray | None]:
        """The policy's action or actions, and its next state."""
        decision = policy(self.obs, state, self.mask, rng)
        action = action_at(decision.action, 0) if self.single else with_tuples(decision.action)
        return action, decision.state

    def state_for(
        self, policy: Policy, state: ndarray | None, episode_start: ArrayLike | None
    ) -> ndarray | None:
        """That state [N, S], begun anew where it is None and in the rows of `episode_start` [N]."""
        starts = as_numbers("episode_start", episode_start if episode_start is not None else 0)
        if starts.size not in (1, self.rows):
            raise InputError(
                f"episode_start has {starts.size} flags for {self.rows} observations; "
                "give a mask by its name, as mask="
            )
        fresh = policy.initial_state(self.rows)
        if state is None or fresh is None:
            return fresh
        advice = "pass the state that the last call returned, or None to start an episode"
        if isinstance(state, tuple):
            raise InputError(f"state is a tuple; {advice}")
        state = as_numbers("state", state)
        if state.shape != fresh.shape:
            raise InputError(f"state has shape {state.shape}, but needs {fresh.shape}; {advice}")
        if not np.isfinite(state).all():
            raise InputError(f"state is not finite; {advice}")
        return np.where(starts.reshape(-1, 1), fresh, state)


def action_at(actions: Any, row: int) -> Any:
    """One action of a batch [N, ...], as `env.step` takes it."""
    if isinstance(actions, dict):
        return with_tuples({key: action_at(part, row) for key, part in actions.items()})
    action = actions[row]
    return int(action) if isinstance(action, np.integer) else action


def observation_at(obs: Observations, row: int) -> Any:
    """One observation of a batch, as the environment gave it."""
    return with_tuples(rows_of(obs, row))


def _checked_masks(mask: object, rows: int, space: spaces.Space) -> ndarray | None:
    """Booleans [rows, M], from one mask for all rows, or from one for each."""
    if mask is None or not rows:
        return None
    masks = _as_array(mask, space)
    if masks.ndim < 2:
        return np.repeat(np.array([checked_mask(masks, space)]), rows, axis=0)
    if len(masks) != rows:
        raise InputError(f"there are {len(masks)} masks for {rows} observations")
    distinct, places = np.unique(masks, axis=0, return_inverse=True)
    return np.array([checked_mask(each, space) for each in distinct])[places.ravel()]


def _as_array(mask: Any, space: spaces.Space) -> ndarray:
    """One mask as [M], or several as [N, M].

    For a space of several parts, a tuple or a dict has each part's own mask, as in Gymnasium:
    [count], or [N, count] for a batch. A list or an array has a mask for each row, in any form.
    """
    is_by_parts = isinstance(mask, tuple) and not np.isscalar(mask[0])
    if isinstance(mask, Mapping) or (is_by_parts and not isinstance(space, spaces.Discrete)):
        pieces = mask
        if subspaces(space) or isinstance(mask, Mapping):
            pieces = [piece for _, piece in mask_pieces(mask, space)]
        parts = [as_numbers("an action mask", piece) for piece in pieces]
        if not parts:
            return flat_mask(mask, space)
        if len({part.shape[:-1] for part in parts}) > 1:
            raise InputError("the parts of an action mask have different numbers of rows")
        return np.concatenate(parts, axis=-1)
    if isinstance(mask, ndarray) and mask.dtype == object:  # as a vector environment's `info` has
        mask = mask.tolist()
    if isinstance(mask, list) and any(isinstance(row, tuple | Mapping) for row in mask):
        mask = [flat_mask(row, space) for row in mask]
    return as_numbers("an action mask", mask)
