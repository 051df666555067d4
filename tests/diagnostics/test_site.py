"""The manual's site, opened from the disk in a real browser."""

import tarfile

import pytest
from selenium.webdriver.support.wait import WebDriverWait

from tests.probes import ROOT, python

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("maps")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    pages, built = folder / "pages", folder / "built"
    for command in (
        [ROOT / "docs/gather.py", pages],
        ["-m", "sphinx", "--quiet", "--fail-on-warning", "--conf-dir", ROOT / "docs", pages, built],
    ):
        result = python(*map(str, command))
        assert result.returncode == 0, result.stderr
    return built


@pytest.mark.parametrize(
    ("words", "page"),
    [
        ("delayed reward", "docs/credit.html"),
        ("learning rate", "docs/settings.html"),
        ("EpisodicMemory.add", "docs/api.html#ecmem.EpisodicMemory.add"),
    ],
)
def test_a_search_puts_the_right_page_first(browser, site, words, page):
    browser.get(f"{(site / 'search.html').as_uri()}?q={words}")
    wait = WebDriverWait(browser, 30)
    first = wait.until(lambda _: browser.find_element("css selector", ".search a"))
    assert first.get_property("href").startswith(f"{site.as_uri()}/{page}")


def test_examples_settings_and_docstrings_are_pages(browser, site):
    def text_of(page):
        browser.get((site / page).as_uri())
        return browser.find_element("tag name", "article").text

    for script in ROOT.glob("examples/*.py"):
        output = (ROOT / f"examples/output/{script.stem}.txt").read_text()
        assert output.split()[-1] in text_of(f"examples/{script.stem}.html").split("Output")[-1]
    assert "correlation: 0.9" in text_of("examples/tutorial.html")
    own = text_of("docs/settings/em-dqn.html")
    assert ("epsilon_steps" in own, "smoothing_noise" in own) == (True, False)
    reference = text_of("docs/api.html")
    assert ("PARAMETERS" in reference, "Args:" in reference, "`" in reference) == (
        True,
        False,
        False,
    )
    assert "tar -xf ecmem.tar.gz" in text_of("index.html")
    with tarfile.open(next(site.rglob("ecmem.tar.gz"))) as archive:
        assert {"ecmem/pyproject.toml", "ecmem/ecmem/__init__.py"} <= set(archive.getnames())
