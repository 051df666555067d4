"""Advantages for on-policy learners, over steps linked as for `ecmem.returns.sweeps`."""

import numpy as np
from numpy import ndarray

from ecmem.returns.rules import Estimates, Rule, Steps


def gae(steps: Steps, values: ndarray, next_values: ndarray, gamma: float, blend: float) -> ndarray:
    """A[t] = δ[t] + c[t]·λ·A[t+1], where δ = r + c·V(next_obs) - V(obs) (Schulman et al., 2016)."""
    return vtrace(steps, values, next_values, np.ones(len(values)), gamma, blend)[0] - values


def vtrace(
    steps: Steps,
    values: ndarray,
    next_values: ndarray,
    ratios: ndarray,
    gamma: float,
    blend: float = 1.0,
    most_rho: float = 1.0,
    most_trace: float = 1.0,
) -> tuple[ndarray, ndarray]:
    """The value targets and policy advantages of Espeholt et al. (2018). `ratios` is π / μ.

    v[t] - V[t] = ρ[t]·δ[t] + c[t]·λ·min(most_trace, ratio[t])·(v[t+1] - V[t+1]), with
    ρ = min(most_rho, ratio). The advantage is ρ[t]·(r[t] + c[t]·v[t+1] - V[t]).
    """
    discounts, rho = gamma * ~steps.terminated, np.minimum(ratios, most_rho)
    errors = steps.rewards + discounts * next_values - values
    traces = Estimates(np.zeros(len(values)), np.minimum(ratios, most_trace))
    gains = Rule("blend", blend=blend).targets(steps._replace(rewards=rho * errors), traces, gamma)
    onward = np.where(steps.successors >= 0, gains[steps.successors], 0.0)
    return values + gains, rho * (errors + discounts * onward)
