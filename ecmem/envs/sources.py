"""Single and vector environments behind one interface: sources of transitions.

A source is restored by replay: from its seed, through the same actions. A step changes the source
only once all of it has succeeded, so its state can be saved after any exception.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate
from numpy import ndarray

from ecmem.core.batches import all_true, rows_of
from ecmem.core.errors import InputError, InputWarning, warn
from ecmem.core.fields import with_tuples
from ecmem.core.late_rewards import Pay, is_pending, pay_in
from ecmem.core.masks import MASKS, permits
from ecmem.envs import state as env_state
from ecmem.envs.accounts import Account
from ecmem.envs.action_batches import ActionBatches
from ecmem.envs.action_masks import SealedLayers
from ecmem.envs.chance import GlobalGenerators
from ecmem.envs.members import Episode, Member
from ecmem.envs.state import AnyEnv
from ecmem.envs.taps import Listener, Outcome, Tap, TappedEnv, VectorTap
from ecmem.envs.vectors import declared_autoreset, final_obs_in, info_of, step_info_in

# Gives an action for each member of a source, from its `observations`, `masks` and `streams`.
Chooser = Callable[["Source"], Any]

# In `Source.statistics`: the `max_delay` and the `wait` of the source's accounts.
PAYMENT_DELAYS = "payment_delays"


class Transition(NamedTuple):
    obs: Any
    action: Any
    reward: float
    next_obs: Any
    terminated: bool
    truncated: bool
    stream: int
    episode: Episode | None  # set on an episode's last step
    pending: bool = False
    pay: Pay = ()
    mask: ndarray | None = None
    next_mask: ndarray | None = None

    def give_to(self, observe: Callable[..., object], with_masks: bool) -> None:
        """Call an agent's `observe`, with only those keywords that say something."""
        more: dict[str, Any] = {"pending": True} if self.pending else {}
        if with_masks and not (self.mask is None and self.next_mask is None):
            more |= {"mask": self.mask, "next_mask": self.next_mask}
        observe(*self[:6], stream=self.stream, **more)

    def masks(self) -> dict[str, Any]:
        """The two masks as a memory's columns, or nothing if there is neither."""
        known = self.next_mask if self.mask is None else self.mask
        if known is None:
            return {}
        both = zip(MASKS, (self.mask, self.next_mask), strict=True)
        return {name: np.zeros_like(known) if mask is None else mask for name, mask in both}


class _Move(NamedTuple):
    """One member's part of a step of the environment."""

    outcome: Outcome | None  # None: the step only reset this member
    next_mask: ndarray | None  # at the outcome's observation
    obs: Any  # what the member shows now, which may begin a new episode
    mask: ndarray | None


def source_of(env: AnyEnv, stream: int = 0) -> "Source":
    return VectorSource(env) if isinstance(env, VectorEnv) else SingleSource(env, stream)


def abandoned(state: dict[str, Any], wrappers: env_state.State | None = None) -> dict[str, Any]:
    """A source's saved state without its open episodes, and with any other state of `wrappers`."""
    kept = {"wrappers": state["wrappers"] if wrappers is None else wrappers, "abandoned": True}
    if "accounts" in state:
        kept["accounts"] = state["accounts"]
    return kept


class Source(ABC):
    """An environment of `width` members, each of which is a stream of transitions.

    Attributes:
        observations: one for each member; none while a `start` is needed.
        payments_lost: how many pending steps the last `load_state_dict` cut off from their payer.
    """

    def __init__(self, env: AnyEnv, first_stream: int = 0) -> None:
        self.env = env
        self.observation_space = getattr(env, "single_observation_space", env.observation_space)
        self.action_space = getattr(env, "single_action_space", env.action_space)
        self.observations: list[Any] = []
        self.payments_lost = 0
        self._first_stream = first_stream
        self._tapped = TappedEnv(env)
        self.width = len(self._tapped.chains)
        self._batches = ActionBatches(self.action_space, self.width)
        sealed = SealedLayers(self._tapped.chains[0][-1].layer)
        self._members = [Member(self._tapped, index, sealed) for index in range(self.width)]
        self._replay: dict[str, Any] = {}
        self._chosen: Any = None  # actions whose step has yet to succeed
        self._safe_state: dict[str, Any] | None = None  # while a start or a replay is unfinished

    @property
    def accounts(self) -> list[Account]:
        """Each member's returns, with what is still owed."""
        return [member.account for member in self._members]

    @property
    def masks(self) -> list[ndarray | None]:
        """Each member's action mask at its observation, if it has one."""
        return [member.mask for member in self._members]

    @property
    def streams(self) -> range:
        """The stream that each member's transitions belong to."""
        return range(self._first_stream, self._first_stream + self.width)

    def open_accounts(self, wait: int = 0) -> None:
        """Forget all earlier episodes. `wait` is that of `Account`."""
        for member in self._members:
            member.account = Account(wait)
            member.pays_late = False

    def start(self, seed: int) -> None:
        """Reset every member."""
        wrappers = env_state.capture(self.env)
        self._safe_state = {"wrappers": wrappers}
        self._begin(seed, wrappers)
        self._safe_state = None

    def step(self, choose: Chooser, finite: bool = False) -> list[Transition]:
        """Step every member. With `finite`, a NaN or infinite reward or observation is an error.

        If the last step failed, its actions are taken again, and `choose` is not asked.
        """
        if self._chosen is None:
            actions = self._batches.of(choose(self))
            self._require_allowed(actions)
            self._chosen = actions
        transitions = self._apply(self._chosen, finite)
        self._chosen = None
        return transitions

    def episode(self, index: int) -> Episode:
        """The return and the length of one member's episode so far, and its last info's numbers."""
        return self._members[index].figures()

    def return_of(self, index: int, episode: int) -> float:
        """The return of a member's episode, by its number in the account; NaN until whole."""
        return self._members[index].return_of(episode)

    def statistics(self) -> env_state.State:
        """What an environment needs to see the world alike, and to wait as long for payments."""
        statistics = env_state.shared(env_state.capture(self.env))
        max_delay = max(account.max_delay for account in self.accounts)
        if max_delay:
            wait = max(account.wait for account in self.accounts)
            statistics[PAYMENT_DELAYS] = (max_delay, wait)
        return statistics

    def state_dict(self) -> dict[str, Any]:
        accounts = [(member.account.state_dict(), member.pays_late) for member in self._members]
        if self._safe_state is not None:
            state = self._safe_state
        elif self.observations:
            state = self._replay | {"outcome": self._outcome(), "chosen": self._chosen}
        else:
            state = {"wrappers": env_state.capture(self.env)}
        return {"accounts": accounts} | copy.deepcopy(state)

    def load_state_dict(self, state: dict[str, Any], moved_on: bool = False) -> bool:
        """Whether the environment came back to where it was. If not, it awaits a new start.

        `moved_on` says that this same environment has taken other steps since that state.
        """
        self._safe_state = state
        env_state.restore(self.env, state["wrappers"])
        self.observations = []
        self.open_accounts()
        for member in self._members:
            member.steps_since_start = 0
        is_in_step = not state.get("abandoned")
        has_repeated = True
        if "seed" in state:
            is_in_step = self._replay_actions(state)
            has_repeated = is_in_step and self._has_outcome(state["outcome"])
        if has_repeated:
            self._chosen = state.get("chosen")
        else:
            self.observations = []
        for member, (account, pays_late) in zip(
            self._members, state.get("accounts", ()), strict=False
        ):
            member.account.load_state_dict(account)
            member.pays_late = pays_late
        moved_on = moved_on or "seed" in state
        self.payments_lost = sum(
            self._write_off(member, is_in_step, has_repeated, moved_on) for member in self._members
        )
        self._safe_state = None
        return has_repeated

    def _replay_actions(self, state: dict[str, Any]) -> bool:
        """Whether the environment took all of the saved actions."""
        self._begin(state["seed"], copy.deepcopy(state["wrappers"]))
        for actions in self._batches.from_bytes(state["actions"]):
            if not (self.observations and self._are_allowed(actions)):
                return False
            self._apply(actions, finite=False)
        return True

    def _write_off(self, member: Member, in_step: bool, repeated: bool, moved_on: bool) -> int:
        """After a restore, stop payments from reaching steps that the environment counts otherwise.

        Returns how many pending steps it no longer knows.
        """
        account = member.account
        first_replayed = account.steps - member.steps_since_start
        remembers = env_state.keeps_state(self.env)
        if not in_step or not (repeated or remembers):
            return account.write_off(None, account.steps)
        if not repeated:
            return account.write_off(first_replayed, account.steps)
        if remembers:
            return 0
        if moved_on:
            return account.write_off(None, first_replayed)
        return account.awaited_before(first_replayed)  # the very same object may yet pay them

    def _begin(self, seed: int, wrappers: env_state.State) -> None:
        self.observations = []
        self._chosen = None
        self._replay = {"seed": seed, "wrappers": wrappers, "actions": bytearray()}
        self._generators = GlobalGenerators(seed)
        self.env.action_space.seed(seed)  # some wrappers draw actions of their own
        for member in self._members:
            member.meter.clear()
        with self._generators:
            observations = self._reset(seed)
            masks = [member.masks.mask() for member in self._members]
        self.observations = observations
        for member, mask in zip(self._members, masks, strict=True):
            member.begin_episode()
            member.mask = mask
            member.steps_since_start = 0

    def _are_allowed(self, actions: Any) -> bool:
        for index, mask in enumerate(self.masks):
            if mask is not None and not permits(mask, rows_of(actions, index), self.action_space):
                return False
        return True

    def _require_allowed(self, actions: Any) -> None:
        if not self._are_allowed(actions):
            raise InputError(
                "the agent chose an action that the action mask forbids; its `act` must obey the "
                "keyword `mask`"
            )

    def _apply(self, actions: Any, finite: bool) -> list[Transition]:
        with self._generators:
            moves = self._step(self._batches.of(actions))
        late = {}
        for index, (outcome, *_) in enumerate(moves):
            if outcome is not None:
                pending = is_pending(outcome.info)
                awaited = pending or self._members[index].account.in_use
                late[index] = pending, pay_in(outcome.info, awaited)
                if finite:
                    _require_finite("reward", outcome.reward)
                    _require_finite("next_obs", outcome.obs)

        # From here on nothing fails.
        self._replay["actions"] += self._batches.to_bytes(actions)
        transitions = []
        for index, move in enumerate(moves):
            if move.outcome is not None:
                action = with_tuples(rows_of(actions, index))
                transitions.append(self._entered(index, action, move, *late[index]))
            self._members[index].mask = move.mask
        has_ended = any(move.obs is None for move in moves)
        self.observations = [] if has_ended else [move.obs for move in moves]
        return transitions

    def _entered(self, index: int, action: Any, move: _Move, pending: bool, pay: Pay) -> Transition:
        """Count one member's step, and return it."""
        member = self._members[index]
        outcome = move.outcome
        assert outcome is not None
        autoresets = move.obs is not None
        ended = outcome.terminated or outcome.truncated
        member.enter(outcome, pending, pay, was_reset=ended and autoresets)
        episode = None
        if ended:
            member.account.end_episode()
            episode = member.figures()
        transition = Transition(
            obs=self.observations[index],
            action=action,
            reward=outcome.reward,
            next_obs=outcome.obs,
            terminated=outcome.terminated,
            truncated=outcome.truncated,
            stream=self._first_stream + index,
            episode=episode,
            pending=pending,
            pay=member.account.payable(pay) if pay else (),
            mask=member.mask,
            next_mask=move.next_mask,
        )
        if ended and autoresets:
            member.begin_episode()
        return transition

    def _outcome(self) -> dict[str, Any]:
        """What a replay must arrive at."""
        return {
            "observations": [_copied(obs, as_array=True) for obs in self.observations],
            "rewards": np.array([member.rewards for member in self._members]),
        }

    def _has_outcome(self, saved: dict[str, Any]) -> bool:
        now = self._outcome()
        return all(data_equivalence(now[key], saved[key], exact=True) for key in now.keys() & saved)

    @abstractmethod
    def _reset(self, seed: int) -> list[Any]:
        """Reset the environment, and return each member's observation."""

    @abstractmethod
    def _step(self, actions: Any) -> list[_Move]:
        """Step the environment with each member's action."""


class SingleSource(Source):
    """Each episode has a seed of its own, so a replay is never longer than one."""

    def _reset(self, seed: int) -> list[Any]:
        obs, _ = self._tapped.reset(seed=seed)
        return [_copied(obs)]

    def _step(self, actions: Any) -> list[_Move]:
        action = with_tuples(rows_of(actions, 0))
        obs, reward, terminated, truncated, info = self._tapped.step(action)
        outcome = Outcome(_copied(obs), reward, bool(terminated), bool(truncated), info)
        mask = self._members[0].masks.mask(outcome.terminated, outcome.truncated)
        if terminated or truncated:
            return [_Move(outcome, next_mask=mask, obs=None, mask=None)]
        return [_Move(outcome, next_mask=mask, obs=outcome.obs, mask=mask)]


class _ResetWatcher(Listener):
    """Hears when a vector environment resets a member, if that member is in this process.

    Attributes:
        in_same_step: whether it has done so in the step that ended the member's episode.
    """

    def __init__(self, chain: list[Tap]) -> None:
        self.in_same_step = False
        self._member_depth = sum(isinstance(tap, VectorTap) for tap in chain)
        self._was_reset = False  # since the member's last step

    def on_reset(self, depth: int, obs: object, info: Mapping[str, Any]) -> None:
        if depth == self._member_depth:
            self._was_reset = True

    def on_step(self, depth: int, outcome: Outcome) -> None:
        ended = outcome.terminated or outcome.truncated
        if depth == self._member_depth:
            self._was_reset = False
        elif depth == self._member_depth - 1 and ended and self._was_reset:
            self.in_same_step = True


class VectorSource(Source):
    """Follows the environment's autoreset mode. It is seeded once, so a replay is of all steps.

    A mode that is not declared is Gymnasium's default, the next step, until a step shows otherwise.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self._declared_mode = declared_autoreset(env)
        self._resets = [_ResetWatcher(chain) for chain in self._tapped.chains]
        if self._declared_mode is None:
            for index, watcher in enumerate(self._resets):
                self._tapped.listen(index, watcher)

    def _reset(self, seed: int) -> list[Any]:
        batch, _ = self._tapped.reset(seed=seed)
        self._mode = self._declared_mode or AutoresetMode.NEXT_STEP
        self._just_ended = np.zeros(self.width, bool)
        return self._split(batch)

    def _step(self, actions: Any) -> list[_Move]:
        batch, rewards, terminated, truncated, infos = self._tapped.step(with_tuples(actions))
        outcomes = [
            Outcome(
                obs, float(rewards[i]), bool(terminated[i]), bool(truncated[i]), info_of(infos, i)
            )
            for i, obs in enumerate(self._split(batch))
        ]
        if self._declared_mode is None and self._mode is AutoresetMode.NEXT_STEP:
            self._infer_mode(outcomes)
        moves = [self._move_of(index, outcome) for index, outcome in enumerate(outcomes)]
        self._just_ended = np.logical_or(terminated, truncated)
        if self._mode is AutoresetMode.DISABLED and self._just_ended.any():
            batch, _ = self._tapped.reset(options={"reset_mask": self._just_ended.copy()})
            for index, obs in enumerate(self._split(batch)):
                if self._just_ended[index]:
                    mask = self._members[index].masks.mask()
                    moves[index] = moves[index]._replace(obs=obs, mask=mask)
        return moves

    def _move_of(self, index: int, outcome: Outcome) -> _Move:
        member = self._members[index]
        ended = outcome.terminated or outcome.truncated
        if self._mode is AutoresetMode.SAME_STEP and ended:
            final_obs = final_obs_in(outcome.info)
            if final_obs is None:
                next_obs = self._stand_in_for_final_obs(index, outcome)
                next_mask = member.mask
            else:
                next_obs = _copied(final_obs)
                next_mask = member.masks.mask_before_reset()
            last = outcome._replace(obs=next_obs, info=step_info_in(outcome.info))
            return _Move(last, next_mask, obs=outcome.obs, mask=member.masks.mask())
        mask = member.masks.mask(outcome.terminated, outcome.truncated)
        only_resets = self._mode is AutoresetMode.NEXT_STEP and self._just_ended[index]
        if only_resets and ended:  # a wrapper that repeats actions has played a whole episode
            member.meter.clear()
        return _Move(None if only_resets else outcome, next_mask=mask, obs=outcome.obs, mask=mask)

    def _stand_in_for_final_obs(self, index: int, outcome: Outcome) -> Any:
        if not outcome.terminated:  # only then is its value needed
            warn(
                "the vector environment resets in the same step and gives no info['final_obs'], so "
                "at a time limit the last observation that it gave stands in for that",
                InputWarning,
            )
        return self.observations[index]

    def _infer_mode(self, outcomes: list[Outcome]) -> None:
        """A step that only resets a member neither pays it nor ends its episode."""
        for index, outcome in enumerate(outcomes):
            ended = outcome.terminated or outcome.truncated
            has_final = final_obs_in(outcome.info) is not None or "final_info" in outcome.info
            if ended and (has_final or self._resets[index].in_same_step):
                self._mode = AutoresetMode.SAME_STEP
                return
            if self._just_ended[index] and ended:
                raise InputError(
                    "the vector environment does not say when it resets its members, and it is not "
                    "in the next step; set its metadata['autoreset_mode']"
                )
            if self._just_ended[index] and self._members[index].meter.has_earned():
                self._mode = AutoresetMode.SAME_STEP
                warn(
                    "the vector environment does not say when it resets its members, and is taken "
                    "to do so in the same step; set its metadata['autoreset_mode']",
                    InputWarning,
                )
                return

    def _split(self, batch: Any) -> list[Any]:
        return [_copied(obs) for obs in iterate(self.env.observation_space, batch)]


def _require_finite(name: str, value: Any) -> None:
    if isinstance(value, ndarray):
        if value.dtype.kind == "f" and not all_true(np.isfinite(value)):
            _require_finite(name, value[~np.isfinite(value)][0])
    elif isinstance(value, float | np.floating):
        if not math.isfinite(value):
            raise InputError(f"{name} holds {value}, but must be finite")
    elif isinstance(value, dict | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            _require_finite(name, part)


def _copied(obs: Any, as_array: bool = False) -> Any:
    """A copy of an observation, since an environment may write its next one over it."""
    if isinstance(obs, Mapping):
        return {key: _copied(value, as_array) for key, value in obs.items()}
    if isinstance(obs, tuple):
        return tuple(_copied(value, as_array) for value in obs)
    return obs if isinstance(obs, int | np.integer) and not as_array else np.array(obs)
