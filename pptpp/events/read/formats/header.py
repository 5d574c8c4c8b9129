"""Where the header stands in a sheet of cells, under any title and empty rows."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from pptpp.errors import Error
from pptpp.events.read.names import rank

SEARCHED_ROWS = 50

_VALUE = re.compile(r"\W*\d[\W\dTZ]*(e[-+]\d+)?")


def filled(row: Sequence[Any]) -> int:
    """How many cells of a row are not blank."""
    return sum(cell is not None and bool(str(cell).strip()) for cell in row)


def roles_named(row: Sequence[Any]) -> int:
    """How many of case, time and mark have a cell in this row that could be their name."""
    names = [cell for cell in row if isinstance(cell, str) and len(cell) < 60]
    return sum(any(rank(name, role) for name in names) for role in ("case", "time", "mark"))


def find_header(rows: Sequence[Sequence[Any]]) -> tuple[Sequence[Any], int]:
    """The names of the columns, and the index of the first row under them.

    The header is the row that names most roles, or the first as wide as most. If that row holds
    numbers and dates just where the next does, there is no header: the names are blank, but for
    a lone column, which is the time unless it holds whole numbers in no order.
    """
    used = {index: row for index, row in enumerate(rows[:SEARCHED_ROWS]) if filled(row)}
    if not used:
        raise Error("it is empty.")
    widths = Counter(filled(row) for row in used.values())
    usual = max(widths, key=lambda width: (widths[width], width))
    wide = [index for index, row in used.items() if filled(row) >= usual - (usual > 3)]
    worded = [index for index, row in used.items() if not any(map(is_value, row))]
    named = max(worded, key=lambda index: roles_named(used[index]), default=None)
    if named is not None and roles_named(used[named]) >= 2:
        return used[named], named + 1
    at = next((index for index in wide if index in worded), wide[0])
    row, below = used[at], next((used[index] for index in wide if index > at), ())
    # pandas calls unnamed columns 0, 1, 2 and so on.
    numbered = len(row) > 1 and list(row) == [str(number) for number in range(len(row))]
    if at in worded or numbered or list(map(is_value, row)) != list(map(is_value, below)):
        return row, at + 1
    lone = [str(used[index][0]).strip() for index in wide] if len(row) == 1 else []
    codes = all(map(str.isdecimal, lone)) and lone != sorted(lone, key=float)
    return ["time"] if lone and not codes else [""] * len(row), at


def is_value(cell: Any) -> bool:
    """Whether a cell is a number or a date, which no column is likely to be called."""
    return bool(_VALUE.fullmatch(cell)) if isinstance(cell, str) else cell is not None
