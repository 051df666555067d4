"""Segments, each the steps up to a payment since the one before, and how a payment is shared."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.credit.features import StepFeatures
from ecmem.credit.search import Search
from ecmem.credit.steps import GOES_ON, TERMINATED, Inputs
from ecmem.credit.terms import Term
from ecmem.fitting.regression import Design

MIN_PAYMENTS = 5  # that came after a wait
NEARLY_ALL = 0.85  # of the payments' variance


@dataclass(frozen=True)
class Segments:
    """A sample of B segments. Of a long one, only every so many steps may have been read."""

    features: StepFeatures
    inputs: Inputs  # [N, D]: of the steps that were read. A segment's paying step is its last
    counts: ndarray  # [B], as are the rest: how many of the segment's steps were read
    sizes: ndarray  # how many it has
    payments: ndarray
    following: ndarray  # what the step after the payment was paid, beyond what was expected
    ends: ndarray  # of the paying step
    episodes: ndarray  # a number for the segment's episode
    share: float  # the payments' share of the variance of all rewards

    @property
    def all(self) -> ndarray:
        """The mask [B] of every segment."""
        return np.ones(len(self.sizes), bool)

    @property
    def late(self) -> ndarray:
        """Whether each payment came after a wait."""
        return self.sizes > 1

    @property
    def terminated(self) -> ndarray:
        return self.ends == TERMINATED

    @property
    def on_schedule(self) -> bool:
        """Whether payments come by the clock, so that the paying step did nothing to be paid."""
        waits = self.sizes[self.ends == GOES_ON]
        return len(waits) >= MIN_PAYMENTS and are_regular(waits)

    @cached_property
    def paying_inputs(self) -> Inputs:
        return self.inputs.only(np.cumsum(self.counts) - 1)

    @cached_property
    def paying(self) -> Design:
        """The features [B, F] of the paying steps."""
        return self.features.design(self.features(self.paying_inputs, self.terminated))

    @cached_property
    def sums(self) -> Design:
        """The features [B, F], summed over each segment."""
        sums = np.zeros(self.paying.rows.shape)
        for rows, block in self.features.in_blocks(self.inputs, self.terminations):
            segments, starts = np.unique(self.owners[rows], return_index=True)
            sums[segments] += np.add.reduceat(block, starts, dtype=float)
        earlier = (sums - self.paying.rows) * self._strides[:, None]
        return self.features.design(self.paying.rows + earlier)

    @cached_property
    def search(self) -> Search:
        return Search(self.inputs, self.counts, self.weights, self.payments)

    @cached_property
    def owners(self) -> ndarray:
        """The segment [N] of each step that was read."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def weights(self) -> ndarray:
        """How many steps [N] each one that was read stands for."""
        weights = np.repeat(self._strides, self.counts)
        weights[np.cumsum(self.counts) - 1] = 1
        return weights

    @cached_property
    def terminations(self) -> ndarray:
        """Whether each step that was read [N] terminated its episode."""
        terminations = np.zeros(len(self.owners), bool)
        terminations[np.cumsum(self.counts) - 1] = self.terminated
        return terminations

    @property
    def _strides(self) -> ndarray:
        """How many steps [B] each one that was read before the paying step stands for."""
        return (self.sizes - 1) / np.maximum(self.counts - 1, 1)


def are_regular(waits: ndarray) -> bool:
    """Whether nearly all those waits are the same, of more than one step."""
    usual = np.median(waits)
    return bool(usual > 1 and np.mean(waits == usual) > 0.9)


class RewardModel(NamedTuple):
    """What each step of a segment earns, and what becomes of the remainder of its payment."""

    weights: ndarray  # [F]: a step earns its features times these, and its summed `terms`
    ending: float = 1.0  # a terminated step takes as much of a remainder as this many other steps
    kept: float = 1.0  # the share of a remainder that is kept
    mean: float = 0.0  # of the remainders, which stands in for the share that is not
    spread: bool = True  # whether a remainder is shared, or stays on the paying step
    terms: tuple[Term, ...] = ()

    def state_dict(self) -> dict:
        return {**self._asdict(), "terms": [term._asdict() for term in self.terms]}

    @classmethod
    def from_state(cls, state: dict) -> "RewardModel":
        terms = tuple(Term(**term) for term in state["terms"])
        return cls(**state)._replace(terms=terms)


def share_out(
    model: RewardModel, predicted: ndarray, sizes: ndarray, payments: ndarray, terminated: ndarray
) -> ndarray:
    """The credit [T] of segments laid end to end: what is `predicted` [T], and the remainders.

    `sizes`, `payments` and `terminated` are [B]. A segment whose payment is NaN, for not known,
    has no remainder.
    """
    lasts = np.cumsum(sizes) - 1
    firsts = lasts - sizes + 1
    remainders = payments - np.add.reduceat(predicted, firsts)
    remainders = np.nan_to_num(model.kept * remainders + (1 - model.kept) * model.mean)
    shares = np.full(len(predicted), float(model.spread))
    shares[lasts] = np.where(terminated, model.ending, 1.0)
    credit = predicted + shares * np.repeat(remainders / np.add.reduceat(shares, firsts), sizes)
    alone = (sizes == 1) & ~np.isnan(payments)
    credit[lasts[alone]] = payments[alone]  # to the last bit
    return credit
