import pandas as pd
import pytest

from pptpp import Error, read_log


def tasks(name, stages, marks="aabb"):
    return pd.DataFrame({"case": 1, "time": range(4), "activity": list(marks), name: stages})


@pytest.mark.parametrize(
    ("name", "stages"), [("lifecycle", ["START", "complete"]), ("phase", ["started", "finished"])]
)
def test_an_activity_counts_once(name, stages):
    events = tasks(name, stages * 2)
    log = read_log(events)
    assert list(log.to_frame()["time"]) == [1, 3]
    assert log.provenance.settled["lifecycle"] == "complete"
    assert list(read_log(events, lifecycle="start").to_frame()["time"]) == [0, 2]
    assert len(read_log(events, lifecycle="all").mark) == 4


def test_stages_that_are_not_of_one_activity_are_all_kept():
    assert len(read_log(tasks("lifecycle", ["Queued", "In Progress"] * 2)).mark) == 4
    assert len(read_log(tasks("lifecycle", ["start", "complete"] * 2, "abab")).mark) == 4


@pytest.mark.parametrize(
    ("name", "stages"),
    [
        ("lifecycle", ["start", "complete", "start", "start"]),
        ("state", ["started", "completed", "completed", "completed"]),
    ],
)
def test_stages_that_do_not_pair_up_are_asked_about(name, stages):
    with pytest.raises(Error, match="lifecycle="):
        read_log(tasks(name, stages, "aabb" if name == "lifecycle" else "aaaa"))
