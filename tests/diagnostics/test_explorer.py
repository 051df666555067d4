"""The explorer's map, in a real browser."""

import base64
import io
import shutil

import gymnasium
import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import ecmem
from ecmem.cli.main import main
from tests.diagnostics.conftest import LABEL
from tests.diagnostics.pages import PHONE, Page
from tests.probes import drift
from tests.twins import counting_memory

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("maps")]


def test_a_click_shows_a_step_with_its_values_frame_neighbours_and_trajectory(browser, swung):
    chart = ecmem.embed(swung)
    chart.save("map.html", frames=80)
    page = Page(browser, "map.html")
    page.at(page.offset(205)).click().perform()
    row = page.step()
    assert np.abs(page.offset(row) - page.offset(205)).max() <= 2
    shown = dict(page.lines(".step"))
    step = chart.memory.get([row])
    agent = chart.run.agent
    assert float(shown["obs[2]"]) == pytest.approx(step["obs"][0, 2], rel=1e-4)
    assert float(shown["action[0]"]) == pytest.approx(step["action"][0, 0], rel=1e-4)
    assert float(shown["Critic's value"]) == pytest.approx(agent.values(step)[0], rel=1e-3)
    assert page.one(".step h3").text == f"trajectory {row // 20 + 1}, step {row % 20 + 1} of 20"
    gaps = np.linalg.norm(chart.features - chart.features[row], axis=1)
    assert page.listed(".neighbours") == np.argsort(gaps)[1:7].tolist()

    env = gymnasium.make("Pendulum-v1", render_mode="rgb_array").unwrapped
    env.reset()
    env.state = np.arctan2(step["obs"][0, 1], step["obs"][0, 0]), 0
    frame = Image.open(io.BytesIO(base64.b64decode(page.one(".step img").get_property("src")[23:])))
    drawn = Image.fromarray(env.render()).resize(frame.size)
    rods = [np.subtract(*np.asarray(x, int).transpose(2, 0, 1)[:2]) > 60 for x in (frame, drawn)]
    assert np.sum(rods[0] & rods[1]) > 0.8 * np.sum(rods[1])

    page.one(".play").click()
    WebDriverWait(browser, 30, 0.05).until(lambda _: page.step() == row // 20 * 20 + 19)
    for keys, expected in [(Keys.LEFT, row // 20 * 20 + 18), (Keys.UP, row // 20 * 20 - 20)]:
        page.canvas.send_keys(keys)
        assert page.step() == expected
    before = page.offset(0)
    page.canvas.send_keys("[[")
    assert page.one("output").text == "step 0"
    assert not np.array_equal(page.offset(0), before)
    shown = dict(page.lines(".step"))
    with chart.run.snapshots.restored(agent, 0):
        first = agent.values(chart.memory.get([page.step()]))[0]
    assert float(shown["Critic's value at training step 0"]) == pytest.approx(first, rel=1e-3)
    Select(page.one(".colour")).select_by_value("reward")
    page.one(".largest button").click()
    assert page.step() == np.abs(chart.columns["reward"]).argmax()
    assert browser.get_log("browser") == []


def test_a_large_map_is_zoomed_panned_recoloured_and_lassoed_in_either_theme(browser):
    memory = counting_memory([250] * 200, 50_000)
    grid = lambda batch: np.c_[2 * (batch["id"] % 250), batch["id"] // 250]  # noqa: E731
    ecmem.embed(memory, grid, "pca", rows=50_000).save("map.html", "age")
    page = Page(browser, "map.html")
    span = page.offset(49_999) - page.offset(0)
    ActionChains(browser).scroll_from_origin(
        ScrollOrigin.from_element(page.canvas), 0, -347
    ).perform()
    WebDriverWait(browser, 30).until(lambda _: abs(page.offset(0)[0]) > abs(span[0]) * 0.9)
    np.testing.assert_allclose(page.offset(49_999) - page.offset(0), 2 * span, rtol=0.02)
    before = page.offset(0)
    page.at([0, 0]).click_and_hold().move_by_offset(30, -20).release().perform()
    np.testing.assert_allclose(page.offset(0) - before, [30, -20], atol=1)

    page.canvas.send_keys("0")
    light = page.picture()
    Select(page.one(".colour")).select_by_value("time")
    assert np.mean(page.picture() != light) > 0.2
    assert [tick.text for tick in page.all(".ticks span")][::4] == ["0", "249"]
    page.one("#theme").click()
    assert (light[5, 5] > 240, page.picture()[5, 5] < 40) == (True, True)

    low = page.offset(50 * 250 + 100)
    high = page.offset(100 * 250 + 150)
    lasso = page.at(low).key_down(Keys.SHIFT).click_and_hold()
    for corner in ([high[0], low[1]], high, [low[0], high[1]]):
        lasso.move_to_element_with_offset(page.canvas, *map(int, corner))
    lasso.release().key_up(Keys.SHIFT).perform()
    ids = np.array(page.one("textarea").get_property("value").split(", "), int)
    ends = [(ids // 250).min(), (ids // 250).max(), (ids % 250).min(), (ids % 250).max()]
    np.testing.assert_allclose(ends, [50, 100, 100, 150], atol=1)
    means = {title: mean for title, mean, *_ in page.lines(".region")}
    assert float(means["Step of the trajectory"]) == pytest.approx((ids % 250).mean(), abs=0.5)
    assert browser.get_log("browser") == []


def test_steps_in_one_place_are_clicked_in_turn_and_what_is_missing_is_said(browser):
    halves = lambda batch: np.c_[batch["id"] % 2, batch["id"] % 2]  # noqa: E731
    chart = ecmem.embed(counting_memory([8]), halves, "pca")
    chart.save("map.html", np.r_[np.nan, np.arange(7)])
    page = Page(browser, "map.html")
    seen = set()
    for _ in range(4):
        page.at(page.offset(0)).click().perform()
        seen.add(page.step())
    assert (seen, page.one(".several").text[:7]) == ({0, 2, 4, 6}, "4 steps")
    assert page.one(".unknown span").text == "1"
    assert "a memory alone" in page.one(".frameless").text


def test_the_disc_of_coinciding_steps_grows_with_them_and_shows_each_colour_s_share(browser):
    places = np.repeat([[0, 0], [4, 0], [8, 1]], [1, 8, 200], axis=0)
    chart = ecmem.embed(counting_memory([209], 209), lambda _: places, "tsne")
    chart.save("map.html", np.r_[np.zeros(159), np.ones(50)])
    page = Page(browser, "map.html")
    browser.execute_script("explorers[0].plane.writeCounts = () => {}")  # which would cover them
    picture = page.picture("RGB")
    areas = []
    for row in (0, 1, 9):
        x, y = page.offset(row) + np.array(picture.shape[1::-1]) // 2
        patch = picture[y - 21 : y + 22, x - 21 : x + 22]
        areas.append([np.all(patch == rgb, axis=2).sum() for rgb in ([0, 114, 178], [213, 94, 0])])
    one, eight, many = np.sum(areas, axis=1)
    assert 0 < 3 * one < eight < many / 2
    assert areas[2][1] / many == pytest.approx(1 / 4, abs=0.03)
    assert page.one(".coinciding span").text == "208"
    page.at(page.offset(9) + np.array([15, 0])).click().perform()
    assert page.one(".several").text.startswith("200 steps")


def test_a_resize_keeps_the_zoom_and_the_place_in_the_middle(browser):
    chart = ecmem.embed(counting_memory([100]), lambda x: np.c_[x["id"] % 10, x["id"] // 10], "pca")
    chart.save("map.html")
    page = Page(browser, "map.html")
    page.canvas.send_keys("+++")
    page.at([0, 0]).click_and_hold().move_by_offset(*map(int, -page.offset(44))).release().perform()
    page.resize(PHONE)
    np.testing.assert_allclose(page.offset(44), 0, atol=1)
    zoomed = np.linalg.norm(page.offset(0) - page.offset(99))
    page.one(".reset").click()
    whole = np.linalg.norm(page.offset(0) - page.offset(99))
    assert zoomed / whole == pytest.approx(1.4**3, rel=0.02)


def test_the_keyboard_takes_a_region_and_the_page_stays_true_when_returned_to(browser):
    chart = ecmem.embed(counting_memory([40]), lambda x: np.c_[x["id"], x["id"] % 3], "pca")
    chart.save("map.html", 2.0 ** np.arange(40))
    page = Page(browser, "map.html")
    assert page.one(".legend p").text == "yours, coloured by rank"
    page.canvas.send_keys("a")
    browser.execute_script("navigator.clipboard.writeText = (text) => (window.copied = text)")
    page.one(".copy").click()
    assert browser.execute_script("return copied") == ", ".join(map(str, range(40)))
    page.one(".clear").click()
    assert not page.one(".region").is_displayed()

    Select(page.one(".colour")).select_by_value("time")
    browser.get("about:blank")
    browser.back()
    chosen = Select(page.one(".colour")).first_selected_option.text
    assert page.one(".legend p").text.startswith(chosen)


def test_the_report_opens_offline_with_an_explorer_for_each_memory(browser, swung):
    shutil.copytree(swung, "runs/a")
    drift(out="runs/b")
    drift(steps=0, out="runs/c")
    assert main(["report", "runs", "--out", "report.html", "--rows", "40"]) == 0
    page = Page(browser, "report.html")
    assert browser.title == "ecmem report"
    assert page.one("section h2").text.startswith(f"1. {LABEL}")
    pictures = page.all("img[src]")
    assert all(image.get_property("naturalWidth") > 0 for image in pictures)
    described = {image.get_dom_attribute("alt") for image in pictures}
    assert {"Evaluation return over steps", "The critic's bias over steps"} <= described
    assert len({heading.text for heading in page.all("section h2")}) == 3
    shown = page.all(".runs [data-name='Last return']")[1].text.replace("\N{MINUS SIGN}", "-")
    last = ecmem.load_run("runs/b").progress[-1]["eval_return"]
    assert float(shown.split()[0]) == pytest.approx(last, rel=0.05)
    assert any("steps=0" in cell.text for cell in page.all(".differs"))
    assert len(page.all("canvas")) == 2
    page.canvas.send_keys(Keys.RIGHT)
    assert page.step() == ecmem.embed(swung, rows=40).ids[-1]
    assert browser.get_log("browser") == []
