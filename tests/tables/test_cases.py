"""Rows that await an action, and their histories."""

from pathlib import Path

import pandas as pd
import pytest

from ecmem.tables.cases import read_cases
from tests.tables.samples import log_of, read

pytestmark = pytest.mark.filterwarnings("ignore::ecmem.DataWarning")


@pytest.fixture
def schema():
    log = log_of(id=[1, 1, 2], day=[0, 1, 0], a=["p", "q", "p"], fee=0, can_p=1, can_q=1)
    roles = {"episode": "id", "time": "day", "outcome": "r", "reward": None, "cost": "fee"}
    return read(log, action_mask=["can_q", "can_p"], **roles)[0]


def test_an_episode_s_other_rows_are_the_history_of_the_one_that_awaits(schema):
    frame = pd.DataFrame(
        {"id": [7, 8, 7, 7], "day": [2, 0, 0, 1], "x": [12, 20, 10, 11], "fee": [None, None, 1, 2]},
        index=list("klmn"),
    )
    frame = frame.assign(a=[None, "NA", "q", "p"], can_q=[0, None, 1, 1], can_p=[1, None, 1, 1])
    cases = read_cases(frame, schema)
    assert cases.obs.ravel().tolist() == [10, 11, 12, 20]
    assert (cases.first.tolist(), cases.awaits.tolist()) == ([1, 0, 0, 1], [0, 0, 1, 1])
    assert cases.action[:2].tolist() == [1, 0]
    assert cases.mask[2:].tolist() == [[1, 0], [1, 1]]
    assert cases.frame.index[cases.rows[cases.awaits]].tolist() == ["k", "l"]


def test_a_file_of_observations_alone_awaits_throughout_and_keeps_its_text(schema):
    Path("today.csv").write_text("Today\n\nPost code;x\n007;1,5\n\n010;2,5\nTotal;4\n")
    cases = read_cases("today.csv", schema)
    assert (cases.first.all(), cases.awaits.all(), cases.mask) == (True, True, None)
    assert cases.obs.ravel().tolist() == [1.5, 2.5]
    given = cases.frame.iloc[cases.rows].to_dict("list")
    assert given == {"Post code": ["007", "010"], "x": ["1.5", "2.5"]}


def test_a_row_whose_cells_are_all_empty_still_gets_an_action():
    schema, _ = read(log_of(x=[1, 2]))
    assert read_cases(pd.DataFrame({"x": [1, None]}), schema).rows.tolist() == [0, 1]
