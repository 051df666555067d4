"""The report, in a real browser."""

import shutil
from pathlib import Path

import pytest

from ecmem.cli.main import main
from ecmem.runs.folder import RunFolder
from ecmem.runs.progress import read_progress
from ecmem.runs.results import Result, write_results
from tests.diagnostics.conftest import LABEL
from tests.diagnostics.pages import PHONE, Page
from tests.diagnostics.report.samples import push
from tests.logs.logs import OFFERS, offers, train

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("maps")]

# The words and numbers in tables that a line's end cuts in two, where they have no hyphen or space.
BROKEN_WORDS = """
const broken = [];
for (const cell of document.querySelectorAll('.stacked td, .usage td, .usage th')) {
  const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/[\\w.=]+/g)) {
      const range = document.createRange();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  }
}
return broken;
"""


def show(browser, *runs):
    assert main(["report", *map(str, runs), "--out", "report.html", "--rows", "5"]) == 0
    Page(browser, "report.html")
    assert browser.title == "ecmem report"
    assert browser.get_log("browser") == []


def texts(browser, selector):
    return [element.text for element in browser.find_elements("css selector", selector)]


def assert_fits_a_phone(browser):
    page = Page(browser, "report.html")
    page.resize(PHONE)
    assert page.fits()
    assert browser.execute_script(BROKEN_WORDS) == []


def test_a_comparison_marks_the_best_and_only_bad_runs_have_alarms(browser):
    for seed in (0, 1):
        push(1, out=f"runs/a{seed}", seed=seed, label=LABEL)
        push(-1, out=f"runs/b{seed}", seed=seed, label="away")
    show(browser, "runs")
    assert texts(browser, ".comparison .verdict")[0].startswith(f"{LABEL} is best, ahead of away")
    assert texts(browser, ".comparison .best th") == [f"{LABEL} best"]
    assert texts(browser, ".differs") == ["push=1.0", "push=-1.0"]
    verdicts = texts(browser, ".runs [data-name=Verdict]")
    assert verdicts == 2 * ["better than random"] + 2 * ["worse than random"]
    assert texts(browser, ".runs [data-name=Baseline]")[0].startswith("random: \N{MINUS SIGN}")
    (alarm,) = texts(browser, ".symptoms li")
    assert alarm.startswith("Runs 3, 4: It earns less than a random policy")
    assert texts(browser, ".gaps") == []
    assert browser.find_element("css selector", ".learning").get_property("naturalWidth") > 0
    assert_fits_a_phone(browser)


def test_a_logs_report_begins_with_its_gain_and_what_it_does_differently(browser):
    log = offers(600)
    log["offer"] = log["offer"].replace("call", "<b>call</b>")
    log.to_csv("offers & more.csv")
    run = train("offers & more.csv", OFFERS, out="run")
    show(browser, "run")
    assert texts(browser, "h2")[0] == "regrets on offers & more.csv, seed 0 (run)"
    estimate = run.estimate()
    (verdict,) = texts(browser, ".log-policy .verdict")
    assert verdict.startswith("The new policy is better than the log's own")
    for number in (estimate.gain, estimate.gain_low, estimate.gain_high):
        assert f"{number:+.2f}" in verdict
    names = texts(browser, ".gains tbody th")
    gains = dict(zip(names, texts(browser, ".gains [data-name=Gain]"), strict=True))
    assert set(gains) == {"the new policy", "always ask", "always <b>call</b>", "a random policy"}
    assert (
        "\N{MINUS SIGN}" in gains["a random policy"]
    )  # half of its offers are right, as the log's
    assert any("size >" in rule and "<b>call</b>" in rule for rule in texts(browser, ".rules li"))
    calls = run.policy(log) == "<b>call</b>"
    logged = log["offer"] == "<b>call</b>"
    assert f"<b>call</b> {logged.mean():.0%} {calls.mean():.0%}" in texts(browser, ".usage tr")
    assert texts(browser, ".symptoms li") == ["Nothing was found."]
    assert texts(browser, ".learning") == []  # one point is no curve
    assert_fits_a_phone(browser)


def test_what_cannot_be_judged_is_said(browser):
    push(1, out="runs/a", eval_episodes=1)
    push(1, out="runs/b", eval_episodes=0)
    train(offers(12), OFFERS, out="runs/c")
    show(browser, "runs")
    assert texts(browser, ".runs [data-name=Verdict]") == 3 * ["cannot be judged"]
    gaps = texts(browser, ".gaps li")
    beginnings = ["Run 1: One episode", "Run 2: It is never evaluated", "Run 3: Its gain was not"]
    assert all(gap.startswith(words) for gap, words in zip(gaps, beginnings, strict=True))
    assert texts(browser, ".symptoms li") == ["Nothing in what was measured, but see below."]


def test_runs_are_reported_from_whatever_is_left_of_them(browser):
    results = {}
    for force in (1, -1):
        folder = RunFolder(push(force, out=f"run{force}").folder)
        results[f"a/{force}/seed-0"] = Result(
            folder.read_config(), read_progress(folder.progress), "a"
        )
    Path("grid").mkdir()
    write_results(Path("grid"), results)
    RunFolder("run1").memory.unlink()
    shutil.rmtree("run-1")
    show(browser, "grid", "run1")
    assert texts(browser, ".comparison .best .differs") == ["push=1.0"]
    assert texts(browser, ".runs [data-name=Verdict]")[2] == "better than random"
    assert texts(browser, "section > p") == 3 * ["None of this run's steps are stored."]


def test_only_a_report_of_one_run_has_the_slider_through_training(browser, swung):
    def moments():
        return browser.execute_script("return explorers[0].layouts.length")

    show(browser, swung)
    assert moments() > 1
    Path("report.html").unlink()
    show(browser, swung, push(1, out="other").folder)
    assert moments() == 1
