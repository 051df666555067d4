import threading

import gymnasium
import numpy as np
import pytest

import ecmem
from ecmem.diagnostics.finding import find_all
from ecmem.diagnostics.report.baseline import Baselines, RandomAgent, random_returns
from ecmem.diagnostics.report.records import records_of
from tests.diagnostics.report.samples import push
from tests.probes import Doors, PaysAfterwards, Steer


def baselines_of(*runs):
    baselines = Baselines()
    return [baselines.of(record, record.source) for record in records_of(find_all(runs))]


@pytest.mark.parametrize("env", [Steer, lambda: PaysAfterwards(wait=3)])
def test_it_is_what_uniform_actions_earn(env):
    twin = Steer()
    twin.action_space.seed(1)
    total = 0.0
    for seed in range(400):
        twin.reset(seed=seed)
        total += sum(twin.step(twin.action_space.sample())[1] for _ in range(10))
    found = random_returns(push(1, env=env))
    assert found.size == 100
    assert found.statistic.low < total / 400 < found.statistic.high


def test_it_obeys_masks():
    found = random_returns(ecmem.train(Doors, "mfec", 10, memory_size=99, progress=False))
    doors = [np.flatnonzero([1, *opened]) for opened in np.ndindex(2, 2, 2)]
    expected = 5 * np.mean([each.mean() for each in doors])
    assert found.mean == pytest.approx(expected, abs=3 * np.sqrt(found.variance / found.size))


def test_it_draws_each_allowed_choice_alike_beside_an_amount():
    space = gymnasium.spaces.Dict(door=Doors.action_space, force=Steer().action_space)
    agent = RandomAgent(Doors.observation_space, space)
    actions = [agent.act(None, mask=np.array([1, 0, 1, 1])) for _ in range(3000)]
    assert all(map(space.contains, actions))
    shares = np.bincount([action["door"] for action in actions]) / len(actions)
    assert shares == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3], abs=0.025)
    assert np.mean([action["force"] for action in actions]) == pytest.approx(4, abs=0.1)


def test_runs_share_a_baseline_only_if_they_were_evaluated_alike():
    brief = {"eval_env_kwargs": {"length": 2}}
    first, second, shorter = baselines_of(push(1), push(-1, seed=1), push(1, **brief))
    assert second is first
    assert shorter.mean > first.mean / 3
    unnamed = baselines_of(push(1, env=Steer()), push(1, env=Steer(length=2)))
    assert unnamed == [first, shorter]


def test_an_environment_that_cannot_be_copied_is_left_alone():
    env = Steer()
    env.lock = threading.Lock()
    run = push(1, env=env)
    steps = env.total
    assert baselines_of(run) == ["the environment cannot be copied"]
    assert env.total == steps


def test_an_environment_that_fails_under_random_actions_gives_its_reason():
    def check(action):
        if action > 5.9:
            raise RuntimeError("too hard")
        return action

    run = push(0.1, env=lambda: gymnasium.wrappers.TransformAction(Steer(), check, None))
    assert baselines_of(run) == ["too hard"]
