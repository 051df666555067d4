import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from tests.probes import TINY
from tests.twins import ACTIONS, OBSERVATIONS


def test_mfec_keeps_a_known_state_s_best_return_and_averages_neighbours_elsewhere():
    actions = spaces.Discrete(2, start=5)
    agent = ecmem.make_agent("mfec", OBSERVATIONS, actions, gamma=0.5, neighbours=2)
    for first, second in [(1, 8), (9, 2), (0, 4)]:
        agent.observe([0], 5, first, [1], False, False)
        agent.update()
        agent.observe([1], 5, second, [2], True, False)
        agent.update()
    agent.observe([7], 6, 1, [1], False, True)  # cut off, so rewards of 1 go on
    assert agent.update() == {"keys": 3}
    np.testing.assert_allclose(
        agent.action_values(np.array([[0], [1], [0.1]])), [[10, 2], [8, 2], [9, 2]]
    )
    assert agent.act([3.0], deterministic=True) == 5


def test_mfec_refuses_continuous_actions():
    with pytest.raises(ecmem.InputError, match="use em-td3"):
        ecmem.make_agent("mfec", OBSERVATIONS, ACTIONS)


def test_emac_s_targets_lean_toward_the_returns_of_neighbours(monkeypatch):
    agent = ecmem.make_agent("emac", OBSERVATIONS, ACTIONS, gamma=0.5, memory_weight=0.25, **TINY)
    monkeypatch.setattr(agent, "_next_values", lambda x, _: {"values": np.full((len(x), 1), 8.0)})
    agent.memory.add_episode([[0], [1], [3]], [[0], [0]], [1, 2], terminated=True)
    agent.memory.add_episode([[9], [10]], [[0]], [3], terminated=False)
    returns = np.array([2, 2, 3 + 4])
    own = 1 / (1 + np.exp(-np.array([1.0, 1, 64])))
    remembered = own * returns + (1 - own) * 2
    expected = 0.75 * np.array([1 + 4, 2, 3 + 4]) + 0.25 * remembered
    batch = agent.replay.draw(64)
    np.testing.assert_allclose(batch["target"], expected[batch["id"]])
    agent.replay.prioritize(batch, None)
    np.testing.assert_allclose(agent.memory.priorities([0, 1, 2]), returns - 2 + 0.001)
