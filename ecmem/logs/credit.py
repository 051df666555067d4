"""A log's late payments, moved toward the steps that earned them by the memory's credit."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from ecmem.credit.fit import fit_credit
from ecmem.logs.data_alone import part_of
from ecmem.logs.methods.episodes import Episodes
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.redistribution.slices import Reader


def credited(log: Episodes, memory: EpisodicMemory, ids: ndarray, gamma: float) -> Episodes:
    """The `log` of the memory's steps `ids` [N], with what each step earns paid at once.

    What the steps since the last payment are owed is a potential (Ng et al., 1999). Whatever credit
    does not explain stays where it was paid, so a wrong model changes no action's effect.
    """
    owed = _owed(part_of(memory, ids), slots=np.argsort(np.argsort(ids)))
    return replace(log, rewards=log.rewards + gamma * log.following(owed) - owed)


def _owed(memory: EpisodicMemory, slots: ndarray) -> ndarray:
    """The credit [N] that is still unpaid before each step; 0 unless held-out payments show any."""
    reader = Reader(memory.graph)
    model = fit_credit(reader, in_use=(), forced=None, rng=np.random.default_rng(0)).model
    if model is None or model.payments is None:
        return np.zeros(len(slots))
    steps = reader.slices(slots)
    parts = model.read_parts(steps, reader.inputs)
    lasts, sizes = steps.split(model.closes(steps, parts))
    before = np.cumsum(parts.summed) - parts.summed
    return before - np.repeat(before[lasts - sizes + 1], sizes)
