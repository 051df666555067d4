"""A log's actions, with their chances and their masks."""

import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from tests.tables.samples import ROLES, log_of, opened, read

pytestmark = pytest.mark.filterwarnings("ignore::ecmem.DataWarning")


@pytest.mark.parametrize(
    ("labels", "space"),
    [
        ([100, 250, 900], spaces.Discrete(3)),
        ([1, 2, 3], spaces.Discrete(3, start=1)),
        ([0.5, 1.0, 1.5], spaces.Discrete(3)),
        ([10**18 + 1, 10**18 + 2, 7 * 10**18], spaces.Discrete(3)),
        (["10", "5", "none"], spaces.Discrete(3)),
        (["007", "010", "123"], spaces.Discrete(3)),
        (["10%", "20%", "None"], spaces.Discrete(3)),
    ],
)
def test_the_choices_are_the_values_that_occur(labels, space):
    log = log_of(a=labels * 5)
    for schema, steps in (read(log), read_as_csv(log)):
        assert (schema.labels, schema.action_space) == (labels, space)
        assert schema.actions.decode(steps["action"]).tolist() == labels * 5
        assert (
            schema.actions.encode(labels[::-1]).tolist() == (space.start + np.r_[2, 1, 0]).tolist()
        )


def read_as_csv(log):
    log.to_csv("log.csv", index=False)
    return read("log.csv")


def test_many_fractions_or_a_name_in_a_list_are_amounts():
    doses = np.linspace(0, 1, 20)
    assert read(log_of(a=doses))[1]["action"].tolist() == doses[:, None].tolist()
    assert read(log_of(a=[100, 900]), action=["a"])[1]["action"].tolist() == [[100], [900]]


def test_very_many_whole_numbers_must_be_called_amounts_or_choices():
    log = log_of(a=list(range(1500)) * 2)
    with pytest.raises(ecmem.InputError, match=r"action: \[a\].*categorical: \[a\]"):
        read(log)
    assert read(log, categorical=["a"])[0].action_space == spaces.Discrete(1500)


def test_na_is_no_action_and_no_episode():
    roles = ROLES | {"episode": "id"}
    memory, steps = opened(
        "id,x,a,r\n1,1,p,0\n1,2,q,1\n1,3,NA,NA\n", columns=roles, ends="terminated"
    )
    assert (memory.action_space.n, steps["next_obs"].tolist()) == (2, [[2], [3]])
    with pytest.raises(ecmem.InputError, match="line 3: id is 'NA'"):
        opened("id,x,a,r\n1,1,p,0\nNA,2,q,1\n", columns=roles)


@pytest.mark.parametrize("chance", [0.25, "1/4", "0.25"])
def test_a_chance_may_be_one_number(chance):
    assert read(log_of(x=[1, 2]), action_prob=chance)[1]["action_prob"].tolist() == [0.25] * 2


@pytest.mark.parametrize("chance", [0, 3])
def test_a_number_that_is_no_chance_is_refused(chance):
    with pytest.raises(ecmem.InputError, match="action_prob is"):
        read(log_of(x=[1, 2]), action_prob=chance)


@pytest.mark.parametrize(
    ("actions", "role"),
    [
        (["a", "c"], ["can_c", "can_b", "can_a"]),
        (["a", "c"], {"c": "can_c", "a": "can_a"}),
        (["no call", "call"], ["callAllowed", "mailAllowed", "noCallAllowed"]),
        ([100, 900], ["ok_900", "ok_250", "ok_100"]),
        ([1, 3], ["m3", "m2", "m1"]),
    ],
)
def test_masks_are_matched_to_actions_by_name(actions, role):
    names = list(role.values()) if isinstance(role, dict) else role
    log = log_of(a=actions, **dict.fromkeys(names, (1, 1)))
    log[names[0]] = [0, 1]  # which is the second action's
    schema, steps = read(log, action_mask=role)
    forbidden = np.argwhere(~steps["action_mask"]).tolist()
    assert forbidden == [[0, schema.labels.index(actions[1])]]
    assert schema.masks(log).tolist() == steps["action_mask"].tolist()


def test_masks_that_cannot_be_matched_or_that_forbid_the_action_are_refused():
    log = log_of(a=["a", "c"], p=[1, 1], q=[1, 0], s=[1, 1])
    with pytest.raises(ecmem.InputError, match="cannot be matched to the actions a, c"):
        read(log, action_mask=["p", "q", "s"])
    with pytest.raises(ecmem.InputError, match="row 1: a is 'c'; that is forbidden"):
        read(log, action_mask=["p", "q"])


@pytest.mark.parametrize(
    ("actions", "nothing"), [(["call", None, "mail"], "nothing"), ([5, None, 9], 0)]
)
def test_the_advice_for_an_empty_action_keeps_the_control_group(actions, nothing):
    log = log_of(a=actions)
    with pytest.raises(ecmem.InputError, match=r"a is empty; if nothing was done.*keep") as error:
        read(log)
    assert "remove" not in str(error.value)
    schema, steps = read(log.fillna(nothing))
    assert schema.actions.decode(steps["action"])[1] == nothing
