"""The manual's site, opened from the disk in a real browser."""

import re
import tarfile

import pytest
from selenium.webdriver.support.wait import WebDriverWait

from tests.diagnostics.pages import PHONE, Page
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
        ("delayed rewards", "docs/credit.html"),
        ("learning_rate", "docs/settings.html"),
        ("reward_delay", "docs/settings.html"),
        ("grid", "docs/experiments.html"),
        ("rewards that are late", "docs/credit.html"),
        ("POMDPs", "docs/history.html"),
        ("learning rate", "docs/settings.html"),
        ("sac", "docs/settings/sac.html"),
        ("em-sac", "docs/settings/em-sac.html"),
        ("SAC settings", "docs/settings/sac.html"),
        ("vary", "docs/experiments.html"),
        ("hyperparameter sweeps", "docs/experiments.html"),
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


def test_the_download_has_the_makefile_and_all_that_it_reads(site):
    with tarfile.open(next(site.rglob("ecmem.tar.gz"))) as archive:
        names = {name.removeprefix("ecmem/") for name in archive.getnames()}
    words = re.findall(r"[a-zA-Z][\w./-]+", (ROOT / "Makefile").read_text())
    read = {word for word in words if (ROOT / word).is_file()}
    assert {"Makefile", "requirements.lock", "tests/conftest.py", *read} <= names
    assert not any("__pycache__" in name for name in names)


def test_the_tutorial_ends_on_a_table_and_shows_no_progress_or_paths(browser, site):
    browser.get((site / "examples/tutorial.html").as_uri())
    cells = browser.find_elements("css selector", ".cell_output table td")
    assert {"td3", "em-td3"} <= {cell.text for cell in cells}
    assert browser.find_elements("css selector", ".cell_output .stderr") == []
    assert not re.search(r"/tmp|\|---", browser.find_element("tag name", "article").text)


@pytest.mark.parametrize("page", ["index", "docs/agents", "docs/settings", "examples/tutorial"])
def test_a_page_fits_a_phone_and_its_tables_sentences_get_the_whole_width(browser, site, page):
    opened = Page(browser, site / f"{page}.html")
    opened.resize(PHONE)
    assert opened.fits()
    sentences = browser.find_elements("css selector", "table.prose td:last-child")[:3]
    assert bool(sentences) == page.startswith(("index", "docs"))
    assert all(cell.size["width"] > 300 for cell in sentences)
