import os
import shutil

import pytest
from selenium import webdriver

import ecmem
from tests.probes import TINY

LABEL = '</script><img src=x onerror="document.title=1"> {{ 1 }}'


@pytest.fixture(scope="session")
def swung(tmp_path_factory):
    """The folder of a short run of Pendulum, with late rewards."""
    settings = TINY | {"env_kwargs": {"max_episode_steps": 20}, "reward_delay": 4, "gamma": 0.7}
    settings |= {"eval_every": 60, "eval_episodes": 1, "snapshots": 3, "memory_size": 300}
    folder = tmp_path_factory.mktemp("swung") / "run"
    ecmem.train("Pendulum-v1", steps=240, out=folder, label=LABEL, progress=False, **settings)
    return folder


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
    flags += " disable-component-update disable-sync window-size=1200,1000"
    flags += " force-prefers-reduced-motion"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    for flag in flags.split():
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        opened.set_network_conditions(offline=True, latency=0, throughput=0)
        yield opened
