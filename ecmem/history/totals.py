"""Running totals that an episode's last payment is a curve of, as under a budget or a quota.

A payment that is a plain sum over the steps needs no memory, since each step earns its term
whatever came before. But where it bends with a total of the actions, what one more action earns
depends on the total so far.
"""

from typing import NamedTuple

from numpy import ndarray

from ecmem.history.episodes import MIN_GAIN, Episodes
from ecmem.history.past import Past


class Found(NamedTuple):
    """A past with one total more, and its `gains` [E] on each held-out episode, where 1 counts."""

    past: Past
    gains: ndarray


def weigh_a_total(episodes: Episodes) -> Found:
    """The total that best bends the payments, of those in `episodes.pasts`."""
    best = episodes.best_curved(episodes.totals)
    gains = episodes.errors - episodes.errors_with_a_curve(episodes.totals[:, best])
    return Found(episodes.pasts[best], gains / MIN_GAIN)
