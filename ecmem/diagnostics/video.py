"""Filming a policy without a display."""

import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray
from PIL import Image

from ecmem.envs.state import held_at
from ecmem.errors import InputError, missing_extra
from ecmem.files import replacing
from ecmem.training.evaluator import step_limit
from ecmem.training.run import Run, recipe_for
from ecmem.training.sources import source_of


def prepare_filming(path: Path) -> None:
    """Call this before an environment is made, since MuJoCo picks its renderer on import."""
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"cannot film to {path}; end its name in .gif or .mp4")
    if path.suffix.lower() == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise missing_extra(".mp4", "video")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")


def film(run: Run, path: Path) -> None:
    """Film the first episode of the run's evaluation."""
    config = replace(run._config, env_kwargs=run._config.env_kwargs | {"render_mode": "rgb_array"})
    with closing(recipe_for(run._env, config)) as recipe:
        source = source_of(recipe.make())

        def frames() -> Iterator[ndarray]:
            with held_at(source.env, run._statistics):
                source.start(config.eval_seed)
                yield _frame(source.env)
                for _ in range(step_limit(source, config)):
                    source.step(run.policy)
                    yield _frame(source.env)
                    if not source.observations:
                        break

        write = _write_gif if path.suffix.lower() == ".gif" else _write_mp4
        write(path, frames(), source.env.metadata.get("render_fps") or 30)


def _frame(env: Any) -> ndarray:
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
