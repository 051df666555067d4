"""Drawing an environment without a display, and filming a policy in it."""

import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray
from PIL import Image

from ecmem.errors import InputError, missing_extra
from ecmem.files import replacing
from ecmem.training.sources import Source


def require_filmable(path: Path) -> None:
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"cannot film to {path}; end its name in .gif or .mp4")
    if path.suffix.lower() == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise missing_extra(".mp4", "video")


@contextmanager
def off_screen() -> Iterator[None]:
    """Make the environment within this, since MuJoCo picks its renderer on import."""
    wanted = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
    wanted["PYGAME_HIDE_SUPPORT_PROMPT"] = "1"
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        wanted["MUJOCO_GL"] = "egl"
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def film(source: Source, policy: Callable[[Any], Any], seed: int, limit: int, path: Path) -> None:
    """Film one episode, of at most `limit` steps."""

    def frames() -> Iterator[ndarray]:
        source.start(seed)
        yield frame_of(source.env)
        for _ in range(limit):
            source.step(policy)
            yield frame_of(source.env)
            if not source.observations:
                break

    write = _write_gif if path.suffix.lower() == ".gif" else _write_mp4
    write(path, frames(), source.env.metadata.get("render_fps") or 30)


def frame_of(env: Any) -> ndarray:
    try:
        frame = env.render()
    except Exception as error:  # each renderer fails in its own way
        if "pygame" in str(error):
            raise missing_extra("drawing this environment", "video") from error
        raise InputError(
            f"the environment cannot draw itself ({error!r:.200}); "
            "see MUJOCO_GL in docs/training.md"
        ) from error
    if np.ndim(frame) != 3:
        raise InputError("the environment draws no picture; it needs the render mode rgb_array")
    return np.ascontiguousarray(frame, np.uint8)


def _write_gif(path: Path, frames: Iterator[ndarray], rate: float) -> None:
    skip = int(np.ceil(rate / 50))  # browsers slow a faster GIF right down
    images = (Image.fromarray(frame) for index, frame in enumerate(frames) if index % skip == 0)
    with replacing(path) as file:
        options = {"save_all": True, "duration": 1000 * skip / rate, "loop": 0}
        next(images).save(file, "GIF", append_images=images, **options)


def _write_mp4(path: Path, frames: Iterator[ndarray], rate: float) -> None:
    import imageio_ffmpeg

    first = next(frames)
    with tempfile.TemporaryDirectory() as scratch, replacing(path) as file:
        encoded = Path(scratch, "film.mp4")
        size = first.shape[1], first.shape[0]
        with closing(
            imageio_ffmpeg.write_frames(encoded, size, fps=rate, macro_block_size=2)
        ) as out:
            out.send(None)
            out.send(first)
            for frame in frames:
                out.send(frame)
        file.write(encoded.read_bytes())
