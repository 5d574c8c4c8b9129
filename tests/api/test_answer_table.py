import pytest

import pptpp
from pptpp.api.answer_table import ranked
from pptpp.models.helpdesk import Helpdesk

DESK, QUICK = Helpdesk(), {"budget": 200, "seed": 0}
CASES = {
    "late": [(0, "open"), (1, "reply")],
    "closed late": [(0, "open"), (30, "close")],
    "closed": [(0, "open"), (2, "close")],
    "young": [(38, "open")],
    "unborn": [(50, "open")],
}
LOG = pptpp.read_log(CASES, unit="h", closing="close")


def test_what_a_case_has_done_is_told_from_what_it_must_do():
    queries = {"breach": "scope case; T(close) > 24h", "sure": "N(reply) >= 0"}
    table = pptpp.ask(DESK, queries, LOG, now=40, **QUICK).set_index(["name", "case"])
    said = table.loc["breach", ["status", "answer"]].fillna("").T.to_dict("list")
    assert said["late"] == ["decided", "already happened"]
    assert said["closed late"] == ["finished", "already happened"]
    assert said["closed"] == ["finished", "ruled out"]
    assert said["unborn"] == ["not started", ""]
    assert said["young"][0] == "open" and 0 < float(said["young"][1]) < 1
    assert table.loc[("sure", "young"), "answer"] == "certain to happen"
    assert table.loc[("breach", "late"), ["age", "last_mark"]].tolist() == [40, "reply"]


def test_equal_answers_are_ranked_open_first_and_then_by_age():
    table = pptpp.ask(DESK, "N(reply) >= 0", LOG, now=40, **QUICK)
    order = ranked(table, ascending=False)["case"].tolist()
    assert (order[:2], order[-1]) == (["late", "young"], "unborn")


def test_times_come_in_the_unit_that_is_asked_for():
    hours, days = (pptpp.ask(DESK, "T(close)", unit=unit, **QUICK) for unit in (None, "d"))
    assert days.quantile(0.5).unit == "d"
    assert 24 * days.quantile(0.5).interval[1] == pytest.approx(hours.quantile(0.5).interval[1])
    assert days.cdf(0.25).value == hours.cdf(6).value
    assert pptpp.ask(DESK, "E[N(reply)]", unit="d", **QUICK).unit is None
    with pytest.raises(pptpp.Error, match="not a unit"):
        pptpp.ask(DESK, "T(close)", unit="days")


def test_the_finite_part_of_an_infinite_mean_has_its_unit():
    (note,) = pptpp.ask(DESK, "E[T(escalate)]", **QUICK).notes
    assert " h. To get a finite mean" in note
