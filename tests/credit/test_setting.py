"""The setting `redistribute`."""

import numpy as np
import pytest

import ecmem
from tests.comparisons import assert_same_run
from tests.credit.test_methods import Centred
from tests.probes import STEER, TINY

QUIET = {"reward_delay": "episode", "eval_episodes": 0, "progress": False}
LATE = TINY | QUIET | {"warmup_steps": 1000}


class Counted(Centred):
    """Each fit raises the credit by 1, so that a lost or a repeated fit shows."""

    mean = 0

    def fit(self, episodes):
        self.mean -= 1

    def state_dict(self):
        return {"mean": self.mean}

    def load_state_dict(self, state):
        self.mean = state["mean"]


def test_auto_is_the_choice_by_evidence():
    assert ecmem.train(STEER, "td3", 0, redistribute="auto", **LATE).config["redistribute"] is True


def test_a_rival_s_name_forces_that_rival():
    run = ecmem.train(STEER, "td3", 1040, redistribute="even", **LATE)
    episode = run.memory.get(range(10))
    np.testing.assert_allclose(episode["credit"], episode["reward"].mean())
    assert run.explain().in_use
    assert run.config["redistribute"] == "even"


@pytest.mark.slow
@pytest.mark.parametrize("method", [Centred, Counted])
def test_a_run_with_a_method_of_one_s_own_resumes_exactly(method):
    whole = ecmem.train(STEER, "td3", 1120, redistribute=method(), **LATE)
    ecmem.train(STEER, "td3", 1065, redistribute=method(), out="run", **LATE)
    assert method.__name__ in ecmem.load_run("run").explain().reason
    with pytest.raises(ecmem.InputError, match="pass it again as redistribute"):
        ecmem.resume("run", 1120, progress=False)
    resumed = ecmem.resume("run", 1120, progress=False, redistribute=method())
    assert_same_run(resumed, whole)
    credits = [run.memory.get(run.memory.ids())["credit"] for run in (resumed, whole)]
    np.testing.assert_array_equal(*credits)


@pytest.mark.parametrize(
    ("given", "stored"),
    [("false", False), ("True", True), (0, False), (Centred, "tests.credit.test_methods:Centred")],
)
def test_the_setting_takes_flags_as_text_and_a_class_by_its_name(given, stored):
    run = ecmem.train(STEER, "td3", 0, redistribute=given, **LATE)
    assert run.config["redistribute"] == stored


def test_an_unknown_name_is_refused_before_training():
    with pytest.raises(ecmem.InputError, match=r"'even'.*not by 'evenly'"):
        ecmem.train(STEER, "td3", 0, redistribute="evenly", **LATE)
