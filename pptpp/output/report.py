"""A result as something to hand on: what was asked, tables, pictures, and what was assumed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Section:
    """A part of a report. Each piece is optional, and they are shown in this order.

    Attributes:
        code: a query, as it was typed.
        text: paragraphs, such as the query in words.
        pictures: functions that draw on the axes of a new figure. One that raises `Error`, since
            it has nothing to draw, is left out.
        table: cells as a reader should see them.
        notes: paragraphs below the table.
    """

    heading: str = ""
    code: str = ""
    text: Sequence[str] = ()
    pictures: Sequence[Callable[[], Axes]] = ()
    table: pd.DataFrame | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Report:
    """What `write_report` writes beside the data of a result.

    Attributes:
        assumptions: a line of text for each heading.
        sheets: further tables of numbers for a workbook, by the names of their sheets.
    """

    title: str
    sections: Sequence[Section] = ()
    assumptions: Mapping[str, str] = field(default_factory=dict)
    sheets: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    def about(self) -> pd.DataFrame:
        """All its words, as a table of headings and text."""
        rows = [("title", self.title)]
        for section in self.sections:
            rows += [(section.heading or "query", section.code)] * bool(section.code)
            rows += [("", text) for text in section.text]
        return pd.DataFrame([*rows, *self.assumptions.items()], columns=["about", "text"])
