"""Small logs whose best policies are known."""

import numpy as np
import pandas as pd

import ecmem

OFFERS = {"obs": ["size", "kind"], "action": "offer", "reward": "gain"}
WEEKS = {"obs": ["week"], "action": "sent", "outcome": "bought", "episode": "id", "time": "week"}
NO_WEEK = WEEKS | {"obs": ["age"]}
CHANCES = np.array([0.05, 0.2, 0.4, 0.7, 0.1])  # of a purchase, by the number of messages


def train(data, columns=None, **settings):
    return ecmem.train(data=data, columns=columns, progress=False, **settings)


def offers(count, seed=0, chances=(0.7, 0.3, 0.0)):
    """The right offer gains 1: `call` for a positive size, else `ask`. The log mostly asks."""
    rng = np.random.default_rng(seed)
    size = rng.uniform(-1, 1, count)
    choice = rng.choice(3, count, p=chances)
    return pd.DataFrame(
        {
            "size": size,
            "kind": rng.choice(["x", "y"], count),
            "offer": np.array(["ask", "call", "wait"])[choice],
            "gain": (choice == (size > 0)) + rng.normal(0, 0.5, count),
            "chance": np.array(chances)[choice],
        }
    )


def right_offers(rows):
    return np.where(rows["size"] > 0, "call", "ask")


def weeks(count, seed=0):
    """Four weeks of messages by the toss of a coin. Three sell most, and a fourth is too many."""
    rng = np.random.default_rng(seed)
    sent = rng.integers(2, size=(count, 4))
    bought = rng.random(count) < CHANCES[sent.sum(axis=1)]
    return pd.DataFrame(
        {
            "id": np.repeat(np.arange(count), 4),
            "week": np.tile(np.arange(4), count),
            "sent": sent.ravel(),
            "bought": np.repeat(bought, 4),
        }
    )


def ages_and_weeks(count, seed=0):
    """With `NO_WEEK` for its columns, a policy with no state can only send always or never."""
    log = weeks(count, seed)
    return log.assign(age=20 + log.id % 50)


def doses(count, seed=0):
    """The best dose is 5 + 2 × marker. Doctors give more to the ill, who do worse."""
    rng = np.random.default_rng(seed)
    ill, marker = rng.uniform(-1, 1, (2, count))
    dose = np.clip(5 + ill + rng.normal(0, 2, count), 0, 10)
    health = -2 * ill - 0.2 * (dose - 5 - 2 * marker) ** 2 + rng.normal(0, 0.5, count)
    return pd.DataFrame({"ill": ill, "marker": marker, "dose": dose, "health": health})


DOSES = {"obs": ["ill", "marker"], "action": "dose", "reward": "health"}
