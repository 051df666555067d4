"""A bonus for reaching observations that lie far from those in the memory.

It is worked out when a step is drawn, so it fades as the place becomes known, and the stored
rewards stay as they were paid.
"""

import numpy as np

import ecmem


def bonus(memory, batch, weight=0.1, neighbours=5):
    distances = memory.nearest(batch["next_obs"], neighbours, probes=2)["distance"]
    return batch["reward"] + weight * np.log1p(distances.mean(axis=1))


def main(env="Pendulum-v1", steps=10_000, **settings):
    return ecmem.train(env, "em-td3", steps, relabel=bonus, **settings)


if __name__ == "__main__":
    print(main().evaluate().mean())
