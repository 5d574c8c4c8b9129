import bz2
import gzip
import json
import lzma
import unicodedata

import openpyxl
import pandas as pd
import pytest

from pptpp import Error, read_log
from pptpp.events.read import limits
from tests.events.sample import HEADER, ROWS, frame, rows, text

SAVED = {
    "clean": text(),
    "semicolons": text(";"),
    "tabs": text("\t"),
    "bars": text("|"),
    "windows lines": text().replace("\n", "\r\n"),
    "old mac lines": text().replace("\n", "\r"),
    "byte order mark": text().encode("utf-8-sig"),
    "utf-16": text("\t").encode("utf-16"),
    "windows-1252": text(";").encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", text()),
    "capitals": text(header=("CASE ID", "TimeStamp", " Activity ")),
    "german names": text(";", header=("Vorgang", "Zeitstempel", "Aktivität")),
    "unknown id name": text(header=("widget_id", "seen", "event_type")),
    "title": "Tickets, all teams\nExported: 2024-05-01\n\n" + text(),
    "padded title": "Tickets;;\n;;\n" + text(";"),
    "separator hint": "sep=;\n" + text(";"),
    "empty rows": text().replace("close\n", "close\n\n,,\n  \n"),
    "blanks": text(";").replace(";", " ; "),
    "blank before quote": text().replace(',"', ', "'),
    "trailing separators": text().replace("close\n", "close,,\n"),
    "short rows": text().replace("mark\n", "mark,note\n"),
    "no last line end": text().rstrip(),
    "all quoted": frame().to_csv(index=False, quoting=1),
    "index column": frame().to_csv(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_csv_file_reads_the_same_however_it_was_saved(write, name):
    assert rows(read_log(write(SAVED[name]))) == ROWS


@pytest.mark.parametrize("mark", ["妓涸畸疾妓涸", "Привет", "👨‍🔬 ✅", "two\nlines", 'a "b"'])
def test_marks_keep_their_text(write, mark):
    log = read_log(write(frame().replace("close", mark).to_csv(index=False)))
    assert mark in log.marks


def test_an_accent_late_in_a_windows_file_is_read(write):
    content = "case,time,mark\n" + "1,1,open\n" * 200_000 + "1,2,fermé\n"
    assert read_log(write(content.encode("cp1252"))).marks == ("fermé", "open")


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_file_is_read_whole_or_not_at_all(write, suffix, module):
    packed = module.compress(text().encode())
    assert rows(read_log(write(packed, f"LOG.CSV.{suffix}"))) == ROWS
    for size in (len(packed) - 1, len(packed) // 2):
        with pytest.raises(Error, match="cut short"):
            read_log(write(packed[:size], f"log.csv.{suffix}"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("case,time,mark\n", "no events"),
        ('case,time,mark\n1,1,"a\n1,2,b\n', "line 2 opens a quote"),
        ("case,time,mark\n1,1,a\n1,2,b,c\n", "line 3 has 4 values"),
        ('Title\n\ncase,time,mark\n1,1,"a\nb"\n\n1,,c\n', "line 7: there is no time"),
        ("case,time,mark\n1,1,a\n1,2, \n", "line 3: there is no mark"),
        ("case,time,mark\n1,1,a\n,2,b\n", "line 3: there is no case"),
        ("case,time,mark\n1,1,a\n1,2,a\n1,soon,b\n", 'line 4, column "time": "soon"'),
        ("time,size\n1,2.5\n,3.5\n", "line 3: there is no time"),
        ("1,0.5,a\n1,0.7,b\n", "cannot tell which column"),
        (b"PK\x03\x04\x14\x00\x00\x00\x81\x8d", "not text"),
    ],
)
def test_a_faulty_csv_file_is_refused_with_the_place(write, content, message):
    with pytest.raises(Error, match=message) as caught:
        read_log(write(content))
    assert "log.csv" in str(caught.value)


def test_a_line_far_down_is_counted_past_empty_ones(write):
    content = "case,time,mark\n" + "1,2024-03-01,a\n\n" * 3000 + "1,2024-02-30,a\n"
    with pytest.raises(Error, match=r"line 6002.*2024-02-30"):
        read_log(write(content))


def test_a_path_is_not_a_pattern_and_a_missing_file_is_named(write, tmp_path):
    write("case,time,mark\n1,1,a\n", "log1.csv")
    assert rows(read_log(write(text(), "log[1].csv"))) == ROWS
    with pytest.raises(Error, match=r"nothing\.csv: cannot open"):
        read_log(tmp_path / "nothing.csv")


def test_limits_refuse_a_large_file_and_too_many_marks(write, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MARKS", 3)
    with pytest.raises(Error, match="4 different values, and the limit is 3"):
        read_log(frame())
    monkeypatch.setattr(limits, "EXPANSION_CHECKED_FROM", 1000)
    with pytest.raises(Error, match="500 times its size"):
        read_log(write(gzip.compress(b"a" * 10**6), "log.csv.gz"))
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    for path in (write(text() * 10), write(gzip.compress(b"a" * 5000), "log.csv.gz")):
        with pytest.raises(Error, match="more than the limit"):
            read_log(path)


def test_parquet_as_a_file_and_as_partitions(tmp_path, write):
    frame().astype({"mark": "category"}).to_parquet(tmp_path / "log.parquet")
    assert rows(read_log(tmp_path / "log.parquet")) == ROWS
    frame().to_parquet(tmp_path / "parts", partition_cols=["case"])
    assert rows(read_log(tmp_path / "parts")) == ROWS
    with pytest.raises(Error, match="cut short"):
        read_log(write((tmp_path / "log.parquet").read_bytes()[:-9], "cut.parquet"))


def test_json_as_lines_as_an_array_and_nested(write):
    records = [{"case": 7 if c == "7" else c, "time": str(t), "mark": m} for c, t, m in ROWS]
    lines = "\n\n".join(map(json.dumps, records))
    nested = [{"id": r["case"], "at": r["time"], "event": {"type": r["mark"]}} for r in records]
    for content in (lines, json.dumps(records, indent=1), json.dumps({"events": nested})):
        assert rows(read_log(write(content, "log.json"))) == ROWS
    with pytest.raises(Error, match="line 13 is not JSON"):
        read_log(write(lines[:-5], "log.jsonl"))
    with pytest.raises(Error, match="line 15: there is no mark"):
        read_log(write(lines + '\n\n{"case": 1, "time": "2024-01-01"}', "log.jsonl"))
    with pytest.raises(Error, match="nested too deeply"):
        read_log(write("[" * 100_000, "log.json"))


@pytest.mark.parametrize("as_lines", [False, True])
def test_easytpp(write, as_lines):
    cases = [
        {"dim_process": 3, "seq_idx": 4, "time_since_start": [0.0, 1.5], "type_event": [2, 0]},
        {"dim_process": 3, "seq_idx": 9, "time_since_start": [0.0], "type_event": [1]},
    ]
    content = "\n".join(map(json.dumps, cases)) if as_lines else json.dumps(cases)
    expected = [("4", 0.0, "2"), ("4", 1.5, "0"), ("9", 0.0, "1")]
    assert rows(read_log(write(content, "train.json"))) == expected
    with pytest.raises(Error, match="lists of one length"):
        read_log(write(content.replace("[2, 0]", "[2]"), "train.json"))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for row in cells:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_with_a_cover_a_title_and_empty_rows(tmp_path):
    typed = [(7 if case == "7" else case, time, mark) for case, time, mark in ROWS]
    cells = [(), ("Tickets",), (), HEADER, *typed[:2], (), *typed[2:]]
    path = workbook(tmp_path / "log.xlsx", About=[("Read me",)], Events=cells, Empty=[])
    assert rows(read_log(path)) == ROWS
    workbook(path, Events=[*cells, (8, None, "close")])
    with pytest.raises(Error, match='sheet "Events", row 13: there is no time'):
        read_log(path)


def test_a_workbook_with_two_logs_asks_which(tmp_path, write):
    path = workbook(tmp_path / "log.xlsx", March=[HEADER, ROWS[0]], All=[HEADER, *ROWS])
    with pytest.raises(Error, match="sheet="):
        read_log(path)
    assert rows(read_log(path, sheet="All")) == ROWS
    with pytest.raises(Error, match="cut short"):
        read_log(write(path.read_bytes()[:-200], "cut.xlsx"))


def test_date_and_time_of_day_in_two_columns(tmp_path, write):
    cells = [("Case", "Date", "Time", "Mark"), *((c, t.date(), t.time(), m) for c, t, m in ROWS)]
    assert rows(read_log(workbook(tmp_path / "log.xlsx", Log=cells))) == ROWS
    content = text(";", "%d.%m.%Y_%I:%M:%S %p").replace("_", ";").replace("time", "date;time")
    assert rows(read_log(write(content))) == ROWS


XES = """<?xml version="1.0" encoding="UTF-8"?>
<log xmlns="http://www.xes-standard.org/">
<global scope="event"><string key="concept:name" value="UNKNOWN"/></global>
<trace>
  <event>
    <string key="concept:name" value="a &amp; b"><string key="concept:name" value="no"/></string>
    <string key="lifecycle:transition" value="START"/>
    <date key="time:timestamp" value="2024-03-01T10:00:00.000+01:00"/>
  </event>
  <event>
    <string key="concept:name" value="a &amp; b"/>
    <string key="lifecycle:transition" value="COMPLETE"/>
    <date key="time:timestamp" value="2024-03-01T12:00:00.000+02:00"/>
  </event>
  <string key="concept:name" value="007"/><int key="Age" value="40"/>
</trace>
</log>"""


def test_xes_with_attributes_and_lifecycles(write):
    path = write(XES, "log.xes")
    log = read_log(path, attributes="Age")
    assert (list(log.ids), log.marks, list(log.time)) == (["007"], ("a & b",), [0, 1])
    assert list(log.attributes["Age"]) == [40]
    assert read_log(path, lifecycle="join").marks == ("a & b+complete", "a & b+start")
    assert list(read_log(path, lifecycle="complete").to_frame().time) == [
        pd.Timestamp("2024-03-01T10:00Z")
    ]
    with pytest.raises(Error, match='Did you mean "complete"'):
        read_log(path, lifecycle="completed")


def test_xes_that_is_cut_short_or_declares_entities_is_refused(write):
    with pytest.raises(Error, match="cut short"):
        read_log(write(XES.removesuffix("</log>"), "log.xes"))
    declared = XES.replace("<log ", '<!DOCTYPE log [<!ENTITY x "more">]><log ')
    with pytest.raises(Error, match="entities are not expanded"):
        read_log(write(declared.replace("&amp;", "&x;"), "log.xes"))


def test_text_is_its_characters_unless_it_is_a_table(write):
    prose = "Time, mark my words,\nwaits for no one.\n\nAnd so, on we go.\n"
    log = read_log(write(prose.replace("\n", "\r\n"), "play.txt"))
    assert "".join(log.to_frame()["mark"]) == prose
    assert (log.time, log.can_end, len(log)) == (None, False, 1)
    assert rows(read_log(write(text("\t").encode("utf-16"), "export.txt"))) == ROWS


def test_lists_and_frames():
    assert rows(read_log(ROWS)) == ROWS
    assert rows(read_log([dict(zip(HEADER, row, strict=True)) for row in ROWS])) == ROWS
    assert rows(read_log(frame().to_dict("list"))) == ROWS
    assert rows(read_log(frame().set_index(["case", "time"]))) == ROWS
    assert rows(read_log({"x": [(1, "a"), (2, 5)]})) == [("x", 1, "a"), ("x", 2, "5")]
    assert rows(read_log([["a", "b"], ["b", "b"]])) == list(zip("0011", "abbb", strict=True))
    assert rows(read_log([("a", "b"), ("b", "b")])) == list(zip("0011", "abbb", strict=True))
    assert list(read_log([[(1, "a")], []], start=0, until=5).lengths) == [1, 0]
    with pytest.raises(Error, match="case 1, event 2"):
        read_log([[(0, "a")], [(0, "a"), "b"]])
    with pytest.raises(Error, match="row 1: there is no case"):
        read_log(pd.DataFrame({"case": [1, None], "time": [1, 2], "mark": "a"}))


@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("logs/sepsis.csv", {}, (1050, 15214, 16)),
        ("logs/sepsis.xes.gz", {}, (1050, 15214, 16)),
        ("logs/helpdesk.xes.gz", {}, (4580, 21348, 14)),
        ("logs/helpdesk_short.csv", {}, (3804, 13710, 9)),
        ("logs/loans.xes.gz", {}, (13087, 262200, 24)),
        ("logs/swiss_earthquakes.csv.gz", {}, (1, 22526, 1)),
        ("logs/swiss_earthquakes.csv.gz", {"mark": "magnitude", "bins": [2, 3]}, (1, 22526, 3)),
        ("benchmarks/taxi.csv.gz", {}, (2000, 74078, 10)),
        ("benchmarks/lastfm.csv.gz", {"start": 0, "until": "last"}, (770, 177349, 50)),
        ("text/shakespeare.txt.gz", {}, (1, 1115394, 65)),
    ],
)
def test_real_logs_have_their_published_counts(data, name, options, counts):
    log = read_log(data / name, **options)
    assert (len(log), len(log.mark), len(log.marks)) == counts
