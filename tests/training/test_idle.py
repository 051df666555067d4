"""A setting that the others leave with nothing to do is not taken in silence."""

import warnings

import pytest

import ecmem
from ecmem.agents.table import BUILT_IN, resolve
from ecmem.training.idle import warn_of_idle_settings


def told(name, warm_started=False, **settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warn_of_idle_settings(resolve(name, settings), resolve(name), warm_started)
    return [str(each.message).split()[0] for each in caught]


@pytest.mark.parametrize(
    ("idle", "cause"),
    [
        ({"watkins": True, "watkins_floor": 0}, {"trace_width": 0.5}),
        ({"horizon": 15}, {"window": 5}),
        ({"rise": 0.2, "blend": 0.1}, {"target_rule": "max"}),
        ({"window": 3}, {"merge": "exact"}),
        ({"epsilon": 0.9}, {"noisy": True}),
        ({"epsilon": 0.9}, {"exploration": "greedy"}),
        ({"epsilon_steps": 9}, {"warm_started": True}),
    ],
)
def test_a_setting_is_idle_only_beside_its_cause(idle, cause):
    assert told("em-dqn", **idle, **cause) == list(idle)
    assert told("em-dqn", **idle) == told("em-dqn", **cause) == []


def test_no_agent_s_defaults_are_warned_of():
    assert not [name for name in BUILT_IN if told(name, warm_started=True)]


def test_training_warns():
    with pytest.warns(ecmem.InputWarning, match="priority_beta has no effect with prioritized"):
        ecmem.train("CartPole-v1", steps=0, eval_episodes=0, priority_beta=1, progress=False)


def test_a_lag_is_idle_where_a_round_must_be_waited_for():
    assert told("em-td3", policy_lag=True, prioritized=True) == ["policy_lag"]
    assert told("em-td3", policy_lag=True) == []
