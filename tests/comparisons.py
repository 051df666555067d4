import numpy as np


def snapshot(memory):
    ids = memory.ids()
    return memory.get(ids) | {"priority": memory.priorities(ids)}


def assert_same_memory(one, other):
    np.testing.assert_equal(snapshot(one), snapshot(other))


def assert_same_run(one, other):
    np.testing.assert_equal(one.agent.state_dict(), other.agent.state_dict())
    assert_same_memory(one.memory, other.memory)
    assert one.episodes == other.episodes
