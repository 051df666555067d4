"""The cheap rival of credit: each payment is shared equally by the steps since the last one.

It is a `relabel` part, and takes the steps of one environment, none evicted.
"""

import numpy as np


class EvenSpread:
    """With `episodes`, a whole episode's rewards are shared, as running costs call for."""

    episodes = False

    def fit(self, memory):
        live = memory.graph.store.live
        closes = (
            live("terminated") | live("truncated") | (live("reward") != 0) * (not self.episodes)
        )
        bags = np.cumsum(closes) - closes
        self.shares = (np.bincount(bags, live("reward")) / np.bincount(bags))[bags]

    def __call__(self, memory, batch):
        return self.shares[batch["id"]]


class OverEpisodes(EvenSpread):
    episodes = True
