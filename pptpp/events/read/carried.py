"""The fields of a table's events, and the attributes of its cases."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import Error, quoted
from pptpp.events.fields import check_names
from pptpp.events.read.contents import holds_codes, holds_dates
from pptpp.events.read.names import find, matching
from pptpp.events.read.rows import Rows, located
from pptpp.events.read.variables import Variable, Wanted, read_variable, wanted_in
from pptpp.events.values.table import HEAD_ROWS, BadValue, Table, is_text


@dataclass(frozen=True)
class Carried:
    """The columns of `table` that a user wants in one `role`: as "field" or as "attribute".

    `columns` has each one's name in the table, unless it is absent and may be.
    """

    table: Table
    role: str
    wanted: dict[str, Wanted]
    columns: dict[str, str]

    @staticmethod
    def of(table: Table, role: str, given: Any) -> "Carried":
        """`given` is what `read_log` was given for that role."""
        names, wanted, columns = table.head.column_names, wanted_in(given), {}
        if role == "field":
            check_names(wanted)
        for name, how in list(wanted.items()):
            if matching(name, names) or not (how.optional or (how.remembered and table.sparse)):
                columns[name] = find(name, names, "a field" if role == "field" else "an attribute")
            elif how.optional:
                del wanted[name]
        return Carried(table, role, wanted, columns)

    def read(
        self, source: str, rows: Rows, at: np.ndarray | None, decimal: str | None
    ) -> dict[str, Variable]:
        """The values in the source's rows `at`: None for all, and -1 for no row."""
        found = {}
        for name in self.wanted:
            written = pa.chunked_array([pa.nulls(len(rows.case), pa.string())])
            if column := self.columns.get(name, ""):
                written = rows.others[column]
                written = written if at is None else written.take(pa.array(at, mask=at < 0))
            with located(source, self.table, column):
                try:
                    found[name] = self._variable(name, written, decimal)
                except BadValue as bad:
                    row = bad.row if at is None else int(at[bad.row])
                    raise BadValue(row, bad.problem) from None
        return found

    def _variable(self, name: str, written: pa.ChunkedArray, decimal: str | None) -> Variable:
        wanted, first = self.wanted[name], written[:HEAD_ROWS]
        if self.role == "field" and not wanted.kind and holds_dates(first):
            raise Error(
                f"the field {quoted(name)} holds dates, and a field is a number or a category. "
                "Make a number of it, such as the days that are left, or give it as a "
                '"category" (--fields NAME=category).'
            )
        if self.role == "field" and wanted.kind != "number" and holds_codes(name, first):
            wanted = Wanted("category")
            if is_text(written):
                # pandas writes whole numbers so, if one of them is missing.
                written = pc.replace_substring_regex(written, r"^(\d+)\.0$", r"\1")
        return read_variable(
            written, wanted, name=name, role=self.role, decimal=decimal, beside=self.table.head
        )


def missing_words(variables: Mapping[str, Variable]) -> list[str]:
    """A note for each column in which words were taken as missing values."""
    return [
        f"Words among the numbers of {quoted(name)} were taken as missing: {each.words:,}."
        for name, each in variables.items()
        if each.words
    ]
