import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from PIL import Image
from selenium import webdriver
from selenium.webdriver.support.select import Select

import ecmem
from ecmem.cli.main import main
from ecmem.returns.rules import Estimates, Rule
from tests.probes import STEER, TINY, drift, python
from tests.twins import candidates, counting_memory, histories, play

LABEL = '</script><img src=x onerror="document.title=1"> {{ 1 }}'


@pytest.fixture
def browser(monkeypatch):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        assert not os.environ.get("CI"), ".ci/run installs these"
        pytest.skip("needs chromium and chromedriver")
    monkeypatch.setenv("SE_OFFLINE", "true")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1100,1600"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    for flag in flags.split():
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def test_pointing_at_a_step_shows_its_values_and_lights_its_trajectory(browser):
    run = ecmem.train(STEER, steps=140, out="runs/a", label=LABEL, eval_every=70, **TINY)
    drift(out="runs/b")
    drift(steps=0, out="runs/c")
    assert main(["report", "runs", "--out", "report.html"]) == 0
    browser.set_network_conditions(offline=True, latency=0, throughput=0)
    browser.get(Path("report.html").absolute().as_uri())

    def find(selector, within=browser):
        return within.find_elements("css selector", selector)

    assert browser.title == "ecmem report"
    assert find("section h2")[0].text.startswith(LABEL)
    assert [image.get_property("naturalWidth") > 0 for image in find("img")] == [True] * 4
    first, _ = find(".map")
    dot = find(".dots circle", first)[57]
    webdriver.ActionChains(browser).move_to_element(dot).perform()
    shown = dict(row.text.rsplit(" ", 1) for row in find("tr", first))
    step = run.memory.get([int(shown["step"])])
    ring = find(".ring", first)[0]
    assert float(ring.get_attribute("cx")) == pytest.approx(float(dot.get_attribute("cx")), abs=3)
    assert float(shown["reward"]) == pytest.approx(step["reward"][0], rel=1e-4)
    assert float(shown["critic value"]) == pytest.approx(run.agent.values(step)[0], rel=1e-3)
    assert int(shown["trajectory"]) == step["id"][0] // 10 + 1
    assert len(find(".lit circle", first)) == 10
    Select(find("select", first)[0]).select_by_visible_text("age")
    assert [end.text for end in find(".ends span", first)] == ["0", "139"]
    assert browser.get_log("browser") == []


@given(histories)
def test_the_reach_of_the_max_rule_is_its_best_horizon(history):
    memory, slow = play((history[0], 0.9, *history[2:]))

    def value_fn(next_obs):
        return 5 * np.sin(7 * next_obs[:, 0] + 1)

    expected = []
    for chain in map(slow.onward, slow.live()):
        values = value_fn(np.array([step["next_obs"] for step in chain]))
        discounts = [0.9 * (not step["terminated"]) for step in chain]
        expected.append(1 + np.argmax(candidates([s["reward"] for s in chain], discounts, values)))
    np.testing.assert_allclose(
        memory._reach(lambda x: Estimates(value_fn(x["next_obs"])), Rule("max")),
        expected,
        atol=1e-3,
    )


def test_the_reach_of_n_step_targets_is_n():
    memory = counting_memory([5])
    reach = memory._reach(lambda x: Estimates(x["next_obs"]), Rule("blend", horizon=3, blend=1))
    np.testing.assert_allclose(reach, [3, 3, 3, 2, 1], atol=1e-4)


@pytest.mark.parametrize("name", ["film.gif", "film.mp4"])
def test_an_episode_is_filmed_with_no_display(name, monkeypatch):
    import imageio_ffmpeg

    monkeypatch.delenv("DISPLAY", raising=False)
    drift("Pendulum-v1", 1, "run", eval_max_steps=6)
    result = python("-m", "ecmem", "evaluate", "run", "--video", name)
    assert result.stdout.startswith("return"), result.stderr
    if name.endswith("gif"):
        assert (Image.open(name).n_frames, Image.open(name).size) == (7, (500, 500))
    else:
        assert imageio_ffmpeg.count_frames_and_secs(name)[0] == 7
