"""CSV, TSV and columns padded with spaces, as spreadsheets and databases save them.

Arrow reads the file. Python's `csv` module finds the separator and the header in its first rows,
counts lines for a message, and reads a file whose rows differ in length.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pptpp.errors import Error, quoted
from pptpp.events.read.formats.damage import check_last_row, check_quotes, count
from pptpp.events.read.formats.files import File, unpacking
from pptpp.events.read.formats.header import (
    SEARCHED_ROWS,
    filled,
    find_header,
    is_value,
    roles_named,
)
from pptpp.events.values.table import HEAD_ROWS, Table, as_text, distinct

_TOP = 2**20
_SEPARATORS = ",;\t|"
# Columns are parted by any run of blanks but that between a date and its time of day; or, where
# values have blanks in them, by two or more.
_PADDINGS = (
    rb'("[^"\r\n]*"|\d[-/.]\d+ \d\d?:\d\d\S*(?: [AP]M\b)?)|[ \t]+',
    rb'("[^"\r\n]*")|[ \t]{2,}|\t',
)
# Writers of CSV, ours among them, put an apostrophe before what a spreadsheet would run.
_FORMULA = r"'*(?:[\t\r\n]|\s*(?:[-=+@]|－|＝|＋|＠))"


@dataclass(frozen=True)
class Layout:
    """A file's separator and column names, and how many lines stand before its first row.

    `padding` is the pattern of the blanks that stand for the separator, if any do.
    """

    separator: str
    names: list[str]
    skipped: int
    padding: bytes | None = None

    def start(self, data: bytes) -> int:
        """The position of the first row."""
        return sum(len(line.encode()) for line in islice(_lines(data), self.skipped))

    def rows(self, data: bytes) -> Iterator[tuple[int, list[str]]]:
        """Each row under the header, with the number of its first line."""
        ended = []

        def lines() -> Iterator[str]:
            yield from islice(_lines(data), self.skipped, None)
            ended.append(True)

        reader = csv.reader(lines(), delimiter=self.separator, skipinitialspace=True)
        line = self.skipped + 1
        try:
            for row in reader:
                if ended:
                    raise csv.Error
                if row and not self._is_header(row):
                    yield line, row
                line = self.skipped + reader.line_num + 1
        except csv.Error:
            raise Error(f"line {line} opens a quote that is not closed.") from None

    def _is_header(self, row: list[str]) -> bool:
        """Files that were put one after another bring the header again."""
        alike = len(row) == len(self.names) > 1 and row[-1].strip() == self.names[-1]
        return alike and distinct([row[0].strip('\ufeff"'), *row[1:]]) == self.names


def read(file: File) -> Table:
    """The rows under the header, all as text."""
    return _streamed(file) or _held(file)


def _held(file: File) -> Table:
    data, encoding = file.utf8()
    return table_of(file, data, encoding, find_layout(data))


def _streamed(file: File) -> Table | None:
    """A large file that Arrow can read from the disk as it stands, which spares holding its text.

    It is in ASCII, ends with a line end, and has no quote or apostrophe under its header.
    """
    if file.compressed or file.encoding or file.path.stat().st_size <= _TOP:
        return None
    with closing(file.blocks(_TOP)) as blocks:
        first = next(blocks)
        if not first.isascii() or b"\0" in first[:16]:
            return None
        layout = find_layout(top := first[: first.rfind(b"\n") + 1] or first)
        start = layout.start(top)
        for block in chain([first[start:]], blocks):
            if layout.padding or not block.isascii() or b'"' in block or b"'" in block:
                return None
    head = _uneven(top, layout, layout.names, HEAD_ROWS)
    if len(head) < HEAD_ROWS or not block.endswith(b"\n"):
        return None

    def load_as(types: dict[str, pa.DataType]) -> pa.Table | None:
        with unpacking(), pa.OSFile(str(file.path)) as stream:
            stream.seek(start)
            return _parsed(stream, layout, types, quotes=False)

    def load(names: list[str]) -> pa.Table:
        return load_as(dict.fromkeys(names, pa.string())) or _held(file).load(names)

    return Table(head, load, lambda row: _held(file).place(row), encoding="ascii", load_as=load_as)


def table_of(file: File, data: bytes, encoding: str, layout: Layout) -> Table:
    """The rows of `data`, which is the text of `file`."""
    # The text is as large as the columns read from it, so it is let go at the first chance.
    held = [unpadded(data, layout.padding)]
    head = _unprotected(_uneven(held[0], layout, layout.names, HEAD_ROWS))
    check_last_row(held[0], layout.separator, head)

    def text() -> bytes:
        return held[0] if held else unpadded(file.utf8()[0], layout.padding)

    def checked(whole: bytes, rows: pa.Table) -> pa.Table:
        held.clear()
        if whole.find(b'"', layout.start(whole)) >= 0:
            check_quotes(whole, layout.separator, len(layout.names), layout.skipped + len(rows))
        guarded = b"'" in whole and re.search(f"'{_FORMULA}".encode(), whole)
        return _unprotected(rows) if guarded else rows

    def load(names: list[str]) -> pa.Table:
        even = _even(whole := text(), layout, dict.fromkeys(names, pa.string()))
        return checked(whole, even or _uneven(whole, layout, names))

    def load_as(types: dict[str, pa.DataType]) -> pa.Table | None:
        typed = _even(whole := text(), layout, types)
        return checked(whole, typed) if typed else None

    def place(row: int) -> str:
        return f"line {next(islice(layout.rows(text()), row, None))[0]}"

    return Table(head, load, place, encoding=encoding, load_as=load_as)


def find_layout(data: bytes) -> Layout:
    """The separator under which the header names most roles, and then has most columns."""
    top = data[:_TOP]
    options = [option for separator in _SEPARATORS if (option := _scored(top, separator))]
    if not options:
        raise Error("it is not a table: it has an unclosed quote, or a value of great length.")
    (_, width), layout = max(options, key=lambda option: option[0])
    if width > 1:
        return layout
    padded = (_scored(unpadded(top[: 2**16], padding), "\t", padding) for padding in _PADDINGS)
    return max(filter(None, padded), key=lambda option: option[0], default=(0, layout))[1]


def unpadded(data: bytes, padding: bytes | None) -> bytes:
    """Text whose columns are padded with blanks, with tabs between them instead."""
    if padding is None:
        return data
    tabbed = re.sub(padding, lambda found: found[1] or b"\t", data)
    return re.sub(rb"(?m)^\t|\t(?=\r?$)", b"", tabbed)


def _scored(
    top: bytes, separator: str, padding: bytes | None = None
) -> tuple[tuple[int, int], Layout] | None:
    """The layout under a separator, with the roles that its header names and its width.

    Under a padding, the rows that are as wide as the header count in place of the width.
    """
    reader = csv.reader(_lines(top), delimiter=separator, skipinitialspace=True)
    try:
        numbered = [(row, reader.line_num) for row in islice(reader, SEARCHED_ROWS)]
    except csv.Error:
        return None
    rows = [row for row, _ in numbered]
    header, first = find_header(rows)
    below = [row for row in rows[first:] if filled(row)]
    names = [re.sub(f"^'({_FORMULA})", r"\1", name) for name in header]
    layout = Layout(separator, distinct(names), numbered[first - 1][1] if first else 0, padding)
    roles = roles_named(header)
    if padding is None:
        wide = 2 * sum(len(row) > 1 for row in below) >= len(below)
        return (roles, wide and len(header)), layout
    # Prose and a lone column have blanks too, so the rows must be even and hold values.
    even = sum(len(row) == len(header) for row in below)
    valued = any(all(map(is_value, column)) for column in zip(*below, strict=False))
    table = len(header) > 1 and even > 0.75 * len(below) and (valued or roles > 1)
    # Words above the first row are likelier its header than a title.
    return ((roles, even), layout) if table and (any(header) or not first) else None


def _lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", errors="replace", newline="")


def _unprotected(rows: pa.Table) -> pa.Table:
    for at, column in enumerate(rows.columns):
        if not pa.types.is_timestamp(column.type):
            text = pc.replace_substring_regex(as_text(column), f"^'({_FORMULA})", r"\1")
            rows = rows.set_column(at, rows.column_names[at], text)
    return rows


def _even(data: bytes, layout: Layout, types: dict[str, pa.DataType]) -> pa.Table | None:
    """The fast way, for a file whose rows all have the header's length; else None."""
    start = layout.start(data)
    quotes = data.find(b'"', start) >= 0
    # Arrow would keep the quotes of a value after a blank, and accepts a quote that never closes.
    if quotes and (count(data, b'"') % 2 or f'{layout.separator} "'.encode() in data[:_TOP]):
        return None
    return _parsed(pa.BufferReader(pa.py_buffer(data)[start:]), layout, types, quotes)


def _parsed(
    stream: pa.NativeFile, layout: Layout, types: dict[str, pa.DataType], quotes: bool
) -> pa.Table | None:
    """The rows as Arrow reads them; None if it cannot, or takes a repeated header for one."""
    try:
        rows = pyarrow.csv.read_csv(
            stream,
            pyarrow.csv.ReadOptions(column_names=layout.names, block_size=2**20),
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
    if pa.timestamp("us") in types.values():
        return rows
    last = max(types, key=layout.names.index)
    return None if pc.any(pc.equal(rows[last], last)).as_py() else rows


def _uneven(data: bytes, layout: Layout, names: list[str], limit: int | None = None) -> pa.Table:
    """The plain way. A short row lacks its last values; a long one has shifted, and is an error."""
    width = len(layout.names)
    positions = [layout.names.index(name) for name in names]
    schema = pa.schema([(name, pa.string()) for name in names])
    rows, batches = islice(layout.rows(data), limit), []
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
