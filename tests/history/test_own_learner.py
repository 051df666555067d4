"""`WithHistory`, as a learner of the user's own meets it."""

import numpy as np
import pytest

import ecmem
from ecmem.history.past import Past, Total
from experiments.history.tasks import HiddenQuota, TMaze
from tests.history.test_evidence import random_steps


def memory_for(env, **options):
    return ecmem.EpisodicMemory(5000, env.observation_space, env.action_space, seed=0, **options)


class Table:
    """Q-learning with an entry for each vector that is shown."""

    def __init__(self):
        self.values = {}

    def __getitem__(self, shown):
        return self.values.setdefault(shown.tobytes(), np.zeros(2))

    def best(self, batch):
        return np.array([self[shown].max() for shown in batch])

    def learn(self, batch):
        for shown, action, target in zip(
            batch["obs"], batch["action"], batch["target"], strict=True
        ):
            self[shown][action] += 0.2 * (target - self[shown][action])


def returns_in_a_maze(history):
    rng = np.random.default_rng(0)
    env = TMaze(20)
    memory = memory_for(env)
    view = ecmem.WithHistory(memory, history)
    table = Table()
    obs, _ = env.reset(seed=0)
    for step in range(1, 2600):
        action = table[view.show(obs)].argmax() if rng.random() < 0.5 else rng.integers(2)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        memory.add(obs, action, reward, next_obs, terminated, truncated)
        obs = env.reset()[0] if terminated else next_obs
        if view.update():
            table = Table()
        if step % 100 == 0:
            table.learn(view.sample_targets(400, table.best, rule="one-step"))

    stepper = view.stepper()
    returns = set()
    for _ in range(12):
        obs, _ = env.reset()
        action = None
        for _ in range(20):
            action = table[stepper.show(obs, action)].argmax()
            obs, reward, *_ = env.step(action)
        returns.add(reward)
    return returns, view.remembered


def test_a_learner_of_the_user_s_own_solves_a_maze():
    assert returns_in_a_maze("auto") == ({1}, "the episode's first observation")
    assert returns_in_a_maze(False) == ({-1, 1}, "")


def test_what_is_shown_for_acting_is_what_is_drawn_later():
    envs = [TMaze(5), TMaze(3)]
    memory = memory_for(envs[0])
    view = ecmem.WithHistory(memory, 2)
    steppers = [view.stepper() for _ in envs]
    observations = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
    last_actions = [None, None]
    shown = []
    for step in range(40):
        stream = step % 2
        obs = observations[stream]
        shown.append(view.show(obs, stream))
        np.testing.assert_array_equal(steppers[stream].show(obs, last_actions[stream]), shown[-1])
        action = step % 3 // 2
        next_obs, reward, ended, *_ = envs[stream].step(action)
        memory.add(obs, action, reward, next_obs, ended, False, stream=stream)
        observations[stream] = envs[stream].reset()[0] if ended else next_obs
        last_actions[stream] = None if ended else action
    steps = view.get(memory.ids())
    assert steps["obs"].shape == (40, view.size)
    np.testing.assert_array_equal(steps["obs"], shown)
    np.testing.assert_array_equal(steps["plain/obs"], memory.get(memory.ids())["obs"])


@pytest.mark.parametrize(("method", "spread"), [(True, False), ("sums", True)])
def test_what_credit_cannot_see_stays_on_the_paying_step_unless_a_method_was_asked_for(
    method, spread
):
    memory = random_steps(HiddenQuota(), 4000)
    memory.redistribute(method)
    ecmem.WithHistory(memory, Past(totals=(Total(1),))).sample(1)
    steps = memory.get(memory.ids())
    credit = steps["credit"].reshape(-1, 20)
    np.testing.assert_allclose(credit.sum(axis=1), steps["reward"][19::20], atol=1e-9)
    has_bonus = steps["action"].reshape(-1, 20).sum(axis=1) >= 13
    rested_first = steps["action"][::20] == 0
    lift = credit[rested_first & has_bonus, 0].mean() - credit[rested_first & ~has_bonus, 0].mean()
    assert (lift > 0.08) == spread


def test_what_cannot_work_is_refused():
    env = TMaze()
    with pytest.raises(ecmem.InputError, match="must be an EpisodicMemory"):
        ecmem.WithHistory(env)
    with pytest.raises(ecmem.InputError, match="leave the memory's merge out"):
        ecmem.WithHistory(memory_for(env, merge="exact"))
    with pytest.raises(ecmem.InputError, match="GB of RAM"):
        ecmem.WithHistory(memory_for(env), 10**9)
    view = ecmem.WithHistory(random_steps(env, 20), 1)
    with pytest.raises(ecmem.InputError, match="leave hindsight out"):
        view.sample(1, hindsight=object())
    with pytest.raises(ecmem.InputError, match="value_fn must be a function"):
        view.sample_targets(1, np.zeros(20))
    with pytest.raises(ecmem.InputError, match="no observation came before"):
        view.stepper().show([0.0, 0.0], last_action=1)
