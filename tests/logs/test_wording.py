"""A log's policy in words."""

import re

import numpy as np
import pytest

from ecmem.cli.main import main
from tests.logs.logs import OFFERS, offers, train


def test_the_rules_are_in_the_logs_own_words_beside_what_the_log_did(offers_run, capsys):
    report = offers_run.explain()
    below, above, summary = report.rules.splitlines()
    assert re.match(r"if size <= \S+: ask .* the log did so in (6[7-9]|7[0-3])%", below)
    assert float(re.match(r"if size > (\S+): call", above)[1]) == pytest.approx(0, abs=0.05)
    assert re.search(r"match (99|100)% .* differs from the log at (4[7-9]|5[0-3])%", summary)
    assert report.history == ""
    assert not report.in_use
    assert report.rivals.set_index("rival").loss.idxmax() == "constant"
    assert report.rivals.chosen.sum() == 1
    assert main(["explain", str(offers_run.folder)]) == 0
    assert report.rules in capsys.readouterr().out


def test_it_names_what_it_remembers(weeks_run):
    report = weeks_run.explain()
    assert "count of sent=1 so far" in report.history
    assert "count of sent=1 so far > 2.5" in report.rules


def test_it_says_when_it_falls_back_on_one_action():
    log = offers(300)
    log["gain"] = np.where(log.offer == "call", 1.0, 0.0) + np.resize([-0.5, 0.5], 300)
    report = train(log, OFFERS, eval_episodes=0).explain()
    assert report.rules.startswith("always: call")
    assert "falls back to the best single action" in str(report)


def test_rules_for_amounts_are_steps_that_match_to_within_a_tolerance(doses_run):
    *rules, summary = doses_run.explain().rules.splitlines()
    assert all("marker" in rule for rule in rules)
    assert re.search(r"match (8|9|10)\d% of the policy's choices, to within 0.\d", summary)


def test_rules_say_what_a_mask_changes():
    log = offers(600).assign(can_ask=1, can_call=np.arange(600) % 2)
    log["offer"] = log.offer.where(log.can_call == 1, "ask")
    log["gain"] = log.offer.eq("call") + np.resize([0.3, 0.3, -0.3, -0.3], 600)
    run = train(log, OFFERS | {"action_mask": ["can_ask", "can_call"]}, eval_episodes=0)
    first, masked, _ = run.explain().rules.splitlines()
    assert first.startswith("always: call")
    assert "50% of steps whose mask forbids that" in masked


def test_a_rule_tests_a_column_of_categories_once():
    rng = np.random.default_rng(0)
    log = offers(3000).assign(kind=rng.choice(list("abcdefgh"), 3000))
    wants_a_call = log.kind.isin(["b", "e", "g"])
    log["gain"] = (log.offer.eq("call") == wants_a_call) + rng.normal(0, 0.1, 3000)
    *rules, _ = train(log, OFFERS, eval_episodes=0).explain().rules.splitlines()
    assert re.match(r"if kind is not [beg] or [beg] or [beg]: ask", rules[0])
    assert sorted(rule.split("  ")[0] for rule in rules[1:]) == [
        f"if kind is {kind}: call" for kind in "beg"
    ]
