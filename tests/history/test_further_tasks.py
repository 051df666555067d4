"""The returns that the tasks which were kept back claim, against play. No agent meets them here."""

import numpy as np
import pytest

from experiments.history.further_tasks import FURTHER


@pytest.mark.parametrize("kind", FURTHER)
def test_random_play_and_the_best_earn_what_was_derived(kind):
    env = kind()
    env.reset(seed=0)
    env.action_space.seed(0)
    for act, claimed in (
        (env.action_space.sample, env.random_return),
        (env.best_action, env.best_return),
    ):
        returns = []
        for _ in range(200):
            env.reset()
            returns.append(sum(env.step(act())[1] for _ in range(env.length)))
        standard_error = np.std(returns) / len(returns) ** 0.5
        assert np.mean(returns) == pytest.approx(claimed, abs=3.5 * standard_error + 0.01)
