"""Idle inputs: those by which a critic has only learnt its targets' noise by heart.

The steps that are new in a round are held-out data. For each of them and each input, let

    e = target - f(x)         the critic's error
    d = f(x) - f(x')          the input's effect, where x' has that input from another step

An effect that is real has nothing to do with the error, so E[d·e] = 0. One that is all noise is
half undone by it, so E[d·e] = -E[d²] / 2. The evidence is the sum of d·(e + d / 4), which tells the
two apart. It is a permutation test of importance (Breiman, 2001).

The first layer's weights of an idle input then shrink, as in the group lasso (Yuan and Lin, 2006).
Adam divides a gradient by its noise in a batch of B rows, so a chance likeness between an input and
N targets moves a weight by about rate·√(B / N) an update. The shrinkage is a little more than that.
An input that matters after all outgrows it, and is then found to be real.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.core.masks import MASK
from ecmem.learning.algorithm import Algorithm
from ecmem.networks.perceptron import Perceptron
from ecmem.networks.xla import InChunks

IDLE_INPUTS_COLUMN = "idle_inputs"

_IDLE_BELOW = -2.0  # standard errors of the evidence
_REAL_ABOVE = 3.0
_EVIDENCE_STEPS = 3000  # after so many more, a step's weight in the evidence has fallen to 1 / e
_SAMPLE_ROWS = 512
_MIN_VARIED_SHARE = 0.2  # of pairs of steps
_MAX_TESTED_SHARE = 0.5  # of a round's rows: the test evaluates the critic on no more
_CHUNK_ROWS = 512
_SHRINKAGE = 1.5  # times what chance moves a weight by
_MAX_SHRINKAGE = 0.25  # of the learning rate


class Evidence:
    """For each of D inputs, whether held-out steps show that its effect is noise.

    A round's steps follow one another and err alike, so each round counts as one observation.

    Attributes:
        idle: the verdicts [D]. Each stands until there is clear evidence of the opposite.
    """

    def __init__(self, inputs: int) -> None:
        self.idle = np.zeros(inputs, bool)
        self._sums = np.zeros(inputs)
        self._squares = np.zeros(inputs)

    def include(self, inputs: ndarray, effects: ndarray, errors: ndarray) -> None:
        """Take in the `effects` [K, N] of those `inputs` [K] on N steps with those `errors` [N]."""
        # An effect shrinks with its weights, and should count for no less then.
        sizes = np.sqrt(np.mean(effects**2, axis=1))
        products = np.sum(effects * (errors + effects / 4), axis=1)
        scores = np.divide(products, sizes, out=np.zeros(len(inputs)), where=sizes > 0)

        fading = math.exp(-len(errors) / _EVIDENCE_STEPS)
        self._sums[inputs] = fading * self._sums[inputs] + scores
        self._squares[inputs] = fading**2 * self._squares[inputs] + scores**2
        standard_errors = np.sqrt(self._squares)
        self.idle[self._sums < _IDLE_BELOW * standard_errors] = True
        self.idle[self._sums > _REAL_ABOVE * standard_errors] = False

    def state_dict(self) -> dict[str, Any]:
        return {
            "idle": self.idle.copy(),
            "sums": self._sums.copy(),
            "squares": self._squares.copy(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.idle = np.array(state["idle"])
        self._sums = np.array(state["sums"])
        self._squares = np.array(state["squares"])


class IdleInputs:
    """Finds the idle inputs of an algorithm's critics, and shrinks their weights.

    Where none is found, the critics learn exactly as they would without it.

    Args:
        algorithm: one that `suits`.
        round_updates: the updates of one round.
    """

    def __init__(self, algorithm: Algorithm, round_updates: int) -> None:
        make = algorithm.make
        self.evidence = Evidence(make.encoder.size)
        self._algorithm = algorithm
        self._round_updates = round_updates
        self._max_rows = math.ceil(_MAX_TESTED_SHARE * round_updates * make.agent.config.batch_size)
        chunk_rows = min(_CHUNK_ROWS, self._max_rows)
        self._fitted = InChunks(algorithm.fitted_targets, chunk_rows, make.device)
        self._first_new = 0  # the first id that no round could yet draw

    @staticmethod
    def suits(algorithm: Algorithm) -> bool:
        """Whether built-in critics read the inputs, with no convolutions, and learn by Adam."""
        make = algorithm.make
        are_built_in = all(isinstance(critic, Perceptron) for critic in algorithm.critics)
        uses_adam = make.agent.config.optimizer in (None, "adam")
        return are_built_in and uses_adam and not make.encoder.images

    def learn(self, ids: ndarray, rows: Mapping[str, ndarray]) -> None:
        """Come before a round's updates on those `rows`, which are of the steps `ids` [N]."""
        varied = _varied_inputs(rows["obs"])
        self.evidence.idle &= varied  # the others could never be found to be real again
        self._test(np.flatnonzero(varied), self._held_out(ids, rows["weight"]), rows)
        if self.evidence.idle.any():
            self._shrink()

    def metrics(self) -> dict[str, float]:
        return {IDLE_INPUTS_COLUMN: float(self.evidence.idle.sum())}

    def state_dict(self) -> dict[str, Any]:
        return self.evidence.state_dict() | {"first_new": self._first_new}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.evidence.load_state_dict(state)
        self._first_new = state["first_new"]

    def _held_out(self, ids: ndarray, weights: ndarray) -> ndarray:
        """One row for each step that was stored since the last round, in the rows' order."""
        new_rows = np.flatnonzero((ids >= self._first_new) & (weights > 0))
        self._first_new = self._algorithm.make.agent.memory.graph.store.next_id
        _, firsts = np.unique(ids[new_rows], return_index=True)
        return new_rows[np.sort(firsts)]

    def _test(self, inputs: ndarray, held_out: ndarray, rows: Mapping[str, ndarray]) -> None:
        """Add to the evidence on those `inputs` [K], from as many `held_out` rows as it can."""
        copies = 1 + len(inputs)  # each step as it was, and then with each input exchanged
        held_out = held_out[: self._max_rows // copies]
        if not (len(inputs) and len(held_out)):
            return
        repeated = np.tile(held_out, copies)
        obs = rows["obs"][repeated].reshape(copies, len(held_out), -1)
        others = rows["obs"][held_out - 1]  # random steps, as the rows are in no order
        obs[np.arange(1, copies), :, inputs] = others[:, inputs].T

        arguments = [obs.reshape(len(repeated), -1), rows["action"][repeated]]
        if MASK in rows:
            arguments.append(rows[MASK][repeated])
        self._algorithm.make.wait()
        fitted = self._fitted(*arguments)["target"].reshape(copies, -1).astype(float)
        errors = rows["target"][held_out].mean(axis=1) - fitted[0]
        self.evidence.include(inputs, effects=fitted[0] - fitted[1:], errors=errors)

    def _shrink(self) -> None:
        """A whole round's shrinkage at once."""
        make = self._algorithm.make
        make.wait()
        by_chance = math.sqrt(make.agent.config.batch_size / len(make.agent.memory))
        share = min(_SHRINKAGE * by_chance, _MAX_SHRINKAGE)
        amount = share * float(make.rate.numpy()) * self._round_updates
        idle = self.evidence.idle
        for critic in self._algorithm.critics:
            assert isinstance(critic, Perceptron)
            kernel = critic.layers[0]["kernel"]
            weights = kernel.numpy()
            weights[: len(idle)] = shrunk(weights[: len(idle)], idle, amount)
            kernel.assign(weights)


def _varied_inputs(obs: ndarray) -> ndarray:
    """Whether each input [D] often differs between two of those observations [N, D].

    One that seldom does, such as one state of many, is tested too seldom to be judged.
    """
    sample = obs[:_SAMPLE_ROWS]
    differs = sample != np.roll(sample, 1, axis=0)
    return differs.mean(axis=0) > _MIN_VARIED_SHARE


def shrunk(weights: ndarray, idle: ndarray, amount: float) -> ndarray:
    """The weights [D, H], with the root mean square of each `idle` [D] row less by up to `amount`.

    The cut fades to nothing for the heaviest row, so that the layer keeps its scale.
    """
    sizes = np.sqrt(np.mean(weights**2, axis=1))
    cuts = np.minimum(amount * (1 - sizes / sizes.max()), sizes)
    shares_cut = np.divide(cuts, sizes, out=np.zeros_like(sizes), where=idle & (sizes > 0))
    return weights * (1 - shares_cut[:, None])
