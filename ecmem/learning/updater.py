"""The updater: it compiles an algorithm's losses, and runs a round of their updates at once."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.core.errors import require_finite
from ecmem.learning import weights
from ecmem.learning.algorithm import Algorithm, Loss, Tensors
from ecmem.learning.config import UpdateSettings
from ecmem.learning.lanes import Lagged, Lanes, Round
from ecmem.learning.maker import TargetPair
from ecmem.learning.parts import Parts
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.layers import Layers, tf_variables
from ecmem.networks.perceptron import Perceptron
from ecmem.networks.users_network import UsersNetwork
from ecmem.networks.xla import Fused, Outcome
from ecmem.policy.perceptron import NumpyPerceptron

Finish = Callable[[Tensors], None]

_MAX_AVERAGED_SHARE = 1 / 8  # of the steps since the warm-up, that the policy's average spans


class Updater:
    """Runs updates, and keeps the copies that act up to date with the policy's networks.

    Attributes:
        policy_networks: the one that is learnt, and then any average of it that is greedy.
        acting_networks: those, as functions of arrays.
    """

    def __init__(self, algorithm: Algorithm, parts: Parts, average: Layers | None = None) -> None:
        self._algorithm = algorithm
        self._make = algorithm.make
        self._parts = parts
        self.policy_networks = [each for each in (algorithm.policy, average) if each]
        self.acting_networks = [x.for_acting(self._make.device) for x in self.policy_networks]

    def fuse(self, losses: Sequence[Loss], finish: Finish | None = None) -> Fused:
        """Those losses' updates as one compiled call, for `fit`. `finish` runs once after them."""
        has_delayed = any(loss.delayed for loss in losses)
        return Fused(
            partial(self._minimize, self._algorithm, losses, False),
            self._make.device,
            delayed=lambda batch: self._minimize(self._algorithm, losses, True, batch)[0],
            delay=self._algorithm.policy_delay if has_delayed else 0,
            finish=partial(self._new_weights, finish),
        )

    def fit(self, fused: Round, rows: dict[str, ndarray], size: int, **more: ndarray) -> Outcome:
        """Make one update for every `size` of the `rows`, each of which is [K·size, ...].

        Each of `more` has an entry [K, ...] for each update.
        """
        updates_before = self._make.agent.updates
        batches = {name: x.reshape(-1, size, *x.shape[1:]) for name, x in rows.items()}
        batches.update(more)
        if self._make.schedule:
            batches["learning_rate"] = self._make.rates(updates_before, len(batches["obs"]))
        outcome = fused(batches, updates_before)
        require_finite("a loss", np.array([outcome.loss, outcome.delayed_loss or 0]))
        self._load(outcome.finished)
        return outcome

    def refresh_acting_networks(self, lagged: ndarray | None = None) -> None:
        """Call it after the policy's weights were changed outside `fit`.

        `lagged` are any `lagged_weights` that were saved with them.
        """
        self._load(self._newest_weights())

    def lagged_weights(self) -> ndarray | None:
        """Those that explore, packed, if they are a round behind the policy's."""
        return None

    def state_dict(self) -> dict[str, Any]:
        return {"critic_loss": None}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The optimizers' state is among the weights, so a plain updater has none."""

    def _newest_weights(self) -> list[ndarray]:
        return [network.packed().numpy() for network in self.policy_networks]

    def _load(self, packed: Sequence[ndarray]) -> None:
        for network, values in zip(self.acting_networks, packed, strict=False):
            network.load(require_finite("a weight of the policy", values))

    def _minimize(
        self, algorithm: Algorithm, losses: Sequence[Loss], delayed: bool, batch: Tensors
    ) -> tuple[Tensor, Tensor]:
        """Take a step down each loss that is delayed, or that is not. Returns the last's result."""
        if "learning_rate" in batch:
            self._make.rate.assign(batch["learning_rate"])
        for loss in losses:
            if loss.delayed == delayed:
                with_extras = partial(self._parts.with_extras, algorithm, loss, batch)
                result = loss.optimizer.minimize(with_extras)
                if loss.after:
                    loss.after(result[1])
        return result

    def _new_weights(self, finish: Finish | None, batches: Tensors) -> list[Tensor]:
        if finish:
            finish(batches)
        return [network.packed() for network in self.policy_networks]


class OffPolicyUpdater(Updater):
    """Also moves the target networks, and averages the policy's weights.

    A round's targets are made before it, so the target networks make its K Polyak updates as one.
    Under `policy_apart` the critics and the policy are learnt side by side, in `Lanes`.
    Under `policy_lag` the whole round is `Lagged`.

    Args:
        needs_errors: whether each row's error is needed at once, for its priority.
    """

    def __init__(
        self, config: UpdateSettings, algorithm: Algorithm, parts: Parts, needs_errors: bool
    ) -> None:
        self.config = config
        self._average = None
        if config.policy_average and algorithm.policy:
            self._average = algorithm.make.keep(weights.AVERAGE_POLICY, algorithm.policy.clone())
        super().__init__(algorithm, parts, self._average)

        losses = algorithm.losses()
        has_both_kinds = {loss.delayed for loss in losses} == {False, True}
        self.policy_rate = self._make.rate
        self.lanes: Lanes | None = None
        if algorithm.policy_apart and has_both_kinds:
            self.lanes = self._in_lanes(losses, needs_errors)
        finish = partial(self._finish, self._make.target_pairs, 1)
        self.round: Round = self.lanes or self.fuse(losses, finish)

        self._lagged: Lagged | None = None
        exploring = self.acting_networks[0] if self._make.design else None
        if config.policy_lag and isinstance(exploring, NumpyPerceptron) and not needs_errors:
            self._lagged = Lagged(self.round, exploring.architecture, self._make.device)
            self.round = self._lagged
            self.acting_networks = [exploring, self._lagged.greedy]
            self.refresh_acting_networks()
        self._make.wait = self.wait

    def wait(self) -> None:
        """Wait until all updates that were begun have ended."""
        if self._lagged:
            self._lagged.lane.wait()
        if self.lanes:
            self.lanes.lane.wait()

    def run(
        self, rows: dict[str, ndarray], size: int, more: dict[str, ndarray], steps_learning: int
    ) -> Outcome:
        """As `fit`, with the algorithm's own losses, so many steps after the warm-up."""
        if self._average:
            count = len(rows["obs"]) // size
            rates = np.full(count, self._average_rate(steps_learning), np.float32)
            more = more | {"average_rate": rates}
        return self.fit(self.round, rows, size, **more)

    def polyak_rate(self, updates: int) -> float:
        """How far a target network moves in so many updates."""
        return 1 - (1 - self.config.tau) ** updates

    @staticmethod
    def metrics(outcome: Outcome) -> dict[str, float]:
        metrics = {"critic_loss": outcome.loss}
        if outcome.delayed_loss is not None:
            metrics["policy_loss"] = outcome.delayed_loss
        return metrics

    def refresh_acting_networks(self, lagged: ndarray | None = None) -> None:
        if not self._lagged:
            super().refresh_acting_networks()
            return
        newest = self._newest_weights()
        self._load([newest[0] if lagged is None else lagged, newest[-1]])
        lane = self._lagged.lane
        if lane.outcome:  # the next round hands these on
            lane.outcome = lane.outcome._replace(finished=newest)

    def lagged_weights(self) -> ndarray | None:
        if not self._lagged:
            return None
        exploring = self.acting_networks[0]
        assert isinstance(exploring, NumpyPerceptron)
        return exploring.weights.packed

    def state_dict(self) -> dict[str, Any]:
        """A round that does not wait for its updates reports the losses of the round before."""
        self.wait()
        state = super().state_dict()
        if self.lanes and self.lanes.lane.outcome:
            state["critic_loss"] = self.lanes.lane.outcome.loss
        if self._lagged and self._lagged.lane.outcome:
            outcome = self._lagged.lane.outcome
            state["lagged_losses"] = outcome.loss, outcome.delayed_loss
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self.lanes:
            self.lanes.lane.outcome = self._last_outcome(state["critic_loss"], None)
        if self._lagged:
            loss, delayed_loss = state.get("lagged_losses", (None, None))
            self._lagged.lane.outcome = self._last_outcome(loss, delayed_loss)

    def _last_outcome(self, loss: float | None, delayed_loss: float | None) -> Outcome | None:
        """That of the round before a checkpoint, from its losses; None if there was no round."""
        if loss is None:
            return None
        return Outcome(loss, delayed_loss, errors=np.zeros(0), finished=self._newest_weights())

    def _average_rate(self, steps_learning: int) -> float:
        """The average's rate for each update. At first it is high, to keep up with a new policy."""
        span = min(self.config.policy_average, steps_learning * _MAX_AVERAGED_SHARE)
        return 1 / max(span, 1) / self.config.updates_per_step

    def _move_targets(self, pairs: list[TargetPair], stride: int, batches: Tensors) -> None:
        """Each of the `batches` stands for `stride` updates."""
        rate = self.polyak_rate(stride * batches["obs"].shape[0])
        for target, online in pairs:
            target.polyak_update(online, rate)

    def _finish(self, pairs: list[TargetPair], stride: int, batches: Tensors) -> None:
        self._move_targets(pairs, stride, batches)
        if self._average:
            rate = stride * batches["obs"].shape[0] * batches["average_rate"][0]
            self._average.polyak_update(self.policy_networks[0], tf.minimum(rate, 1.0))

    def _in_lanes(self, losses: list[Loss], needs_errors: bool) -> Lanes:
        algorithm = self._algorithm
        pairs = self._make.target_pairs
        critic_pairs = [pair for pair in pairs if pair.online in algorithm.critics]
        other_pairs = [pair for pair in pairs if pair.online not in algorithm.critics]
        critics = Fused(
            partial(self._minimize, algorithm, losses, False),
            self._make.device,
            finish=partial(self._move_targets, critic_pairs, 1),
        )
        copies = self._copies_of_critics(losses)
        rate = self._make.rate
        if self._make.schedule:  # each lane sets its own, before every update
            self.policy_rate = tf.Variable(rate)
        finish_policy = partial(self._finish, other_pairs, algorithm.policy_delay)
        policy = Fused(
            partial(self._update_policy, copies, self.policy_rate),
            self._make.device,
            finish=partial(self._new_weights, finish_policy),
        )
        return Lanes(
            critics,
            policy,
            algorithm.policy_delay,
            copies=copies,
            acting=self.policy_networks,
            constants=[] if self._make.schedule else [rate],
            needs_errors=needs_errors,
        )

    def _copies_of_critics(self, losses: list[Loss]) -> dict[Layers, Layers]:
        """A copy of each critic that is all weights, and that the delayed losses do not train."""
        delayed = [loss.optimizer for loss in losses if loss.delayed]
        trained = {id(x) for optimizer in delayed for x in tf_variables(optimizer.parameters)}
        return {
            critic: critic.clone()
            for critic in self._algorithm.critics
            if _is_all_weights(critic) and trained.isdisjoint(map(id, critic.variables))
        }

    def _update_policy(
        self, copies: dict[Layers, Layers], rate: Tensor, batch: Tensors
    ) -> tuple[Tensor, Tensor]:
        """The delayed losses' steps against those copies. The rows' errors are not used."""
        algorithm = copy.copy(self._algorithm)
        algorithm.critics = [copies.get(critic, critic) for critic in algorithm.critics]
        with self._make.rate_in(rate):
            loss, _ = self._minimize(algorithm, algorithm.losses(), True, batch)
        return loss, batch["weight"]


def _is_all_weights(network: Layers) -> bool:
    """Whether a copy needs its weights alone. Dropout and Normalization have counters besides."""
    if isinstance(network, UsersNetwork):
        return not network.counters
    return type(network) is Perceptron
