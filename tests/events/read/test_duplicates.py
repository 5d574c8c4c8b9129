import numpy as np
import pandas as pd
import pytest

from pptpp import Error, read_log
from tests.events.sample import rows


def orders(dated, rate=1.0, order="time"):
    """Poisson orders of 40 customers in 60 days. By date, many are equal and all are real."""
    random = np.random.default_rng(0)
    size = int(40 * 60 * rate)
    day = random.uniform(0, 60, size)
    events = pd.DataFrame(
        {"case": random.integers(0, 40, size), "time": day // 1 if dated else day}
    )
    return events.sort_values([order, "time"], ignore_index=True)


@pytest.mark.parametrize("rate", [0.1, 1, 10])
def test_orders_on_one_date_are_real_in_any_order(rate):
    events = orders(True, rate)
    for given in (events, events.sort_values("case"), events.sample(frac=1, random_state=0)):
        assert len(read_log(given).mark) == len(events)


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize("order", ["case", "time"])
@pytest.mark.parametrize("windows", [[(0, 40), (20, 60)], [(0, 31), (29, 50), (30, 60)]])
def test_exports_that_overlap_count_each_event_once(dated, order, windows):
    events = orders(dated, order=order)
    both = pd.concat(events[events.time.between(*window, "left")] for window in windows)
    for given in (both, both[::-1]):
        log = read_log(given)
        assert rows(log) == rows(read_log(events))
        assert f"{len(both) - len(events):,} rows repeated" in log.provenance.notes[0]
    for mixed in (both.sort_values(["case", "time"]), both.assign(export=range(len(both)))):
        with pytest.raises(Error, match=r'exports that overlap.*duplicates="drop"'):
            read_log(mixed, case="case")
    assert len(read_log(both, duplicates="keep").mark) == len(both)
    assert rows(read_log(both, duplicates="drop")) == rows(read_log(events.drop_duplicates()))


def test_shuffled_lines_of_one_order_are_not_taken_for_a_second_export():
    lines = orders(False).drop_duplicates("case").sample(200, replace=True, random_state=0)
    assert len(read_log(lines).mark) == 200


def test_exports_of_whole_cases_that_overlap():
    events = orders(False, order="case")
    both = pd.concat([events[events.case < 22], events[events.case >= 18]])
    assert rows(read_log(both)) == rows(read_log(events))
    with pytest.raises(Error, match="overlap"):
        read_log(both.sort_values("time"))
