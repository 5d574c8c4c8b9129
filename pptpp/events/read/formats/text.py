"""A .txt file: a table if it looks like one, else one stream whose marks are its characters."""

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa

from pptpp.errors import Error
from pptpp.events.read.formats import delimited
from pptpp.events.read.formats.files import utf8
from pptpp.events.read.formats.header import SEARCHED_ROWS, filled, roles_named
from pptpp.events.values.table import Table


def read(path: Path) -> Table:
    """Spreadsheets save tab-separated tables as .txt, so the content decides."""
    data = utf8(path)
    if layout := _table_layout(data):
        return delimited.table_of(path, data, layout)
    text = data.decode().replace("\r\n", "\n")
    points, codes = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    characters = pa.array([chr(point) for point in points], pa.string())
    return Table.of(
        pa.table({"character": pa.DictionaryArray.from_arrays(codes, characters)}),
        lambda row: f"character {row + 1}",
        roles={"case": False, "time": False, "mark": "character"},
        verbatim=True,
    )


def _table_layout(data: bytes) -> delimited.Layout | None:
    """Prose has commas too, so a table must name its columns or have rows of equal length."""
    try:
        layout = delimited.find_layout(data)
        lines = data[: 2**17].splitlines()[layout.skipped :][:SEARCHED_ROWS]
        cells = csv.reader(
            (line.decode(errors="replace") for line in lines), delimiter=layout.separator
        )
        even = [len(row) == len(layout.names) for row in cells if filled(row)]
    except (Error, csv.Error):
        return None
    if len(layout.names) < 2 or not even:
        return None
    named = roles_named(layout.names) >= 2 and 2 * sum(even) > len(even)
    return layout if named or (all(even) and (layout.separator != "," or len(even) > 4)) else None
