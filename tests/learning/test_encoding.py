from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pptpp
from pptpp.learning import cases_of, encode, fit, record, unreadable
from pptpp.protocol import Conventions
from tests.known import random_chain
from tests.learning.samples import Rates, tickets

FRAME = tickets(20)


@pytest.fixture(scope="module")
def model():
    return fit(pptpp.read_log(FRAME, attributes=["priority", "age"]), "poisson", epochs=1)


def test_marks_units_ties_openings_and_padding():
    model = Rates([1.0, 1.0, 1.0], unit="min")
    model.conventions = Conventions(opens_with_event=True, opening_gap=7.0, resolution=1.0)
    log = pptpp.read_log([[(1, "c"), (1, "b"), (3, "c")], [(0, "b")], [(0, "b")]], unit="h")
    histories = encode(model, log.cut([9, 9, -1]))
    assert histories.length.tolist() == [3, 1, 0]
    assert histories.events.gap.tolist() == [[7, 0.5, 120], [7, 1, 1], [1, 1, 1]]
    assert histories.events.mark.tolist() == [[2, 1, 2], [1, 0, 0], [0, 0, 0]]
    assert histories.events.time[0].tolist() == [0, 0, 120]


def test_a_model_without_time_counts_events():
    for log in ([list("ba")], [[(0.5, "b"), (9, "a")]]):
        events = encode(random_chain(), pptpp.read_log(log)).events
        assert (events.gap.tolist(), events.time.tolist()) == ([[1, 1]], [[1, 2]])


def test_only_the_cases_with_an_unknown_mark_are_unreadable(model):
    log = pptpp.read_log([[(0, "open")], [(0, "open"), (1, "escalte")]])
    assert unreadable(model, log) == {
        1: 'The model has no mark "escalte". Did you mean "escalate"?'
    }
    with pytest.raises(pptpp.Error, match=r'Case "1".*"escalte"'):
        encode(model, log)


def test_a_mark_that_was_pooled_in_training_is_pooled_again():
    cases = [[(0, "a"), (1, "a"), (2, "rare")]]
    model = fit(pptpp.read_log(cases, pool=2), "poisson", epochs=1)
    assert encode(model, pptpp.read_log(cases)).events.mark[0, 2] == model.marks.index("(other)")


def test_a_model_without_endings_is_scored_on_every_watched_silence():
    log = pptpp.read_log([[(0, "a"), (1, "a"), (2, "a")]] * 30, unit="h", until=50)
    assert log.finished.all()
    model = Rates(unit="h")
    model.conventions = Conventions(opens_with_event=True)
    assert record(model, log).silence.tolist() == [48] * 30


def test_quiet_customers_are_learnt_as_silent_where_gaps_last_as_long_as_the_watch():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.3, 10, 2000))
    cases = [[(time, "a") for time in (0, *sorted(40 * rng.beta(0.5, 1, n)))] for n in counts]
    for until, silent in ((40, True), (80, False)):
        log = pptpp.read_log(cases, unit="d", until=until)
        scored = record(fit(log.take(range(50)), "poisson", epochs=1), log)
        assert log.finished.any() and scored.finished.any() != silent


def test_a_log_of_another_kind_is_refused():
    with pytest.raises(pptpp.Error, match=r"has dates.*plain numbers"):
        encode(Rates(), pptpp.read_log(FRAME.assign(mark="a")))
    with pytest.raises(pptpp.Error, match="needs the time of each event"):
        encode(Rates(), pptpp.read_log([["a"]]))


def test_attributes_keep_the_training_logs_levels_and_say_what_is_unknown(model):
    frame = FRAME.assign(priority=FRAME["case"].map({0: "low", 1: "new"}))
    cases = encode(model, pptpp.read_log(frame, attributes=["priority"])).cases
    assert cases.attributes["priority"][0] == 1
    assert cases.known["priority"][:3].tolist() == [True, False, False]
    assert not cases.known["age"].any()
    assert cases.origin[0].item() == FRAME["time"][0].timestamp()


def test_new_cases_start_where_the_training_log_ends(model):
    cases = cases_of(model, {"age": 30}, size=2)
    assert cases.origin.tolist() == pytest.approx([FRAME["time"].max().timestamp()] * 2, abs=1e-3)
    assert cases.attributes["age"].tolist() == [30, 30]
    assert cases_of(model, origin=pd.Timestamp("1970-01-02 00:00+05:00")).origin.item() == 86400


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"prority": "low"}, 'Did you mean "priority"'),
        ({"priority": "hihg"}, 'Did you mean "high"'),
        ({"age": "old"}, '"old" is not one'),
    ],
)
def test_a_wrong_attribute_is_explained(model, attributes, message):
    with pytest.raises(pptpp.Error, match=message):
        cases_of(model, attributes)


def test_a_model_that_was_never_fitted_reads_the_attributes_that_it_is_given():
    class Aged(Rates):
        def start(self, cases):
            return cases.attributes["age"] * 1.0

    model = Aged()
    assert model.start(cases_of(model, {"age": 3})).tolist() == [3]
    log = replace(pptpp.read_log(FRAME.assign(mark="a"), attributes=["age"]), unit=None)
    assert model.absorb(encode(model, log)).tolist() == log.attributes["age"].tolist()
    with pytest.raises(pptpp.Error, match='reads the attribute "age"'):
        model.start(cases_of(model))
