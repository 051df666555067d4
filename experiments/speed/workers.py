"""Steps a second that 1, 2, 4 and 8 workers collect from an environment that waits 5 ms a step.

    python experiments/speed/workers.py

The agent is apex-td3 on HalfCheetah-v5, with 4 updates every 400 steps, so that collecting is
the limit. It also reports what a step costs the driver, and the bytes that travel.
"""

import pickle
import time
from pathlib import Path

import gymnasium

import ecmem
from ecmem.distributed.cluster import connected
from ecmem.distributed.loop import RemoteLoop

RESULTS = Path(__file__).resolve().parents[1] / "results/speed_workers.csv"
SECONDS = 6


class Waiting(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.005)
        return self.env.step(action)


def measure(workers: int) -> str:
    sizes, heard, marks = [], set(), []
    take_chunk = RemoteLoop._take_chunk

    def counted(loop, handle, pickled):
        sizes.append(len(pickled) / loop._config.chunk_steps)
        heard.add(handle.index)
        take_chunk(loop, handle, pickled)

    def watch(run, episode):
        """Times from when every worker has sent, and the learner has compiled."""
        if len(heard) == workers and len(sizes) > 3 * workers and run.agent.updates:
            marks.append((time.perf_counter(), time.process_time(), run.agent.steps))
        return bool(marks) and marks[-1][0] - marks[0][0] > SECONDS

    RemoteLoop._take_chunk = counted
    settings = {"warmup_steps": 0, "updates_per_step": 0.01, "eval_episodes": 0, "threads": 1}
    settings |= {"train_every": 400, "format_version": 1}
    settings |= {"wrappers": [Waiting], "env_kwargs": {"max_episode_steps": 50}, "progress": False}
    run = ecmem.train(
        "HalfCheetah-v5", "apex-td3", 10**7, workers=workers, on_episode=watch, **settings
    )
    RemoteLoop._take_chunk = take_chunk
    seconds, busy, steps = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    weights = len(pickle.dumps(run.agent.acting_state()))
    return f"{workers},{steps / seconds:.0f},{busy / steps * 1e6:.0f},{sizes[-1]:.0f},{weights}"


def main() -> None:
    lines = ["workers,steps a second,driver CPU µs a step,bytes a step,bytes of weights"]
    with connected(None):
        for workers in (1, 2, 4, 8):
            lines.append(measure(workers))
            print(lines[-1])
    RESULTS.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
