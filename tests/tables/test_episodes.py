"""The order of a log's rows, in one file or in several."""

import numpy as np
import pandas as pd
import pytest

import ecmem
from tests.tables.samples import ROLES, log_of, read

pytestmark = pytest.mark.filterwarnings("ignore::ecmem.DataWarning")

VISITS = {"episode": "id", "time": "day", "reward": None, "outcome": "r"}


@pytest.mark.parametrize(
    "days",
    [
        ["week 10", "week 2", "week 9"],
        ["01/03/2024", "19/01/2024", "23/02/2024"],
        ["01/03/2024", "01/01/2024", "01/02/2024"],
        ["2024-03-01 09:00:00 UTC", "2024-01-01 09:00:00 UTC", "2024-02-01 09:00:00 UTC"],
        [17 * 10**17 + nanoseconds for nanoseconds in (3, 1, 2)],
        ["10:00", "8:30", "9:15"],
    ],
)
def test_times_order_the_rows(days):
    assert read(log_of(id=[1] * 3, day=days), **VISITS)[1]["obs"].ravel().tolist() == [1, 2, 0]


def test_dates_whose_order_depends_on_how_they_are_read_are_refused():
    with pytest.raises(ecmem.InputError, match="the day or the month"):
        read(log_of(id=[1, 1], day=["01/02/2024", "02/01/2024"]), **VISITS)


def test_each_row_of_a_sorted_table_is_an_episode():
    assert read(log_of(x=np.linspace(0, 1, 99)))[1]["terminated"].all()
    assert read(log_of(day=[1, 1, 1, 2]), time="day")[1]["terminated"].all()


def test_repeated_rows_are_refused_where_chance_cannot_explain_them():
    log = log_of(x=np.linspace(0, 1, 40), id=np.arange(40) // 2, day=[0, 1] * 20)
    for roles in (VISITS, {}):
        with pytest.raises(ecmem.InputError, match="row 40 repeats the frame, row 7, and 1 rows"):
            read(pd.concat([log, log[7:8]]), **roles)
    with pytest.raises(ecmem.InputError, match=r"data\[1\], row 0 repeats data\[0\], row 0"):
        read([log, log], **VISITS)
    assert len(read(log_of(x=["p", "q"] * 40))[1]["obs"]) == 80
    assert len(read(log.assign(day=0), **VISITS)[1]["obs"]) == 40


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ids", [{}, {"id": range(200)}])
def test_customers_whose_rounded_measurements_meet_by_chance_are_kept(ids, seed):
    log = log_of(x=np.random.default_rng(seed).uniform(0.5, 2.5, 200).round(3), a=0, **ids)
    assert log.duplicated(["x", "a", "r"]).any()
    assert len(read(log)[1]["obs"]) == 200
    with pytest.raises(ecmem.InputError, match="repeats"):
        read([log.drop_duplicates("x")] * 2)


def test_chance_does_not_explain_a_repeat_of_two_rounded_measurements():
    log = log_of(x=np.arange(40) / 10, y=np.arange(40)[::-1])
    with pytest.raises(ecmem.InputError, match="row 40 repeats the frame, row 7"):
        read(pd.concat([log, log[7:8]]), obs=["x", "y"])


def test_a_column_with_no_role_tells_rows_apart():
    log = log_of(x=np.linspace(0, 1, 40), id=range(40), note=None)
    assert len(read(pd.concat([log, log[7:8].assign(id=40)]))[1]["obs"]) == 41
    with pytest.raises(ecmem.InputError, match=r"data\[1\], row 0 repeats data\[0\], row 7"):
        read([log, log[7:8].assign(note=np.nan, more=1)])


def lengths(logs, **roles):
    return np.diff(np.flatnonzero(read(logs, **roles)[1]["terminated"]), prepend=-1).tolist()


@pytest.mark.parametrize("time", ["day", None])
def test_an_episode_goes_on_in_the_next_file(time):
    log_of(id=[1, 2], day=0, r=None).to_csv("may.csv", sep=";")
    june = log_of(id=[2.0, 1.0, 3.0], day=1, r=[5, 7, 9])[["r", "day", "a", "x", "id"]]
    _, steps = read(["may.csv", june], **VISITS | {"time": time})
    assert steps["reward"].tolist() == [0, 7, 0, 5, 9]


def test_files_that_number_their_episodes_anew_are_kept_apart():
    first = log_of(id=[1, 1, 2, 2], day=[0, 1, 0, 1])
    assert lengths([first, first.assign(x=9)], **VISITS) == [2] * 4
    assert lengths([first, first.assign(day=[5, 6, 5, 6], r=0)], **VISITS) == [2] * 4


def test_a_last_row_with_no_action_is_told_of_and_keeps_what_it_pays():
    log = log_of(id=[1, 1, 2, 2], a=["p", "q", "p", None], r=[1, 2, 4, 8])
    with pytest.warns(ecmem.DataWarning, match="1 of its 2 episodes end on a row with no .* row 3"):
        memory = ecmem.load_memory(log, columns=ROLES | {"episode": "id"}, ends="terminated")
    assert memory.get(memory.ids())["reward"].tolist() == [1, 2, 12]


def test_a_last_row_that_awaits_a_decision_does_not_end_its_episode():
    log = log_of(id=[1, 1, 2, 2], a=["p", "q", "p", None], r=[0, 1, None, None])
    roles = {"obs": ["x"], "action": "a", "outcome": "r", "episode": "id"}
    assert ecmem.load_memory(log, columns=roles).pending().tolist() == [2]

    log = log.assign(r=[0, 1, 1, None], over=[0, 1, 0, None])
    _, steps = read(log, episode="id", terminated="over")
    assert steps["truncated"].tolist() == [False, False, True]


def test_a_last_row_is_refused_if_it_has_part_of_an_action_or_another_outcome():
    with pytest.raises(ecmem.InputError, match="row 1: b is empty"):
        read(log_of(id=[1, 1], a=[0.5, 1.5], b=[0.5, None]), episode="id", action=["a", "b"])
    with pytest.raises(ecmem.InputError, match="row 1: r differs within its episode"):
        read(log_of(id=[1, 1], a=["p", None], r=[5, 7]), episode="id", reward=None, outcome="r")
