"""What workers collect, and what they cost: python experiments/speed/workers.py

The agent is td3 on HalfCheetah-v5, with one update every 1,000 steps, so that collecting is the
limit. An environment that waits 5 ms a step stands for a slow simulator.
"""

import pickle
import time
from pathlib import Path

import gymnasium
import psutil

import ecmem
from ecmem.distributed.cluster import connected
from ecmem.distributed.remote_loop import RemoteLoop

RESULTS = Path(__file__).resolve().parents[1] / "results/speed_workers.csv"
SECONDS = 5
CASES = [(1, 5, 50), (8, 5, 50), (1, 0, 50), (1, 0, 1000)]  # workers, ms of waiting, chunk_steps


class Waiting(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.005)
        return self.env.step(action)


def measure(workers: int, waiting: int, chunk_steps: int) -> str:
    sizes = []
    heard = set()
    marks = []
    resident = []
    take_chunk = RemoteLoop._take_chunk

    def timed(loop, handle, pickled):
        """From when every worker has sent, and the learner has compiled."""
        sizes.append(len(pickled) / chunk_steps)
        heard.add(handle.index)
        agent = loop._agent
        if len(heard) == workers and len(sizes) > 3 * workers and agent.updates:
            marks.append((time.perf_counter(), time.process_time(), agent.steps))
        if marks and marks[-1][0] - marks[0][0] > SECONDS:
            loop._tell.stop = True
            pid = loop._actors.ray.get(handle.actor.pid.remote())
            resident.append(psutil.Process(pid).memory_info().rss / 1e6)
        take_chunk(loop, handle, pickled)

    RemoteLoop._take_chunk = timed
    settings = {"warmup_steps": 0, "updates_per_step": 0.001, "train_every": 1000}
    settings |= {"wrappers": [Waiting] if waiting else [], "chunk_steps": chunk_steps}
    settings |= {"eval_episodes": 0, "threads": 1, "progress": False}
    run = ecmem.train("HalfCheetah-v5", "td3", 10**7, workers=workers, **settings)
    RemoteLoop._take_chunk = take_chunk
    seconds, busy, steps = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    weights = len(pickle.dumps(run.agent.exploring_state()))
    figures = steps / seconds, busy / steps * 1e6, sizes[-1], weights, resident[0]
    return ",".join(f"{x:.0f}" for x in (workers, waiting, chunk_steps, *figures))


def main() -> None:
    header = "workers,ms of waiting,chunk_steps,steps a second,driver CPU µs a step,bytes a step"
    lines = [f"{header},bytes of weights,a worker's MB"]
    with connected(None):
        for case in CASES:
            lines.append(measure(*case))
            print(lines[-1])
    RESULTS.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
