"""A run with no environment: its commands, its files and its maps."""

import json
from pathlib import Path

import numpy as np
import pytest

import ecmem
from ecmem.cli.main import main
from tests.comparisons import assert_same_run
from tests.logs.logs import OFFERS, offers, train, weeks
from tests.probes import python

ROLES = "{obs: [size, kind], action: offer, reward: gain}"


def test_training_ends_by_printing_the_gain(capsys):
    run = ecmem.train(data=offers(200), columns=OFFERS)
    assert str(run.estimate()) in capsys.readouterr().out


def test_the_commands_train_estimate_resume_and_export(capsys):
    offers(300).to_csv("log.csv")
    for name, flags in (("a", ["--steps", "200"]), ("b", ["--steps", "0", "--quiet"])):
        assert main(["train", "--data", "log.csv", "--columns", ROLES, "--out", name, *flags]) == 0
    assert capsys.readouterr().out.count("over the log") == 1
    Path("log.csv").unlink()
    resumed = ecmem.resume("b", 200, progress=False)
    np.testing.assert_equal(resumed.agent.state_dict(), ecmem.load_run("a").agent.state_dict())

    offers(300, seed=1).to_csv("later.csv", sep=";", decimal=",")
    assert main(["estimate", "a", "--data", "later.csv", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["gain_low"] == resumed.estimate("later.csv").gain_low
    assert [rival["action"] for rival in printed["rivals"]] == ["ask", "call"]
    assert main(["export", "a", "--out", "policy.onnx"]) == 0
    assert main(["evaluate", "a"]) == 2
    assert "no environment to play in" in capsys.readouterr().err


def test_a_stored_policy_keeps_its_history_and_holds_no_objects(weeks_run):
    loaded = ecmem.load_run(weeks_run.folder)
    today = weeks(50, seed=1).drop(columns="bought")
    today["sent"] = today.sent.where(today.week < 3)
    assert loaded.decide(today).equals(weeks_run.decide(today))
    assert not any(b"sklearn" in file.read_bytes() for file in loaded.folder.rglob("*.pkl"))


def test_a_fork_learns_again_under_its_new_settings(weeks_run):
    fork = ecmem.resume(weeks_run.folder, 2, out="fork", history=False, progress=False)
    assert fork.predict({"week": 0})[1] is None


@pytest.mark.slow
def test_it_needs_no_tensorflow():
    script = """
import sys
from tests.logs.logs import *
train(offers(100), OFFERS, out="run", threads=1).export("policy.npz")
ecmem.load_run("run").estimate()
assert "tensorflow" not in sys.modules
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_it_is_mapped_and_reported_by_the_logs_names(offers_run):
    columns = ecmem.embed(offers_run, method="pca").columns
    assert {"size", "kind=x", "value"} <= columns.keys()
    page = ecmem.report(offers_run.folder, "report.html", rows=100).read_text()
    for text in (
        "regrets on data alone",
        "better than the log",
        "These rules match",
        "Credit is off",
    ):
        assert text in page
    flat = train(offers(100).assign(gain=1.0), OFFERS, eval_episodes=0)
    assert np.isfinite(ecmem.embed(flat).coordinates).all()


@pytest.mark.slow
def test_a_networks_settings_choose_vem_which_holds_episodes_out_and_resumes_exactly():
    settings = {"hidden": (8, 8), "eval_every": 100}
    whole = train(offers(300), OFFERS, steps=200, out="whole", **settings)
    assert (whole.config["agent"], len(whole.memory)) == ("vem", 240)
    assert whole.progress[-1]["eval_return"] == whole.estimate().value
    train(offers(300), OFFERS, steps=100, out="half", **settings)
    assert_same_run(ecmem.resume("half", 200, progress=False), whole)


def test_an_agent_that_must_play_is_refused():
    with pytest.raises(ecmem.InputError, match="there is none"):
        train(offers(99), OFFERS, agent="mfec", memory_size=99)
