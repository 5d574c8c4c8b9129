import numpy as np
import openpyxl
import pandas as pd
import pytest

from pptpp import Error
from pptpp.output.tables import table_output, write_table
from pptpp.writing import check_output


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    texts = ["=cmd|'/c calc'!A1", "{=1+1}", "+1", "007", "https://example.org", "<r><t>x</t></r>"]
    texts += ["a\x01\rb", "_x0041_", " =1"]
    write_table(pd.DataFrame({"=name": texts, "value": -0.5}), tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert {(cell.data_type, cell.hyperlink) for cell in sheet["A"]} == {("s", None)}
    assert {cell.value for cell in sheet["B"][1:]} == {-0.5}
    read = pd.read_excel(tmp_path / "t.xlsx", engine="calamine", dtype={"=name": str})
    assert read["=name"].tolist() == texts


def test_what_excel_cannot_hold_is_written_as_text(tmp_path):
    moment = pd.Timestamp("2025-03-01 09:30")
    cells = [np.inf, np.nan, pd.NaT, True, moment, moment.tz_localize("Europe/Paris")]
    write_table(pd.DataFrame({"x": cells, "row": range(6)}), tmp_path / "t.xlsx")
    read = [cell.value for cell in openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"][1:]]
    assert read == ["inf", None, None, True, moment, "2025-03-01 09:30:00+01:00"]
    with pytest.raises(Error, match="40,000 characters"):
        write_table(pd.DataFrame({"x": ["a" * 40_000]}), tmp_path / "t.xlsx")


def test_rows_beyond_a_sheet_go_on_in_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr("pptpp.output.workbook.MOST_ROWS", 4)
    with pytest.warns(match="9 are in 3 sheets"):
        write_table(pd.DataFrame({"x": range(9)}), tmp_path / "t.xlsx")
    sheets = pd.read_excel(tmp_path / "t.xlsx", sheet_name=None, engine="calamine")
    assert pd.concat(sheets.values())["x"].tolist() == list(range(9))


def test_a_workbook_that_someone_has_saved_since_is_not_replaced(tmp_path):
    path = tmp_path / "t.xlsx"
    write_table(pd.DataFrame({"x": [1]}), path)
    kind = table_output(path, "a table", {"x"}.__eq__)
    check_output(path, kind)
    book = openpyxl.load_workbook(path)
    book.properties.lastModifiedBy = "analyst"
    book.save(path)
    with pytest.raises(Error, match="is not a table"):
        check_output(path, kind)
