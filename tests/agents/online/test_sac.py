"""SAC's soft values and temperature, which BRAC and SQIL use too."""

import numpy as np
import pytest

import ecmem
from tests.agents.formulas import (
    ACTION,
    OBS,
    agent_for,
    assert_close,
    batch,
    gaussian,
    kl,
    normal,
    q,
    squashed_log_density,
    step,
)
from tests.twins import counting_memory


@pytest.mark.parametrize("name", ["sac", "brac"])
def test_soft_values_and_the_policy_s_loss_pay_for_their_cost(name):
    agent = agent_for(name, temperature=0.3)
    noise = normal(2)
    mean, std = gaussian(agent.algorithm.policy, OBS)
    raw = mean + std * noise
    if name == "sac":
        cost = squashed_log_density(mean, std, raw)
        budget = 2
    else:
        cost = kl(mean, std, *gaussian(agent.algorithm.behaviour, OBS))
        budget = 2 * agent.algorithm.config.kl_budget
        blurred = np.arctanh(ACTION) + 0.1 * noise
        cloned = squashed_log_density(*gaussian(agent.algorithm.behaviour, OBS), blurred)
        assert_close(agent.algorithm.cloning_loss(batch(noise=noise))[0], -cloned.mean())
    values = q(agent.algorithm.target_critics, OBS, np.tanh(raw)) - 0.3 * cost[:, None]
    found = agent.algorithm.next_values(OBS, noise)
    assert_close(np.c_[*found.values()], np.c_[values, np.tanh(mean), -0.3 * cost])
    expected = np.mean(0.3 * cost - q(agent.algorithm.critics, OBS, np.tanh(raw)).min(axis=1))
    assert_close(step(agent, "policy", batch(noise=noise))[0], expected)
    change = float(agent.algorithm.temperature.value) - 0.3
    assert change * np.sign(cost.mean() - budget) > 1e-6


@pytest.mark.parametrize(
    ("name", "settings"), [("sac", {"target_entropy": None, "temperature": 0.05}), ("sqil", {})]
)
def test_a_temperature_with_no_target_stays(name, settings):
    agent = agent_for(name, **settings)
    step(agent, "policy", batch(noise=normal(2)))
    assert float(agent.algorithm.temperature.value) == pytest.approx(0.05)


def test_em_sac_counts_the_entropy_of_every_step_that_a_return_passes(monkeypatch):
    memory = counting_memory([3], terminated=True, gamma=0.5)
    both = memory.observation_space, memory.action_space
    agent = ecmem.make_agent(
        "em-sac", *both, hidden=4, target_rule="blend", blend=1, prioritized=False
    )
    agent.value_scale.target = 2.0
    monkeypatch.setattr(
        agent.bootstrap.critic,
        "next_values",
        lambda x, _: {"values": 0 * x + 3.5, "bonus": np.full(len(x), 2.0)},
    )
    rows = agent.bootstrap.draw(memory, 200)
    by_window = {1 + 0.5 * 7, 1 + 0.5 * (4 + 1 + 0.5 * 7), 1 + 0.5 * (4 + 1 + 0.5 * (4 + 1))}
    assert set(rows["target"][rows["id"] == 0]) == by_window
