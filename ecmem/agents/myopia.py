"""Myopia: acting on the immediate reward alone, while that predicts returns better than Q does.

Where an action changes little of what follows it, the rest of a return is noise, and a network of
Q learns that noise by heart. So a second network learns the immediate reward, and the two are
rivals. Jiang et al. (2015) choose a planning horizon by held-out data too.

They are judged on the newest steps, before either has learnt from those. A rival's contrast c is
its value of the action that was taken, less its mean value of others that the policy might have
drawn there. Its gain is how well the targets y go with that:

    gain = mean((y - baseline)·c) / rms(c)

The policy turns myopic when the reward's gain is clearly above both 0 and Q's, and stays so for as
long as it is above them at all.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.core.batches import Batch, rows_of
from ecmem.core.masks import MASK, allowed
from ecmem.learning.algorithm import Tensor, Tensors
from ecmem.learning.maker import NetworkMaker
from ecmem.learning.weights import AVERAGE_POLICY
from ecmem.networks.backend import tf
from ecmem.networks.layers import Layers
from ecmem.networks.xla import InChunks

MYOPIC_COLUMN = "myopic"

_OTHERS = 4  # the actions that each one is contrasted with
_MAX_NEW_STEPS = 128  # that one round judges by
_EVIDENCE_STEPS = 4000  # after so many more, a step's weight in the evidence has fallen to 1 / e
_MIN_STEPS = 200
_MIN_GAIN = 3.0  # standard errors
_MIN_LEAD = 1.5


class Evidence:
    """Fading sums of products of the four columns c_Q, c_R, e·c_Q and e·c_R, and a constant.

    Here c is a rival's contrast, and e is the target less a baseline.
    """

    def __init__(self, products: ndarray) -> None:
        self.products = products  # [5, 5]

    def include(self, contrasts: ndarray, surprises: ndarray) -> None:
        """Take in N steps' `contrasts` [N, 2], Q's and then the reward's, and their e [N]."""
        columns = np.c_[contrasts, surprises[:, None] * contrasts, np.ones(len(contrasts))]
        fading = np.exp(-len(columns) / _EVIDENCE_STEPS)
        self.products = fading * self.products + columns.T @ columns

    def favours_myopia(self, is_myopic: bool) -> bool:
        steps = self.products[-1, -1]
        sizes = np.sqrt(np.diag(self.products)[:2])
        if steps < _MIN_STEPS or not sizes.all():
            return False
        gain = self._in_standard_errors(np.array([0, 1]) / sizes)
        lead = self._in_standard_errors(np.array([-1, 1]) / sizes)
        if is_myopic:
            return bool(min(gain, lead) > 0)
        return bool(gain > _MIN_GAIN and lead > _MIN_LEAD)

    def _in_standard_errors(self, weights: ndarray) -> float:
        """The sum of e·(weights · c) over the steps, as a multiple of its deviation by chance."""
        total = weights @ self.products[2:4, -1]
        squares = weights @ self.products[2:4, 2:4] @ weights
        return float(total / np.sqrt(squares)) if squares > 0 else 0.0


class Myopia:
    """Keeps a policy's network a copy of the better of two rivals of its shape.

    Args:
        make: what made the networks.
        policy: the network that acts.
        rivals: the network of Q, and that of the immediate reward.
        value_of: from a network, observations, masks and actions to its values [N, 1].
    """

    def __init__(
        self,
        make: NetworkMaker,
        policy: Layers,
        rivals: Sequence[Layers],
        value_of: Callable[[Layers, Tensor, Tensor, Tensor], Tensor],
    ) -> None:
        self._make = make
        self._policy = policy
        self._rivals = rivals
        self._value_of = value_of
        self._values = InChunks(self._of_both, _MAX_NEW_STEPS * (_OTHERS + 2), make.device)
        self._on = tf.Variable(0.0)
        self._products = tf.Variable(np.zeros((5, 5)))
        self.variables = [self._on, self._products]

    @property
    def on(self) -> bool:
        return bool(self._on.numpy())

    def copy_to_policy(self) -> None:
        of_q, of_rewards = (rival.variables for rival in self._rivals)
        for own, one, other in zip(self._policy.variables, of_q, of_rewards, strict=True):
            own.assign(tf.where(self._on > 0, other, one))

    def reconsider(self, batch: Batch) -> None:
        """Judge the rivals by those of a round's drawn steps that are new since the last round."""
        agent: Any = self._make.agent
        ids, rows = np.unique(batch["id"], return_index=True)
        first_new = agent.memory.graph.store.next_id - agent.config.train_every
        rows = rows[ids >= first_new][:_MAX_NEW_STEPS]
        if not len(rows) or agent.offline or agent.shards:
            return
        values = self._values_of_steps(agent, batch, rows)
        targets = batch["target"][rows].reshape(len(rows), -1)[:, 0] / agent.value_scale.online
        evidence = Evidence(self._products.numpy())
        evidence.include(
            contrasts=values[0] - values[2:].mean(axis=0), surprises=targets - values[1, :, 0]
        )
        self._products.assign(evidence.products)
        if evidence.favours_myopia(self.on) != self.on:
            self._switch()

    def _values_of_steps(self, agent: Any, batch: Batch, rows: ndarray) -> ndarray:
        """[2 + others, N, 2]: of the actions taken, of a baseline's, and of the others."""
        repeated = np.tile(rows, _OTHERS + 2)
        obs = rows_of(batch["obs"], repeated)
        masks = [allowed(batch[MASK][repeated])] if MASK in batch else []
        exploring = agent.policy.distribution(obs, None, next(iter(masks), None), agent.rng)
        actions = exploring.sample(agent.rng).astype(np.int32)
        actions[: len(rows)] = agent.actions.encode(rows_of(batch["action"], rows))
        values = self._values(self._make.encoder(obs), actions, *masks)["values"]
        return values.reshape(-1, len(rows), 2).astype(float)

    def _of_both(self, obs: Tensor, action: Tensor, mask: Tensor = None) -> Tensors:
        each = [self._value_of(rival, obs, mask, action) for rival in self._rivals]
        return {"values": tf.concat(each, axis=1)}

    def _switch(self) -> None:
        """The weights of two networks have no useful mean, so any average of them begins anew."""
        self._on.assign(1 - self._on)
        self.copy_to_policy()
        average = self._make.kept(Layers).get(f"{AVERAGE_POLICY}/0")  # type: ignore[type-abstract]
        if average:
            average.polyak_update(self._policy, 1.0)


def describe_myopia(on: bool) -> str:
    """The log's line for a change in `MYOPIC_COLUMN`."""
    if on:
        return "The policy is myopic: an action's own reward predicts returns better than Q does."
    return "The policy acts by Q."
