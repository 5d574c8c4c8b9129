import numpy as np
import pandas as pd
import pytest

from pptpp import Error
from pptpp.events import read_log
from pptpp.output.tables import write_table

NAN = np.nan
ORDERS = pd.DataFrame(
    {
        "customer": ["b", "a", "a", "b", "a"],
        "time": [4, 0, 5, 1, 2],
        "kind": ["refund", "order", "order", "order", "call"],
        "amount": ["(5)", "$12.00", "$1,200.50", "$7", ""],
        "team": ["south", "north", None, "south", "east"],
    }
)


def field(values, name="x", kind=None, beside=None, **options):
    rows = {"time": range(len(values)), name: values} | (beside or {})
    return read_log(pd.DataFrame(rows), fields={name: kind}, case=False, mark=False, **options)


def test_fields_follow_their_events_through_sorting_and_cutting():
    log = read_log(ORDERS, fields=["amount", "team"])
    assert log.field_kinds == {"amount": float, "team": ("east", "north", "south")}
    np.testing.assert_array_equal(log.fields["amount"], [12, NAN, 1200.5, 7, -5])
    assert log.fields["team"].tolist() == [1, 0, -1, 2, 2]
    assert log.take([1]).fields["amount"].tolist() == [7, -5]
    assert log.cut(2).fields["team"].tolist() == [1, 0, 2]
    assert log.windows(2).fields["team"].tolist() == [1, 0, 0, -1, 2, 2]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "json", "jsonl", "xlsx"])
def test_a_written_log_reads_back_with_its_fields(tmp_path, suffix):
    rows = ORDERS.assign(
        amount=[0.1 + 0.2, 1.125, -3e20, 2, None], shop=["07", "7", None, "7", "8"]
    )
    frame = read_log(rows, fields=["amount", "team", "shop"]).to_frame()
    write_table(frame, tmp_path / f"log.{suffix}")
    again = read_log(tmp_path / f"log.{suffix}", fields=["amount", "team", "shop"])
    pd.testing.assert_frame_equal(again.to_frame(), frame, rtol=1e-15)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1.234,50", "7", "", "1.000"], [1234.5, 7, NAN, 1000]),
        (["1,234", "12.5", "n/a"], [1234, 12.5, NAN]),
        (["$12.00", "($5.00)", "-$3", "$-4", " $ -   ", "-"], [12, -5, -3, -4, 0, NAN]),
        (["12,- €", "1 234,5 €", "3,50-"], [12, 1234.5, -3.5]),
        (["CHF 1'200.00", "CHF -3"], [1200, -3]),
        (["12.5%", "0", "3 %"], [12.5, 0, 3]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (np.array([0.1, NAN], np.float32), [0.1, NAN]),
    ],
)
def test_numbers_are_read_as_people_write_them(written, meant):
    np.testing.assert_array_equal(field(written).fields["x"], meant)


@pytest.mark.parametrize(
    ("written", "beside", "message"),
    [
        (["5", "5", "1,234"], None, "row 2.*comma in 1,234"),
        (["750", "1.250"], None, "row 1.*point in 1.250"),
        (["€ 1.250"], None, "row 0.*point in 1.250"),
        (["1.250"], {"weight": ["0,5"]}, "row 0.*point in 1.250"),
        (["1.5", "2.5", "1.5", "3,5"], None, 'row 3.*"3,5" is not a number with the decimal sign'),
        (["7", "7", "<5", "9"], None, 'row 2, column "x".*"<5" is not'),
        (["free"] * 40 + [f"{n}.5" for n in range(30)], None, 'row 0.*"free" is not'),
        ([1.5, 2.5, np.inf], None, 'row 2.*"inf" is not'),
        (["$5", "$5", "€5"], None, 'row 2.*"€5" is not in the unit of "\\$5"'),
        (["5%", "0.05"], None, "row 1.*not in the unit"),
        (["2025-03-01", "2025-03-02"], None, "holds dates"),
    ],
)
def test_a_doubtful_value_is_an_error_that_names_its_row(written, beside, message):
    with pytest.raises(Error, match=message):
        field(written, beside=beside)


def test_a_kind_or_a_decimal_sign_settles_the_doubt():
    assert field(["750", "1.250"], decimal=",").fields["x"].tolist() == [750, 1250]
    log = field(["7", "pending", "9"], kind="number")
    np.testing.assert_array_equal(log.fields["x"], [7, NAN, 9])
    assert "taken as missing: 1" in log.provenance.notes[0]
    with pytest.raises(Error, match='"7 kg" is not a number'):
        field(["7 kg", "9 kg"], kind="number")
    assert field([7, 9], kind="category").field_kinds["x"] == ("7", "9")


def test_codes_are_categories():
    assert field(["007", "12"]).field_kinds["x"] == ("007", "12")
    assert field(["4000123412341234567", "4000123412341234568"]).fields["x"].tolist() == [0, 1]
    assert field([112.0, NAN], "org:resource").field_kinds["org:resource"] == ("112",)
    assert field(["112.0", "NULL", "NA"], "user").field_kinds["user"] == ("112", "NA")
    articles = [f"A{number % 3000}" for number in range(6000)]
    assert field(articles).to_frame()["x"].tolist() == articles


def test_a_field_is_not_taken_for_the_mark():
    log = read_log(ORDERS.drop(columns="team"), fields=["kind", "amount"])
    assert log.marks == ("event",) and len(log) == 2


def test_rows_that_differ_in_a_field_are_no_duplicates():
    rows = pd.DataFrame({"case": np.arange(80) // 8, "time": np.arange(80) // 2, "mark": "buy"})
    with pytest.raises(Error, match="overlap"):
        read_log(rows)
    assert len(read_log(rows.assign(price=range(80)), fields="price").mark) == 80
    rows["price"] = [5, 6, NAN, NAN] * 20
    assert len(read_log(rows, fields="price", duplicates="drop").mark) == 60


@pytest.mark.parametrize(
    "source",
    [
        [[(0, "a", {"x": 2.5}), (1, "b")], [(0, "a", {"x": 1})]],
        {"p": [(0, "a", {"x": 2.5}), (1, "b", {})], "q": [[0, "a", {"x": 1}]]},
        [(0, "a", {"x": 2.5}), (1, "b"), (2, "a", {"x": 1})],
        [("p", 0, "a", {"x": 2.5}), ("p", 1, "b"), ("q", 0, "a", {"x": 1})],
        [[("a", {"x": 2.5}), "b"], [("a", {"x": 1})]],
    ],
)
def test_events_in_lists_bring_their_fields(source):
    log = read_log(source)
    np.testing.assert_array_equal(log.fields["x"], [2.5, NAN, 1])
    assert log.mark.tolist() == [0, 1, 0]
    assert not read_log(source, fields=()).fields


def test_a_field_may_not_be_called_as_an_events_own_column():
    with pytest.raises(Error, match='cannot be called "time"'):
        read_log([[(0, "a", {"time": 3})]])
