"""The cheap rival of credit: each payment is shared equally by the steps since the last one.

It is a `relabel` part for ablation.yaml, and takes the steps of one environment, none evicted.
"""

import numpy as np


class EvenSpread:
    def fit(self, memory):
        live = memory.graph.store.live
        closes = (live("reward") != 0) | live("terminated") | live("truncated")
        bags = np.cumsum(closes) - closes
        self.shares = (np.bincount(bags, live("reward")) / np.bincount(bags))[bags]

    def __call__(self, memory, batch):
        return self.shares[batch["id"]]
