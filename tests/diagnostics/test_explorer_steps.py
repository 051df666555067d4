"""Finding a step in the explorer, and reading it, in a real browser."""

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

import ecmem
from tests.diagnostics.conftest import LABEL
from tests.diagnostics.pages import PHONE, Page
from tests.twins import ACTIONS, OBSERVATIONS

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("maps")]


class ByAction:
    """Credits each step with its action."""

    def fit(self, episodes):
        pass

    def __call__(self, episode):
        return episode["action"][:, 0]


def paid_late(actions):
    """An episode for each row of `actions`, paid their sum. An observation is its step's id."""
    memory = ecmem.EpisodicMemory(actions.size, OBSERVATIONS, ACTIONS)
    for taken in actions:
        obs = len(memory) + np.arange(len(taken) + 1.0)
        paid = np.r_[np.zeros(len(taken) - 1), taken.sum()]
        memory.add_episode(obs[:, None], taken[:, None], paid, terminated=True)
    memory.redistribute(ByAction())
    return memory


@pytest.mark.parametrize(("length", "width"), [(20, 1200), (1000, PHONE)])
def test_a_click_on_a_credit_peak_gives_that_step_though_it_is_not_drawn(browser, length, width):
    actions = np.full((3, length), -0.125)
    peak = length // 3
    actions[2, peak] = 0.75
    ecmem.embed(paid_late(actions), method="pca", rows=[0, 3 * length - 1]).save("map.html")
    page = Page(browser, "map.html")
    page.resize(width)
    page.canvas.send_keys(Keys.RIGHT)
    page.click_along("credit", (peak + 0.5) / length)
    assert page.step() == 2 * length + peak
    assert page.lines(".step")[:2] == [["action[0]", "0.75"], ["obs[0]", str(page.step())]]
    assert page.one(".undrawn").is_displayed()
    assert page.one(".listing .picked").text.split()[:4] == [str(peak + 1), "0.75", "0", "0.75"]
    page.canvas.send_keys(Keys.LEFT)
    assert page.step() == 2 * length + peak - 1

    script = "const {y, height} = arguments[0].getBBox(); return [y, y + height]"
    top, bottom = browser.execute_script(script, page.one(".bars[data-column=credit]"))
    zero, _ = browser.execute_script(script, page.one("svg:has([data-column=credit]) .zero"))
    assert (zero - top) / (bottom - zero) == pytest.approx(0.75 / 0.125, rel=1e-3)
    assert page.fits()
    assert browser.get_log("browser") == []


def test_each_paid_episode_is_listed_and_whole_on_a_page_with_room_for_few(browser):
    actions = np.zeros((500, 10))
    paid = np.arange(3, 300, 20)
    actions[paid, 4] = np.linspace(0.1, 1, len(paid))
    ecmem.embed(paid_late(actions), method="pca", rows=[5, 55]).save("map.html", steps=600)
    page = Page(browser, "map.html")
    assert page.one(".scope").text == "1 to 12, from all 5,000 steps"
    listed = page.listed()
    page.one(".later-page").click()
    assert page.one(".scope").text.endswith("steps on this page")
    assert (listed + page.listed())[:15] == (10 * paid[::-1] + 4).tolist()
    page.all(".largest button")[2].click()
    assert [float(line[-1]) for line in page.lines(".listing tbody")] == list(range(30, 40))
    assert not page.one(".skipped").is_displayed()

    page.at(page.offset(1)).click().perform()
    assert page.one(".skipped").text == "The page holds only 1 of this trajectory's 10 steps."
    page.one(".search").send_keys("284", Keys.ENTER)
    assert page.step() == 2834


def test_a_playback_passes_every_step_and_a_pause_shows_one_step_everywhere(browser, swung):
    chart = ecmem.embed(swung, method="pca", rows=np.arange(0, 200, 20))
    chart.save("map.html", training=False, frames=0)
    page = Page(browser, "map.html")
    page.canvas.send_keys(Keys.RIGHT)
    steps = chart.memory.get(np.arange(180, 200))
    values = chart.run.agent.values(steps)
    line = page.one("polyline[data-column=value]").get_dom_attribute("points")
    heights = [float(point.split(",")[1]) for point in line.split()]
    assert np.corrcoef(heights, values)[0, 1] < -0.999

    pause_at_187 = """
        const step = document.querySelector(".step");
        window.seen = [];
        new MutationObserver(() => {
          seen.push(Number(step.dataset.id));
          if (seen.at(-1) === 187) document.querySelector(".play").click();
        }).observe(step, { attributeFilter: ["data-id"] });"""
    browser.execute_script(pause_at_187)
    page.one(".play").click()
    WebDriverWait(browser, 30, 0.05).until(lambda _: page.one(".play").text == "Play")
    assert browser.execute_script("return seen") == list(range(181, 188))
    shown = dict(page.lines(".step"))
    assert float(shown["obs[2]"]) == pytest.approx(steps["obs"][7, 2], rel=1e-4)
    assert float(shown["Critic's value"]) == pytest.approx(values[7], rel=1e-3)
    assert page.one(".timeline h3").text == page.one(".step h3").text
    for column, title in {"reward": "Reward, as paid", "value": "Critic's value"}.items():
        assert page.one(f"span[data-column={column}] output").text == shown[title]
    assert page.one(".frameless").text == "No frame: the page was written with frames=0."
    assert browser.get_log("browser") == []


def test_the_worst_errors_are_the_run_s_though_the_map_has_none_of_them(browser, swung):
    run = ecmem.load_run(swung)
    errors = np.abs(ecmem.embed(run, method="pca").columns["error"])
    ranked = np.argsort(-np.nan_to_num(errors))
    ecmem.embed(run, method="pca", rows=ranked[50:80]).save("map.html", steps=0, frames=12)
    page = Page(browser, "map.html")
    page.choose(".ranking", "error")
    assert page.listed() == ranked[:12].tolist()
    page.choose(".ranking", "best")
    page.choose(".colour", "error")
    assert page.listed() == ranked[:12].tolist()
    label = page.one(".largest button").text
    page.one(".largest button").click()
    assert label.endswith(" in " + page.one(".step h3").text.partition(",")[0])
    shown = float(dict(page.lines(".step"))["Value \N{MINUS SIGN} true return"])
    assert abs(shown) == pytest.approx(np.nanmax(errors), rel=1e-3)
    assert page.one(".step img").is_displayed()


def test_a_log_s_step_is_in_its_own_words_which_stay_text_and_fit_a_phone(browser):
    long_name = "x" * 90
    log = pd.DataFrame(
        {
            "patient": ["P-17", "P-17", LABEL[:30], LABEL[:30]],
            "age": [75, 75, 31, None],
            "reward": ["45%", "7%", "20%", "30%"],
            "income": [123456.75, 2, 3, 4],
            "seen": ["2024-03-31", "2024-04-02", "2024-01-05", "2024-01-06"],
            long_name: [LABEL, "north", long_name, "north"],
            "drug": ["aspirin", LABEL, "aspirin", "aspirin"],
            "cured": ["yes", "yes", "no", "no"],
        }
    )
    inputs = ["age", "reward", "income", "seen", long_name]
    columns = {"obs": inputs, "action": "drug", "outcome": "cured", "episode": "patient"}
    with pytest.warns(ecmem.DataWarning, match="age is empty"):
        memory = ecmem.load_memory(log, columns=columns)
    ecmem.embed(memory, method="pca").save("map.html", "obs/age")
    page = Page(browser, "map.html")
    page.resize(PHONE)
    page.one(".largest button").click()
    page.canvas.send_keys(Keys.LEFT)
    lines = page.lines(".step")
    cells = ["aspirin", "75", "45%", "123456.8", "2024-03-31", LABEL]
    assert lines[:6] == [list(pair) for pair in zip(["drug", *inputs], cells, strict=True)]
    assert page.one(".step h3").text == "patient P-17, step 1 of 2"
    titles = [title for title, _ in lines]
    assert len(set(titles)) == len(titles)
    assert dict(lines)["Steps stored since"] == "3"
    assert page.one(".legend p").text.startswith("age")
    assert page.fits()

    page.one(".search").send_keys("<IMG", Keys.ENTER)
    assert page.one(".step h3").text == f"patient {LABEL[:30]}, step 2 of 2"
    page.canvas.send_keys("a")
    assert dict(page.lines(".step"))["age"] == "empty"
    assert page.lines(".region")[1] == ["drug aspirin", "75%", "", "75%"]
    page.choose(".colour", "action/drug")
    assert {tick.get_property("textContent") for tick in page.all(".ticks span")} == {
        LABEL,
        "aspirin",
    }
    assert page.fits()
    assert browser.title == "ecmem map"
    assert browser.get_log("browser") == []


def test_an_action_is_shown_by_part_and_a_wide_observation_says_what_is_left_out(browser):
    parts = spaces.Dict(
        dose=spaces.Box(0, 9, (2,)), send=spaces.Tuple([spaces.Discrete(3, start=1)])
    )
    memory = ecmem.EpisodicMemory(9, spaces.Box(0, 200, (150,)), parts, columns={"age": int})
    obs = np.arange(150, dtype=np.float32)
    memory.add(obs, {"dose": [0.5, 8], "send": (3,)}, 1, obs, True, False, age=2**40 + 1)
    ecmem.embed(memory, method="pca").save("map.html")
    page = Page(browser, "map.html")
    page.canvas.send_keys(Keys.RIGHT)
    shown = dict(page.lines(".action"))
    assert shown == {"action/dose[0]": "0.5", "action/dose[1]": "8", "action/send[0]": "3"}
    assert page.lines(".inputs")[-1] == ["obs[127]", "127"]
    assert page.one(".more-inputs summary").text == "116 more, and 22 that the page leaves out"
    assert dict(page.lines(".other"))["age"] == str(2**40 + 1)
    assert browser.get_log("browser") == []
