"""What calamine cannot see of an xlsx or ods workbook, which is a zip archive of XML.

It does not bound what it unpacks, gives an error such as #REF! as an empty cell, and takes memory
for the whole rectangle that a sheet's cells span.
"""

import io
import re
import zipfile
from dataclasses import dataclass
from pathlib import PurePosixPath
from xml.etree import ElementTree

from pptpp.errors import Error, quoted
from pptpp.events.read import limits
from pptpp.events.read.formats.files import joined, open_member, unpacked, unpacking

_FILLED = rb'c [^>]*?\br="%b"[^>]*(?<!/)>'
_COLUMN, _ROW = re.compile(_FILLED % rb"([A-Z]+)\d+"), re.compile(_FILLED % rb"[A-Z]+(\d+)")
_XLSX_ERROR = re.compile(rb' t="e"(?=[^<>]*>)')
_ODS_ERROR = re.compile(rb' (office:string-value=""(?=[^<>]*"error")|calcext:value-type="error")')
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(?=[ />])([^>]*)>")


@dataclass(frozen=True)
class Extent:
    """The last row and the last column of a sheet that have a value, and how many cells do."""

    rows: int
    columns: int
    filled: int

    def check(self, sheet: str) -> None:
        if self.rows * self.columns > limits.MAX_EMPTY_CELLS + 100 * self.filled:
            raise Error(
                f"sheet {quoted(sheet)} reaches to row {self.rows:,} and column {self.columns:,}, "
                "but nearly all of it is empty. Delete the cells that stand far from the table."
            )


def repacked(data: bytes) -> tuple[bytes, dict[str, Extent]]:
    """The workbook, decompressed and with its errors as text; and an xlsx file's sheets by name."""
    stored, result, swelling = io.BytesIO(data), io.BytesIO(), limits.Swelling()
    extents = {}
    with unpacking(), zipfile.ZipFile(stored) as archive, zipfile.ZipFile(result, "w") as plain:
        for member in archive.infolist():
            part = joined(unpacked(open_member(archive, member), stored, swelling))
            path = PurePosixPath(member.filename)
            if path.parent.name == "worksheets":
                part = _XLSX_ERROR.sub(b' t="str"', part)
                extents[path.name] = _extent(part)
            elif path.name == "content.xml":
                part = _ODS_ERROR.sub(b"", part)
                # All sheets of this format are loaded together.
                for name, extent in _ods_extents(part).items():
                    extent.check(name)
            plain.writestr(member.filename, part)
        files = _sheet_files(plain)
    return result.getvalue(), {name: extents[f] for name, f in files.items() if f in extents}


def _extent(sheet: bytes) -> Extent:
    letters = _COLUMN.findall(sheet)
    last = max(set(letters), key=lambda name: (len(name), name), default=b"")
    columns = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(last[::-1]))
    rows = max((int(cell[1]) for cell in _ROW.finditer(sheet)), default=0)
    return Extent(rows, columns, len(letters))


def _ods_extents(content: bytes) -> dict[str, Extent]:
    """A row or a cell is written once, with the number of times that it repeats."""
    extents: dict[str, Extent] = {}
    name, row, column = "", 0, 0
    for tag in _ODS_TAG.finditer(content):
        kind, fields = tag.groups()
        times = int(found[1]) if (found := re.search(rb'-repeated="(\d{1,9})"', fields)) else 1
        if kind == b"table":
            name = b"".join(re.findall(rb':name="([^"]*)"', fields)).decode(errors="replace")
            row = 0
        elif kind == b"table-row":
            row, column = row + times, 0
        else:
            column += times
            if b"value-type" in fields:
                before = extents.get(name, Extent(0, 0, 0))
                extents[name] = Extent(row, max(column, before.columns), before.filled + 1)
    return extents


def _sheet_files(archive: zipfile.ZipFile) -> dict[str, str]:
    """The name of the file that holds each sheet; none for ods."""
    try:
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{name}"))
            for name in ("workbook.xml", "_rels/workbook.xml.rels")
        )
    except (KeyError, ElementTree.ParseError):
        return {}
    targets = {link.get("Id"): PurePosixPath(link.get("Target", "")).name for link in links}
    return {
        sheet.get("name", ""): targets.get(value, "")
        for sheet in book.iterfind("{*}sheets/{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }
