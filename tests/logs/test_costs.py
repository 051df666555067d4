"""`action_costs`, and a column of costs."""

import numpy as np
import pandas as pd
import pytest

import ecmem
from tests.logs.logs import DOSES, OFFERS, WEEKS, doses, offers, right_offers, train, weeks


def test_a_cost_is_the_same_as_a_lower_reward_in_learning_and_in_later_estimates():
    def charged(log):
        return log.assign(gain=log.gain - np.where(log.offer == "call", 1.5, 0))

    train(offers(400), OFFERS, action_costs={"call": 1.5}, out="run")
    run = ecmem.load_run("run")
    assert set(run.policy(offers(100))) == {"ask"}
    later = offers(400, seed=1)
    twin = train(charged(offers(400)), OFFERS).estimate(charged(later))
    assert run.estimate(later).value == pytest.approx(twin.value, abs=1e-5)
    assert train(later, init=run, eval_episodes=0).config["action_costs"] == {"call": 1.5}


@pytest.mark.parametrize("as_a_column", [False, True])
@pytest.mark.parametrize("dearer", ["ask", "call"])
def test_where_no_effect_is_seen_the_cheaper_action_is_taken(dearer, as_a_column):
    """A call seems to add half a standard error, which is more than either cost."""
    log = offers(400, chances=(0.5, 0.5, 0))
    noise = pd.Series(np.random.default_rng(1).normal(size=400))
    log["gain"] = noise - noise.groupby(log.offer).transform("mean") + 0.05 * log.offer.eq("call")
    if as_a_column:
        log["fee"] = 0.03 * log.offer.eq(dearer)
        run = train(log, OFFERS | {"cost": "fee"}, eval_episodes=0)
    else:
        run = train(log, OFFERS, action_costs={dearer: 0.03}, eval_episodes=0)
    assert dearer not in run.policy(log)


def test_a_small_cost_does_not_outweigh_an_effect_that_is_seen():
    log = offers(400)
    run = train(log, OFFERS, action_costs={"call": 0.1}, eval_episodes=0)
    assert np.mean(run.policy(log) == right_offers(log)) > 0.95


def test_falling_back_on_the_log_it_saves_a_cost_wherever_the_log_often_did():
    rng = np.random.default_rng(0)
    log = offers(1000).assign(gain=rng.normal(size=1000))
    log["offer"] = np.where(rng.logistic(size=1000) < 1 + 3 * log["size"], "call", "ask")
    log["gain"] -= log.gain.groupby([log.offer, log["size"].round(1)]).transform("mean")
    run = train(log, OFFERS, action_costs={"call": 0.01}, eval_episodes=0)
    assert "or a cheaper one" in run.findings()
    rows = pd.DataFrame({"size": [-0.8, 0.0, 0.9], "kind": "x"})
    assert run.policy(rows).tolist() == ["ask", "ask", "call"]


def test_numbered_actions_have_costs_and_the_given_memory_is_left_alone():
    log = weeks(100)
    memory = ecmem.load_memory(log, columns=WEEKS)
    guess = ecmem.estimate(1, memory, action_costs={1: 0.1})
    assert guess.logged == pytest.approx(log.bought.mean() - 0.4 * log.sent.mean())
    assert memory.get(memory.ids())["reward"].min() == 0


def test_costs_that_cannot_apply_are_refused():
    with pytest.raises(ecmem.InputError, match="'cal', which is no action"):
        train(offers(50), OFFERS, action_costs={"cal": 1})
    with pytest.raises(ecmem.InputError, match="the cost of call must be a finite number"):
        train(offers(50), OFFERS, action_costs={"call": "dear"})
    with pytest.raises(ecmem.InputError, match="needs actions that are choices"):
        train(doses(50), DOSES, action_costs={1: 1})
    with pytest.raises(ecmem.InputError, match="action_costs is for data alone"):
        ecmem.train("CartPole-v1", action_costs={1: 1})
