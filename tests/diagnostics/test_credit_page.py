"""The page of `ecmem explain`, in a real browser."""

import numpy as np
import pandas as pd
import pytest

import ecmem
from ecmem.cli.main import main
from experiments.credit.memories import PROMPT, paid_by
from tests.diagnostics.conftest import LABEL
from tests.diagnostics.pages import PHONE, Page

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("maps")]


def page_of(browser, memory):
    memory.save("memory.pkl")
    assert main(["explain", "memory.pkl", "--out", "credit.html", "--overwrite"]) == 0
    return Page(browser, "credit.html")


def as_numbers(cells):
    return [float(cell.replace("\N{MINUS SIGN}", "-")) for cell in cells]


def test_a_log_s_page_says_which_action_earns_where_with_its_sign_and_fits_a_phone(browser):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"patient": np.arange(2000) // 5})
    log["age"] = rng.choice([30, 50, 70], 2000)
    log["drug"] = rng.choice(["aspirin", LABEL], 2000)
    earned = np.where(log["drug"] == "aspirin", (log["age"] - 50) / 20, 0.0)
    log["health"] = pd.Series(earned).groupby(log["patient"]).transform("sum")
    columns = {"obs": ["age"], "action": "drug", "outcome": "health", "episode": "patient"}
    page = page_of(browser, ecmem.load_memory(log, columns=columns))

    heading, *lines = page.lines(".of-actions")
    assert heading[1:] == ["age is 30", "age is 50", "age is 70"]
    effects = {action: as_numbers(cells) for action, *cells in lines}
    np.testing.assert_allclose(effects["drug aspirin"], [-1, 0, 1], atol=0.02)
    np.testing.assert_allclose(effects[f"drug {LABEL}"], [1, 0, -1], atol=0.02)
    sentence = "drug aspirin earns 1 more where age is 70, and 1 less where age is 30."
    assert sentence in [each.text for each in page.all(".verdicts li")]
    assert {each.text for each in page.all(".actions span")} == {"drug aspirin", f"drug {LABEL}"}
    best = log[log["health"] == log["health"].max()].iloc[-1]
    assert page.one("figcaption").text == f"patient {best['patient']}, paid {best['health']:.4g}"
    page.resize(PHONE)
    assert page.fits()
    assert browser.title == "ecmem credit"
    assert browser.get_log("browser") == []


def test_the_page_names_no_action_where_states_earn_the_reward_or_nothing_does(browser):
    of_a_state, _ = paid_by(
        lambda earned, *_: np.r_[np.zeros(len(earned) - 1), earned.sum()],
        reward=lambda obs, action: -obs[:, 1],
    )
    page = page_of(browser, of_a_state)
    assert page.one(".verdicts").text.startswith("No action is seen to earn it directly")
    heading, (_, *cells) = page.lines(".states")
    low, _, high = as_numbers(cells)
    assert heading[1].startswith("obs[1] is -")
    assert low > 0 > high

    page = page_of(browser, paid_by(PROMPT["a coin"])[0])
    assert page.one(".verdicts").text == "No action or input is seen to earn a late reward."
    assert not page.all(".effects")


def test_a_log_of_single_steps_is_said_to_have_no_late_reward_and_asks_for_no_more(browser):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"id": range(300), "age": rng.random(300), "drug": np.arange(300) % 2})
    columns = {"obs": ["age"], "action": "drug", "outcome": "cured", "episode": "id"}
    page = page_of(browser, ecmem.load_memory(log.assign(cured=log["drug"]), columns=columns))
    assert page.one(".verdicts").text.startswith("Credit is off: each episode is one step")
    assert not page.all(".reason, figure")


def test_a_log_s_map_has_the_credit_that_its_explanation_shows():
    log = pd.DataFrame({"plot": np.arange(1800) // 6, "week": np.arange(1800) % 6})
    log["feed"] = np.random.default_rng(0).integers(2, size=1800)
    earned = 3.0 * log["feed"] * (log["week"] == 2)
    log["harvest"] = earned.groupby(log["plot"]).transform("sum")
    columns = {"obs": ["week"], "action": "feed", "outcome": "harvest", "episode": "plot"}
    memory = ecmem.load_memory(log, columns=columns)
    credit = ecmem.embed(memory, method="pca").columns["credit"]
    np.testing.assert_array_equal(credit, np.hstack(memory.explain().episodes)[1])
    assert (credit.reshape(-1, 6).argmax(axis=1)[earned[2::6] > 0] == 2).all()
    assert memory.graph.credit is None
