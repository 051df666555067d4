"""A written page, as its reader handles it in a browser."""

import io
from pathlib import Path

import numpy as np
from PIL import Image
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

PHONE = 360  # pixels


class Page:
    def __init__(self, browser, path):
        self.browser = browser
        browser.get(Path(path).absolute().as_uri())

    @property
    def canvas(self):
        return self.one("canvas")

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        return self.all(selector)[0]

    def lines(self, selector):
        """The texts of the cells in each line of those tables."""
        script = "return [...document.querySelectorAll(arguments[0])]"
        script += ".map((line) => [...line.cells].map((cell) => cell.textContent))"
        return self.browser.execute_script(script, f"{selector} tr")

    def choose(self, selector, value):
        Select(self.one(selector)).select_by_value(value)

    def resize(self, width):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        after_two_frames = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
        self.browser.execute_async_script(after_two_frames)

    def fits(self):
        """Whether nothing makes the page scroll sideways."""
        script = "const root = document.documentElement;"
        return self.browser.execute_script(script + "return root.scrollWidth <= root.clientWidth")

    def offset(self, row):
        """From the canvas's middle."""
        script = "const {plane} = explorers[0], [x, y] = plane.placeOf(arguments[0]);"
        script += "return [x - plane.width / 2, y - plane.height / 2].map(Math.round)"
        return np.array(self.browser.execute_script(script, row))

    def at(self, offset, element=None):
        """The pointer, at an offset from the middle of the canvas or of another `element`."""
        element = element or self.canvas
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        return ActionChains(self.browser, 0).move_to_element_with_offset(element, *map(int, offset))

    def click_along(self, column, share):
        """Click the timeline's panel of that column, at a share of its width."""
        panel = self.one(f".timeline svg:has([data-column={column}])")
        self.at([round((share - 0.5) * panel.size["width"]), 0], panel).click().perform()

    def step(self):
        """The picked step's id."""
        return int(self.one(".step").get_dom_attribute("data-id"))

    def listed(self, selector=".largest"):
        """The ids of the steps that a list leads to."""
        return [int(each.get_dom_attribute("data-id")) for each in self.all(f"{selector} button")]

    def picture(self, mode="L"):
        self.browser.execute_script("explorers[0].draw()")
        return np.asarray(Image.open(io.BytesIO(self.canvas.screenshot_as_png)).convert(mode), int)
