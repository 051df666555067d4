"""The parts of a log's methods, each beside a slow and obvious twin."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from ecmem.logs.methods.baseline import _calibrated_chances
from ecmem.logs.methods.episodes import Episodes
from ecmem.logs.methods.estimation import _expansions, _products, possible_returns
from ecmem.logs.methods.history import History
from ecmem.logs.methods.levels import Levels
from ecmem.policy.distributions import softmax

RNG = np.random.default_rng(0)
TIMES = np.concatenate([np.arange(length) for length in RNG.integers(1, 8, 30)])
COUNT = len(TIMES)
OBS = np.column_stack([RNG.normal(size=COUNT), np.ones(COUNT)]).astype(np.float32)
LOG = Episodes(
    obs=OBS,
    actions=RNG.integers(3, size=COUNT),
    rewards=RNG.normal(size=COUNT),
    costs=np.zeros(COUNT),
    times=TIMES,
    allowed=np.ones((COUNT, 3), bool),
    probs=np.full(COUNT, np.nan),
    truncated=np.zeros(COUNT, bool),
)
EPISODES = np.split(np.arange(COUNT), np.flatnonzero(TIMES == 0)[1:])


def test_sums_stay_within_episodes():
    to_go = LOG.sums_to_go(LOG.rewards, 0.5)
    before = LOG.sums_before(LOG.rewards)
    for rows in EPISODES:
        rewards = LOG.rewards[rows]
        for time, row in enumerate(rows):
            assert to_go[row] == pytest.approx(rewards[time:] @ 0.5 ** np.arange(len(rows) - time))
            assert before[row] == pytest.approx(rewards[:time].sum())


@pytest.mark.parametrize("lags", [1, 3])
def test_a_logs_states_are_those_that_a_policy_builds_step_by_step(lags):
    history = History.of(LOG, Levels.of_choices(3), lags)
    assert history.watched.tolist() == [0]
    assert len(history.names(["x", "one"], ["a", "b", "c"], continuous=False)) == history.size
    states = history.along(LOG)
    for rows in EPISODES:
        state = np.zeros((1, history.size))
        for row in rows:
            np.testing.assert_allclose(states[row], state[0], atol=1e-9)
            state = history.after(state, OBS[[row]], LOG.actions[[row]])


@pytest.mark.parametrize("window", [2, 4, 8])
def test_each_order_has_the_products_of_so_many_steps_within_its_window(window):
    shifts = LOG.rewards

    def twin(terms, order):
        subsets = (x for size in range(order + 1) for x in itertools.combinations(terms, size))
        return sum(np.prod(subset) for subset in subsets)

    for order, (before, after) in enumerate(_expansions(LOG, shifts, shifts, window), start=1):
        for row, time in enumerate(TIMES):
            recent = shifts[row - min(time, window - 1) : row + 1]
            assert after[row] == pytest.approx(twin(recent, order))
            assert before[row] == pytest.approx(twin(recent[:-1], order))
    np.testing.assert_allclose(after[TIMES < 2], _products(LOG, shifts).after[TIMES < 2])


def test_the_possible_returns_hold_every_real_one():
    low, high = possible_returns(LOG)
    returns = LOG.totals(LOG.rewards)
    assert low <= returns.min() < returns.max() <= high


@pytest.mark.parametrize("amounts", [1, 2])
def test_levels_are_logged_actions_and_each_action_has_the_nearest(amounts):
    actions = np.random.default_rng(1).exponential(size=(500, amounts))
    levels = Levels.of_amounts(actions)
    assert all((level == actions).all(axis=1).any() for level in levels.values)
    gaps = (actions[:, None] - levels.values) / levels.values.std(axis=0)
    assert (levels.nearest(actions) == np.sum(gaps**2, axis=2).argmin(axis=1)).all()


@pytest.mark.parametrize("shrunk_to", [0.7, 1.0])
def test_calibration_restores_the_chances_of_logits_that_were_shrunk(shrunk_to):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 3))
    actions = rng.multinomial(1, softmax(logits)).argmax(axis=1)
    times = np.zeros(len(actions), int)
    log = replace(LOG, actions=actions, times=times, allowed=np.ones(logits.shape, bool))
    chances = _calibrated_chances(shrunk_to * logits, log)
    np.testing.assert_allclose(chances, softmax(logits), atol=0.015)
