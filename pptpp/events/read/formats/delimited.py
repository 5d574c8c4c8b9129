"""CSV and TSV as spreadsheets and databases save them.

Arrow reads the file. Python's `csv` module finds the separator and the header in its first rows,
counts lines for a message, and reads a file whose rows differ in length.
"""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from pptpp.errors import Error, quoted
from pptpp.events.read.formats.files import utf8
from pptpp.events.read.formats.header import SEARCHED_ROWS, filled, find_header, roles_named
from pptpp.events.values.table import HEAD_ROWS, Table, distinct

_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Layout:
    """A file's separator and column names, and how many lines stand before its first row."""

    separator: str
    names: list[str]
    skipped: int


def read(path: Path) -> Table:
    """The rows under the header, all as text."""
    data = utf8(path)
    return table_of(path, data, find_layout(data))


def table_of(path: Path, data: bytes, layout: Layout) -> Table:
    """The rows of `data`, which is the text of `path`."""
    # The text is as large as the columns read from it, so it is let go at the first chance.
    held = [data]

    def load(names: list[str]) -> pa.Table:
        text = held.pop() if held else utf8(path)
        even = _even(text, layout, dict.fromkeys(names, pa.string()))
        return even or _uneven(text, layout, names)

    def load_as(types: dict[str, pa.DataType]) -> pa.Table | None:
        if typed := _even(held[0] if held else utf8(path), layout, types):
            held.clear()
        return typed

    def place(row: int) -> str:
        return f"line {next(islice(_rows(utf8(path), layout), row, None))[0]}"

    return Table(_uneven(data, layout, layout.names, HEAD_ROWS), load, place, load_as=load_as)


def find_layout(data: bytes) -> Layout:
    """The separator under which the header names most roles, and then has most columns."""
    options = []
    for separator in _SEPARATORS:
        reader = csv.reader(_lines(data[: 2**20]), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(row, reader.line_num) for row in islice(reader, SEARCHED_ROWS)]
        except csv.Error:
            continue
        at = find_header([row for row, _ in rows])
        header, line = rows[at]
        below = [row for row, _ in rows[at + 1 :] if filled(row)]
        even = 2 * sum(len(row) > 1 for row in below) >= len(below)
        score = (roles_named(header), even and len(header))
        options.append((score, Layout(separator, distinct(header), line)))
    if not options:
        raise Error("it is not a table: it has an unclosed quote, or a value of great length.")
    return max(options, key=lambda option: option[0])[1]


def _lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", errors="replace", newline="")


def _even(data: bytes, layout: Layout, types: dict[str, pa.DataType]) -> pa.Table | None:
    """The fast way, for a file whose rows all have the header's length; else None."""
    start = sum(len(line.encode()) for line in islice(_lines(data), layout.skipped))
    quotes = data.find(b'"', start) >= 0
    # Arrow would keep the quotes of a value after a blank, and accepts a quote that never closes.
    if quotes and (data.count(b'"') % 2 or f'{layout.separator} "'.encode() in data[: 2**20]):
        return None
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:]),
            pyarrow.csv.ReadOptions(column_names=layout.names, block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=quotes),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None


def _uneven(data: bytes, layout: Layout, names: list[str], limit: int | None = None) -> pa.Table:
    """The plain way. A short row lacks its last values; a long one has shifted, and is an error."""
    width = len(layout.names)
    positions = [layout.names.index(name) for name in names]
    schema = pa.schema([(name, pa.string()) for name in names])
    rows, batches = islice(_rows(data, layout), limit), []
    while batch := list(islice(rows, 2**16)):
        for line, row in batch:
            if len(row) > width and filled(row[width:]):
                raise Error(
                    f"line {line} has {len(row)} values, but the header has {width}. A value "
                    f"with {quoted(layout.separator)} in it must stand in double quotes."
                )
        columns = [[row[at] if at < len(row) else None for _, row in batch] for at in positions]
        batches.append(pa.record_batch(columns, schema=schema))
    return pa.Table.from_batches(batches, schema)


def _rows(data: bytes, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Each row under the header, with the number of its first line."""
    ended = []

    def lines() -> Iterator[str]:
        yield from islice(_lines(data), layout.skipped, None)
        ended.append(True)

    reader = csv.reader(lines(), delimiter=layout.separator, skipinitialspace=True)
    line = layout.skipped + 1
    try:
        for row in reader:
            if ended:
                raise csv.Error
            if row:
                yield line, row
            line = layout.skipped + reader.line_num + 1
    except csv.Error:
        raise Error(f"line {line} opens a quote that is not closed.") from None
