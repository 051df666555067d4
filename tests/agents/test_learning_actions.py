"""With no settings, the default agent learns each kind of action space."""

import pytest

from experiments.actions.training import EARLY, measure

pytestmark = pytest.mark.thorough


def share(task, steps=EARLY):
    return measure(task, steps, seed=100)["share"]


@pytest.mark.parametrize(
    ("task", "least"),
    [("Offers", 0.95), ("Staffing", 0.9), ("Meeting paid at once", 0.9), ("Treatment", 0.9)],
)
def test_it_comes_near_the_best(task, least):
    assert share(task) >= least


@pytest.mark.parametrize(("task", "least"), [("Staffing of 20", 0.4), ("Restocking", 0.75)])
def test_twenty_parts_and_orders_that_pay_later_are_learnt(task, least):
    assert share(task, steps=20_000) >= least


def test_whole_numbers_are_learnt_as_well_as_their_twin_of_floats():
    assert share("Orders") >= max(share("Orders as floats") - 0.05, 0.7)
