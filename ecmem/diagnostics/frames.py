"""Pictures of stored steps: their observations, or the environment played to them again."""

import base64
import io
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from PIL import Image

from ecmem.core.batches import Batch, leaves_of, rows_of
from ecmem.core.encoders import image_of
from ecmem.core.errors import InputError
from ecmem.envs.sources import Source
from ecmem.memory.episodic import EpisodicMemory
from ecmem.runs.collector import episode_seed
from ecmem.runs.run import Run
from ecmem.runs.video import frame_of

_MAX_SIDE = 176  # pixels
_MAX_RESETS = 5000  # in the search for the seeds of stored episodes
_MAX_TRIES = 3  # of the seeds that give an episode's first observation
_NO_SEED = "no seed that was tried begins an episode where its stored trajectory begins"
_NOT_REPEATED = (
    "playing its actions again did not repeat its episode, with the seeds that were tried"
)


class _Start(NamedTuple):
    episode: int
    seed: int


class Frames(NamedTuple):
    """The pictures of some steps, and why the others have none.

    Attributes:
        pictures: a JPEG, as a data URL, by a step's id.
        failures: the ids of the steps that were tried in vain, by the reason.
        otherwise: the reason for any other step.
    """

    pictures: dict[int, str]
    failures: dict[str, list[int]]
    otherwise: str


def frames_of(memory: EpisodicMemory, run: Run | None, ids: ndarray) -> Frames:
    """The frames of those steps for which one can be had."""
    if not len(ids):
        return _none("the page was written with frames=0")
    frames = _none(f"the page was written with frames={len(ids)}, and other steps came first")
    image = image_of(memory.observation_space)
    if image and image.channels in (1, 3):
        stacks = memory.get(ids)["obs"].reshape(len(ids), *image)
        urls = map(_data_url, _as_rgb(stacks[:, -1]))
        return frames._replace(pictures=dict(zip(ids.tolist(), urls, strict=True)))
    if run is None:
        return _none("this map is of a memory alone, with no environment to draw it")
    if run.options.held_out is not None:
        return _none("the run learnt from data alone, with no environment to draw it")
    if run.options.workers:
        return _none("episodes that workers played are not played again")
    try:
        with run.drawn_source(evaluating=False) as source:
            if source.width > 1:
                return _none("episodes of a vector environment are not played again")
            if not source.env.render_mode:
                return _none("the environment has no render mode rgb_array")
            _replay(source, run, set(ids.tolist()), frames)
    except InputError as error:
        return _none(f"asking the environment for pictures failed, since {error}")
    except NotImplementedError:
        return _none("the environment does not implement render")
    return frames


def _none(reason: str) -> Frames:
    return Frames({}, {}, reason)


def _as_rgb(frames: ndarray) -> ndarray:
    """Frames [N, height, width, 1 or 3] as bytes [N, height, width, 3], whose brightest is 255."""
    scaled = frames / (frames.max() or 1) * 255
    return np.broadcast_to(scaled, (*frames.shape[:3], 3)).astype(np.uint8)


def _replay(source: Source, run: Run, wanted: set[int], frames: Frames) -> None:
    """Play the `wanted` steps' episodes again, and add each to the pictures or to the failures."""
    seeds = _seeds_by_first_observation(source, run)
    trajectories = run.memory.trajectories()
    for likely_episode, ids in enumerate(trajectories, start=run.episodes + 1 - len(trajectories)):
        shown = wanted.intersection(ids.tolist())
        if not shown:
            continue
        steps = run.memory.get(ids[ids <= max(shown)])
        candidates = seeds[_as_bytes(run, rows_of(steps["obs"], 0))]
        candidates.sort(key=lambda start: abs(start.episode - likely_episode))
        for start in candidates[:_MAX_TRIES]:
            pictures = _played(source, run, start.seed, steps, shown)
            if pictures is not None:
                frames.pictures.update(pictures)
                break
        else:
            reason = _NOT_REPEATED if candidates else _NO_SEED
            frames.failures.setdefault(reason, []).extend(shown)


def _seeds_by_first_observation(source: Source, run: Run) -> defaultdict[bytes, list[_Start]]:
    """A memory does not keep its episodes' seeds, so reset with those that the run has used."""
    options = run.options
    count = min(run.episodes + 1, _MAX_RESETS // options.num_envs)
    if options.num_envs == 1:
        episodes = range(run.episodes, run.episodes - count, -1)  # the newest first
    else:  # how many episodes each environment has played is not known
        episodes = range(count)
    seeds = defaultdict(list)
    for episode in episodes:
        for stream in range(options.num_envs):
            seed = episode_seed(options.seed, stream, episode)
            source.start(seed)
            seeds[_as_bytes(run, source.observations[0])].append(_Start(episode, seed))
    return seeds


def _played(
    source: Source, run: Run, seed: int, steps: Batch, shown: set[int]
) -> dict[int, str] | None:
    """The frames of the `shown` steps, or None unless `seed` repeats all of `steps` to the bit."""
    source.start(seed)
    frames = {}
    for row, step_id in enumerate(steps["id"].tolist()):
        seen = [_as_bytes(run, obs) for obs in source.observations]
        stored = _as_bytes(run, rows_of(steps["obs"], row))
        if seen != [stored]:
            return None
        if step_id in shown:
            frames[step_id] = _data_url(frame_of(source.env))
        _take(source, rows_of(steps["action"], row))
    return frames


def _take(source: Source, action: ndarray | Batch) -> None:
    """Step a source of one environment with that action."""
    source.step(lambda _: [action])


def _as_bytes(run: Run, obs: object) -> bytes:
    """An observation as the memory would store it."""
    columns = run.memory.graph.obs_fields.flatten(obs)
    return b"".join(leaf.tobytes() for leaf in leaves_of(columns))


def _data_url(pixels: ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
