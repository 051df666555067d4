"""Sequential DQN's values and actions, against a search through every combination."""

import itertools
from collections import Counter

import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from ecmem.core.batches import rows_of

OBS = spaces.Box(-1, 1, (3,), np.float32)
ACTIONS = spaces.Dict(count=spaces.Box(0, 11, (), np.int64), kinds=spaces.MultiDiscrete([3, 2, 2]))
EVERY_ACTION = np.array(list(itertools.product(*map(range, (3, 2, 2, 12)))), np.int32)
MASK = np.array([False, True, True, True, True, False, True])


@pytest.fixture(scope="module")
def agent():
    """With weights under which each part's best level depends on those before it."""
    settings = {"hidden": (16,), "policy_average": 0, "warmup_steps": 0, "memory_size": 100}
    agent = ecmem.make_agent("sdqn", OBS, ACTIONS, epsilon=0.3, epsilon_steps=1, **settings)
    algorithm = agent.algorithm
    for variable in algorithm.policy.head.values():
        variable.assign(agent.rng.normal(0, 1, variable.shape))
    algorithm.target_network.polyak_update(algorithm.policy, 1.0)
    agent.updater.refresh_acting_networks()
    agent.steps = 1
    return agent


@pytest.mark.parametrize("mask", [None, MASK])
def test_choosing_in_turn_finds_the_best_of_all_allowed_actions(agent, mask):
    algorithm = agent.algorithm
    obs = np.random.default_rng(0).normal(0, 2, (20, 3)).astype(np.float32)
    masks = None if mask is None else np.tile(mask, (20, 1))
    is_allowed = (EVERY_ACTION[:, 0] > 0) & (EVERY_ACTION[:, 2] > 0)
    actions = EVERY_ACTION if mask is None else EVERY_ACTION[is_allowed]
    values = algorithm.in_turn.values(
        algorithm.policy,
        np.repeat(obs, len(actions), axis=0),
        None if mask is None else np.repeat(masks, len(actions), axis=0),
        np.tile(actions, (20, 1)),
    )
    values = values.numpy().reshape(20, -1)
    best = actions[values.argmax(axis=1)]
    assert len(np.unique(best, axis=0)) > 2

    found = algorithm.masked_values(obs, None, masks)
    np.testing.assert_array_equal(found["action"], best)
    np.testing.assert_allclose(found["values"][:, 0], values.max(axis=1), atol=1e-5)
    np.testing.assert_array_equal(agent.policy(obs, None, masks).encoded, best)
    singles = [agent.act(row, deterministic=True, mask=mask) for row in obs]
    np.testing.assert_equal(singles, [rows_of(agent.actions.decode(best), i) for i in range(20)])


def test_exploring_takes_each_action_as_often_as_its_probability_says(agent):
    rows = 20_000
    obs = np.full((rows, 3), 0.5, np.float32)
    decision = agent.policy(obs, None, np.tile(MASK, (rows, 1)), np.random.default_rng(0))
    drawn = list(map(tuple, decision.encoded))
    probabilities = dict(zip(drawn, decision.prob, strict=True))
    assert len(probabilities) == 48
    assert sum(probabilities.values()) == pytest.approx(1)
    for action, count in Counter(drawn).items():
        assert count / rows == pytest.approx(probabilities[action], abs=0.01)
