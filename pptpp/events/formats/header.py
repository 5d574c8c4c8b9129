"""Where the header stands in a sheet of cells, under any title and empty rows."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pptpp.errors import Error
from pptpp.events.columns import rank

SEARCHED_ROWS = 50


def filled(row: Sequence[Any]) -> int:
    """How many cells of a row are not blank."""
    return sum(cell is not None and bool(str(cell).strip()) for cell in row)


def roles_named(row: Sequence[Any]) -> int:
    """How many of case, time and mark have a cell in this row that could be their name."""
    names = [cell for cell in row if isinstance(cell, str) and len(cell) < 60]
    return sum(any(rank(name, role) for name in names) for role in ("case", "time", "mark"))


def find_header(rows: Sequence[Sequence[Any]]) -> int:
    """The index of the header: the first row that names several roles, or is as wide as most."""
    used = {index: row for index, row in enumerate(rows[:SEARCHED_ROWS]) if filled(row)}
    if not used:
        raise Error("it is empty.")
    widths = Counter(filled(row) for row in used.values())
    usual = max(widths, key=lambda width: (widths[width], width))
    wide = [index for index, row in used.items() if filled(row) >= usual - (usual > 3)]
    worded = [index for index, row in used.items() if not any(map(_is_value, row))]
    named = [index for index in worded if roles_named(used[index]) >= 2]
    return next(iter(named or [index for index in wide if index in worded][:1] or wide))


def _is_value(cell: Any) -> bool:
    """Whether a cell is a number or a date, which no column is likely to be called."""
    if not isinstance(cell, str):
        return cell is not None
    return (
        bool(cell.strip())
        and not any(c.isalpha() and c not in "TZ" for c in cell)
        and any(c.isdigit() for c in cell)
    )
