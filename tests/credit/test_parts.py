"""Credit for an action of many choices, part by part."""

import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from ecmem.core.features import flatten
from ecmem.credit.parts import choice_parts
from experiments.actions import tasks
from experiments.credit.memories import played_at_random
from tests.credit.test_credit import correlation
from tests.credit.test_rivals import chosen


def test_flat_actions_show_their_choices_and_no_amount():
    space = spaces.Dict(
        a=spaces.MultiBinary(2), b=spaces.MultiDiscrete([3, 1, 2]), c=spaces.Box(0, 1, (1,))
    )
    batches = batch_space(space, 200)
    batches.seed(0)
    batch = batches.sample()
    assert choice_parts(flatten(space, batch)) == [[0], [1], [2, 3], [6]]


@pytest.mark.slow
def test_each_of_twenty_parts_is_credited_by_its_own_input():
    memory, truth = played_at_random(tasks.Staffing(sites=20), 12_000)
    assert correlation(memory, truth) > 0.99
    assert chosen(memory) == "parts"
