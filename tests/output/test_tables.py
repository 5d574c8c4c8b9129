import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from pptpp import Error, read_log
from pptpp.output.tables import csv_text, table_output, write_table
from pptpp.writing import check_output
from tests.events.sample import ROWS, frame, rows


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "tsv", "parquet", "json", "jsonl", "xlsx"])
def test_a_written_log_reads_back(tmp_path, suffix):
    write_table(frame(), tmp_path / f"log.{suffix}")
    assert rows(read_log(tmp_path / f"log.{suffix}")) == ROWS


@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_text_cannot_become_a_formula_and_numbers_stay_numbers(kind):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    table = pd.DataFrame({"=name": pd.Series([*texts, "a\r=1", "-7"], dtype=kind), "value": -0.5})
    header, *cells = csv.reader(io.StringIO(csv_text(table), newline=""))
    assert header == ["'=name", "value"]
    assert cells == [[cell, "-0.5"] for cell in [*(f"'{text}" for text in texts), "a\r=1", "-7"]]
    assert table.iloc[0, 0] == "=1+1"


def test_json_is_strict_and_keeps_every_digit(tmp_path):
    table = pd.DataFrame({"value": [1 / 3e9, np.nan, np.inf]}, pd.Index(list("abc"), name="case"))
    write_table(table, tmp_path / "out.json")
    written = json.loads((tmp_path / "out.json").read_text())
    assert [tuple(row.values()) for row in written] == [("a", 1 / 3e9), ("b", None), ("c", "inf")]


@pytest.mark.parametrize("name", ["out.doc", "missing/out.csv"])
def test_a_path_that_cannot_be_written(tmp_path, name):
    with pytest.raises(Error, match=name):
        write_table(frame(), tmp_path / name)


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "tsv", "parquet", "json", "jsonl"])
def test_an_earlier_table_is_known_by_its_columns(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    kind = table_output(path, "ours", {"a", "b"}.__eq__)
    for rows_written in (["x\r"], [1, 2], []):
        write_table(pd.DataFrame({"a": rows_written, "b": 1}), path)
        check_output(path, kind)
    write_table(frame(), path)
    for content in (path.read_bytes(), b"\xff\xfe\x00", b"[\n3\n]", b'[\n\n{"a": 1}]'):
        path.write_bytes(content)
        with pytest.raises(Error, match="is not ours"):
            check_output(path, kind)
