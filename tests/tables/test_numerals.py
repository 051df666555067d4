"""A later 1,200 is read as the first table would have meant it."""

from pathlib import Path

import pandas as pd
import pytest

import ecmem
from ecmem.tables.cases import read_cases
from ecmem.tables.schema import Schema
from tests.tables.samples import ROLES, log_of, opened, read

pytestmark = pytest.mark.filterwarnings("ignore::ecmem.DataWarning")

SMALL = "x;a;r\n0,5;p;0,25\n2,5;q;2\n"
LARGE = "x;a;r\n800,5;p;1\n2.500;q;2\n"
WIDE = "x;a;r\n0,5;p;1\n2.500;q;2\n"
POINTS = "x,a,r\n0.5,p,1\n2.5,q,2\n"


def schema_of(text):
    return Schema.of(opened(text, columns=ROLES)[0])


@pytest.mark.parametrize(
    ("first", "cells", "numbers"),
    [
        (SMALL, ["1,200"], [1.2]),
        (SMALL, ["1.200"], [1.2]),
        (SMALL, ["1,200", "1,300.5"], [1200, 1300.5]),
        (SMALL, ["1,5", 1.125], [1.5, 1.125]),
        (LARGE, ["1.200"], [1200]),
        (LARGE, ["1,200"], [1200]),
        (WIDE, ["1,200"], [1.2]),
        (WIDE, [1.125, 2], [1.125, 2]),
        ('x,a,r\n0.5,p,1\n"2,500",q,2\n', ["1,200"], [1200]),
    ],
)
def test_a_frame_s_texts_follow_the_first_table(first, cells, numbers):
    frame = pd.DataFrame({"x": pd.Series(cells, dtype=object)})
    assert schema_of(first).encode(frame, dtype=float).ravel().tolist() == numbers


def test_a_first_frame_s_texts_set_the_mark_too():
    schema, _ = read(log_of(x=["0,5", "2,5"]))
    assert schema.encode({"x": "1,125"}).item() == 1.125


@pytest.mark.parametrize("first", [[0.5, 2.5], [0.5, 2500], [20, 80]])
def test_after_a_frame_of_numbers_a_comma_is_not_taken_for_thousands(first):
    schema, _ = read(log_of(x=first))
    with pytest.raises(ecmem.InputError, match="decimal or thousands marks, as in 1,200"):
        schema.encode({"x": "1,200"})
    with pytest.raises(ecmem.InputError, match="decimal or thousands marks, as in 1,200"):
        read([log_of(x=first), log_of(x=["1,200"])])
    assert schema.encode({"x": "1.125"}).item() == 1.125
    assert schema.encode({"x": "1,200.5"}).item() == 1200.5


def test_after_a_frame_of_numbers_their_size_or_a_file_s_own_mark_may_tell():
    schema, _ = read(log_of(x=[800, 2500]))
    assert schema.encode({"x": "1,200"}).item() == 1200
    assert opened("x;a;r\n1,125;1;0,5\n", schema=schema)[1]["obs"].item() == 1.125


@pytest.mark.parametrize(("first", "cell"), [(WIDE, "1.200"), (POINTS, "1,200")])
def test_a_text_that_stays_in_doubt_is_refused(first, cell):
    with pytest.raises(ecmem.InputError, match=f"decimal or thousands marks, as in {cell}"):
        schema_of(first).encode({"x": cell})


@pytest.mark.parametrize(
    ("first", "later", "number"),
    [
        (SMALL, "x;a;r\n1,125;p;1\n", 1.125),
        (SMALL, 'x,a,r\n"1,125",p,1\n', 1.125),
        (WIDE, "x,a,r\n1.125,p,1\n", 1.125),
        (WIDE, "x;a;r\n1.125;p;1\n", 1125),
        (POINTS, "x;a;r\n1.125;p;1\n", 1.125),
        (POINTS, "x;a;r\n1,125;p;0,5\n", 1.125),
    ],
)
def test_a_later_file_is_read_alike_as_a_log_as_cases_and_beside_the_first(first, later, number):
    schema = schema_of(first)
    Path("later.csv").write_text(later)
    assert read(["log.csv", "later.csv"])[1]["obs"][-1].item() == number
    assert opened(later, schema=schema)[1]["obs"].item() == number
    cases = read_cases("later.csv", schema)
    assert (cases.obs.item(), float(cases.frame["x"][0])) == (number, number)


def test_another_export_is_not_read_a_thousand_times_too_large():
    with pytest.raises(ecmem.InputError, match="decimal or thousands marks"):
        opened("x;a;r\n1,125;p;1\n", schema=schema_of(POINTS))


def test_rewards_and_amounts_follow_the_first_table_too():
    first, _ = opened("x;a;r\n1;0,5;0,25\n2;2,5;2\n", columns=ROLES | {"action": ["a"]})
    _, steps = opened("x;a;r\n1;1,125;1,375\n", schema=Schema.of(first))
    assert (steps["action"].item(), steps["reward"].item()) == (1.125, 1.375)


def test_the_marks_are_saved_and_a_schema_without_them_opens():
    memory, _ = opened(SMALL, columns=ROLES)
    memory.save("memory.npz")
    schema = Schema.of(ecmem.load_memory("memory.npz"))
    assert schema.encode({"x": "1,125"}).item() == 1.125
    stored = schema.as_dict()
    del stored["numerals"]
    assert Schema.from_dict(stored).encode({"x": "1,5"}).item() == 1.5
