"""The milliseconds between frames, as an explorer of 50,000 steps is zoomed in Chromium.

The browser has no GPU, and shows at most 60 frames a second.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from gymnasium import spaces
from selenium import webdriver

import ecmem

RESULTS = Path(__file__).resolve().parents[1] / "results" / "speed_explorer.csv"
STEPS = 50_000
ZOOM = """
const [done, canvas, times] = [arguments[0], document.querySelector("canvas"), []];
(function frame() {
  if (times.push(performance.now()) > 200) return done(times);
  const deltaY = times.length % 40 < 20 ? -30 : 30;
  canvas.dispatchEvent(new WheelEvent("wheel", { deltaY, clientX: 400, clientY: 400 }));
  requestAnimationFrame(frame);
})();
"""


def main(page: Path) -> None:
    rng = np.random.default_rng(0)
    box = spaces.Box(-9, 9, (3,))
    memory = ecmem.EpisodicMemory(STEPS, box, box)
    for _ in range(STEPS // 250):
        memory.add_episode(rng.normal(size=(251, 3)), np.zeros((250, 3)), rng.random(250), True)
    ecmem.embed(memory, method="pca", rows=STEPS).save(page)

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless", "disable-gpu", "no-sandbox", "window-size=1200,1000"):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as tab:
        tab.set_network_conditions(offline=True, latency=0, throughput=0)
        tab.get(page.as_uri())
        median, slow = np.percentile(np.diff(tab.execute_async_script(ZOOM)), [50, 95])
    RESULTS.write_text(
        "steps,page MB,median ms a frame,95th percentile\n"
        f"{STEPS},{page.stat().st_size / 1e6:.1f},{median:.1f},{slow:.1f}\n"
    )
    print(RESULTS.read_text())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "map.html")
