import re
import zipfile

import openpyxl
import pytest
import xlwt

from pptpp import Error, read_log
from tests.events.sample import HEADER, ROWS, frame, rows, text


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


def test_xls_and_ods(tmp_path):
    frame().to_excel(tmp_path / "log.ods", index=False, engine="odf")
    assert rows(read_log(tmp_path / "log.ods")) == ROWS
    book, dated = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm:ss")
    sheet = book.add_sheet("Log")
    for at, row in enumerate([HEADER, *ROWS]):
        for column, cell in enumerate(row):
            sheet.write(at, column, cell, dated)
    book.save(tmp_path / "log.xls")
    assert rows(read_log(tmp_path / "log.xls")) == ROWS
    sheet.write(40_000, 100, "x")
    book.save(tmp_path / "log.xls")
    with pytest.raises(Error, match="row 40,001 and column 101"):
        read_log(tmp_path / "log.xls")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            '<table:table-row><table:table-cell office:value-type="string" office:string-value="" '
            'calcext:value-type="error"><text:p>#REF!</text:p></table:table-cell></table:table-row>',
            "row 9: there is no case",
        ),
        (
            '<table:table-row table:number-rows-repeated="999991"/><table:table-row>'
            '<table:table-cell table:number-columns-repeated="49"/>'
            '<table:table-cell office:value-type="float" office:value="1"/></table:table-row>',
            "row 1,000,000 and column 50",
        ),
    ],
)
def test_errors_and_far_cells_in_ods(tmp_path, row, message):
    frame().to_excel(tmp_path / "clean.ods", index=False, engine="odf")
    path = tmp_path / "log.ods"
    with zipfile.ZipFile(tmp_path / "clean.ods") as clean, zipfile.ZipFile(path, "w") as changed:
        for name in clean.namelist():
            changed.writestr(name, re.sub(b"(?=</table:table>)", row.encode(), clean.read(name)))
    with pytest.raises(Error, match=message):
        read_log(path)


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    path = workbook(tmp_path / "log.xlsx", Old=[HEADER, *ROWS], New=[("time",), (1,), (2,)])
    book = openpyxl.load_workbook(path)
    book["Old"].sheet_state = "hidden"
    book.save(path)
    assert list(read_log(path).time) == [0, 1]
    assert rows(read_log(path, sheet="Old")) == ROWS


def test_a_row_of_errors_is_a_bad_row(tmp_path):
    path = workbook(tmp_path / "log.xlsx", Log=[HEADER, *ROWS[:2], ["#REF!"] * 3, *ROWS[2:]])
    with pytest.raises(Error, match="row 4: there is no"):
        read_log(path)
    log = read_log(path, drop_bad_rows=True)
    assert (rows(log), log.dropped) == (ROWS, 1)


def test_a_far_cell_is_refused_before_it_costs_memory(tmp_path):
    path = workbook(tmp_path / "log.xlsx", Log=[HEADER, *ROWS], Other=[("x",)])
    book = openpyxl.load_workbook(path)
    book["Other"]["XFD1048576"] = "x"
    book["Log"]["XFD1048576"].number_format = "0.0"
    book.save(path)
    with pytest.raises(Error, match='"Other" reaches to row 1,048,576 and column 16,384'):
        read_log(path)
    assert rows(read_log(path, sheet="Log")) == ROWS
