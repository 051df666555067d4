"""Credit in a log of long episodes."""

import numpy as np
import pandas as pd
import pytest

import ecmem
from ecmem.logs import stored
from ecmem.logs.credit import credited

STEPS = 12
COLUMNS = {"obs": ["luck"], "action": "act", "reward": "paid", "episode": "id"}


def late_log(noise):
    """Each step earns its luck and its action, and every sixth is paid the sum and some noise."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"id": np.repeat(np.arange(100), STEPS)})
    log["luck"] = rng.normal(size=len(log))
    log["act"] = rng.integers(2, size=len(log))
    log["earned"] = log.luck + log.act
    log["noise"] = np.where(log.index % 6 == 5, rng.normal(0, noise, len(log)), 0)
    log["paid"] = np.where(log.index % 6 == 5, log.earned.rolling(6).sum() + log.noise, 0)
    return log


@pytest.mark.parametrize("noise", [0, 1])
def test_each_step_is_paid_what_it_earned_and_what_is_unexplained_stays_in_place(noise):
    log = late_log(noise)
    memory = ecmem.load_memory(log, columns=COLUMNS, ends="terminated")
    whole = stored.read(memory, min_episodes=1)
    kept = np.arange(100) % 4 > 0
    rows = np.repeat(kept, STEPS)
    some = whole.episodes.only(kept)
    shaped = credited(some, memory, whole.steps["id"][rows], gamma=1.0)
    np.testing.assert_allclose(shaped.totals(shaped.rewards), some.totals(some.rewards), atol=1e-9)
    errors = shaped.rewards - (log.earned + log.noise)[rows].to_numpy()
    errors_by_place = errors.reshape(-1, 6)
    assert errors_by_place.std(axis=0).max() < 0.01 + 0.35 * noise
