"""The evidence by which a policy turns to the immediate reward, and back."""

import numpy as np
import pytest

from ecmem.agents.myopia import Evidence


def verdicts(of_future, of_reward, q_error, rounds=40, seed=0):
    """Whether it is myopic after each round, where an action's true effect has those two shares."""
    rng = np.random.default_rng(seed)
    evidence = Evidence(np.zeros((5, 5)))
    found = [False]
    for _ in range(rounds):
        reward, future, error, noise = rng.normal(size=(4, 100))
        effect = of_reward * reward + of_future * future
        evidence.include(np.c_[effect + q_error * error, 7 * reward], effect + 3 * noise)
        found.append(evidence.favours_myopia(found[-1]))
    return found


def test_it_turns_myopic_where_q_adds_only_noise_to_the_reward():
    assert all(verdicts(of_future=0, of_reward=1, q_error=2)[20:])


@pytest.mark.parametrize(
    ("of_future", "of_reward", "q_error"),
    [(1, 1, 0.3), (1, 0, 5), (0, 0, 1), (0, -1, 5)],
    ids=["a future", "no reward", "no effect at all", "a cost that pays later"],
)
def test_it_keeps_to_q_unless_the_reward_is_the_better_guide(of_future, of_reward, q_error):
    assert not any(verdicts(of_future, of_reward, q_error))


def test_it_turns_back_once_q_is_ahead():
    rng = np.random.default_rng(0)
    reward, future = rng.normal(size=(2, 500))
    evidence = Evidence(np.zeros((5, 5)))
    evidence.include(np.c_[reward + future, reward], reward + future)
    assert not evidence.favours_myopia(is_myopic=True)
