"""Any bounded space is a row of parts, and masks cover those that are choices."""

import numpy as np
import pytest
from gymnasium import spaces

from ecmem.core.action_parts import MAX_LEVELS, ActionParts
from ecmem.core.actions import ActionScale
from ecmem.core.errors import InputError
from ecmem.core.masks import checked_mask, masks_shown_in, permits
from ecmem.core.spaces import as_gymnasium
from ecmem.policy.calls import action_at

# Its keys are not sorted, and an amount comes before the choices.
MIXED = spaces.Dict(
    [
        ("size", spaces.Box(np.float32([0, -3, 7]), np.float32([0.1, 5, 7]))),
        ("where", spaces.Discrete(3, start=-1)),
        ("how", spaces.Tuple([spaces.Box(2, 5, (), np.int16), spaces.MultiBinary(2)])),
    ]
)
SPACES = [
    MIXED,
    spaces.Discrete(4, start=2),
    spaces.MultiDiscrete([[2, 3], [1, 300]], start=[[5, 0], [1, -9]]),
    spaces.Box(-1000, 1000, (2, 2), np.int32),
    spaces.Box(0, 1, (3,), np.bool_),
]


@pytest.mark.parametrize("space", SPACES)
def test_every_level_is_an_action_of_the_space_and_encodes_back(space):
    codec = ActionParts(as_gymnasium(space))
    counts = np.array(codec.levels.counts)
    encoded = np.arange(counts.max())[:, None] % counts
    actions = codec.decode(encoded)
    assert all(space.contains(action_at(actions, row)) for row in range(len(encoded)))
    np.testing.assert_array_equal(codec.encode(actions), encoded)


def test_choices_come_first_and_an_amount_takes_its_nearest_level():
    codec = ActionParts(as_gymnasium(MIXED))
    assert codec.levels.counts == [3, 2, 2, MAX_LEVELS, MAX_LEVELS, 1, 4]
    how = {"_index_0": np.array([5]), "_index_1": np.array([[1, 0]])}
    actions = {"size": np.array([[0.0501, 99, 7]]), "where": np.array([1]), "how": how}
    assert codec.encode(actions).tolist() == [[2, 1, 0, 128, 256, 0, 3]]


@pytest.mark.parametrize(
    "mask",
    [
        [0, 1, 0, 1, 1, 0, 1],
        {"how": (None, ([1, 1], [0, 1])), "size": None, "where": np.int8([0, 1, 0])},
        {"how": [1, 1, 0, 1], "where": [0, 1, 0]},
        (None, [0, 1, 0], [1, 1, 0, 1]),
    ],
)
def test_each_form_of_a_mask_allows_the_same_actions(mask):
    flags = checked_mask(mask, MIXED)
    assert flags.tolist() == [False, True, False, True, True, False, True]
    codec = ActionParts(as_gymnasium(MIXED))
    rng = np.random.default_rng(0)
    masks = np.tile(flags, (100, 1))
    free = codec.draw(100, None, rng)
    actions = codec.decode(free)
    is_allowed = (actions["where"] == 0) & (actions["how"]["_index_1"][:, 1] == 1)
    assert [permits(flags, action_at(actions, row), MIXED) for row in range(100)] == [*is_allowed]

    obeyed = codec.obey(free, masks, rng)
    np.testing.assert_array_equal(obeyed[:, 3:], free[:, 3:])
    for encoded in obeyed, codec.draw(100, masks, rng):
        assert {tuple(row) for row in encoded[:, :3]} == {(1, 0, 1), (1, 1, 1)}


def test_an_observation_s_tuple_of_over_ten_masks_keeps_its_order():
    each = np.eye(12, dtype=bool)
    shown = {f"_index_{part}": each[part][None] for part in range(12)}
    masks = masks_shown_in({"action_mask": shown}, spaces.MultiDiscrete([12] * 12))
    np.testing.assert_array_equal(masks, each.reshape(1, -1))


def test_what_does_not_fit_is_refused():
    with pytest.raises(InputError, match=r"keys \['were'\], and the actions \['size'"):
        checked_mask({"were": [1, 1, 1]}, MIXED)
    with pytest.raises(InputError, match="forbids every action"):
        checked_mask([1, 1, 1, 0, 0, 1, 1], MIXED)
    with pytest.raises(InputError, match="finite action bounds"):
        ActionParts(spaces.Dict(size=spaces.Box(0, np.inf)))


def test_a_box_of_whole_numbers_is_rounded_and_not_cut_off():
    scale = ActionScale(spaces.Box(-10, 10, (4,), np.int16))
    action = scale.decode(np.array([-0.26, 0.26, 0.24, 3.0]))
    assert action.dtype == np.int16
    assert action.tolist() == [-3, 3, 2, 10]
