"""What `why` found, as it is printed: by itself, and beside a list of answers."""

import math
from typing import Any

import pandas as pd

from pptpp.api.answer_table import number_text
from pptpp.api.why import why
from pptpp.cli.answer_list import footnotes
from pptpp.display.markup import visible
from pptpp.display.tables import text_table
from pptpp.events import Log
from pptpp.protocol import Model
from pptpp.units import span_text, suited

# A change of fewer standard errors than this may be chance, and is given as no reason.
_CLEAR = 2
# Nor is one that float32 rounding could make.
_ROUNDING = 1e-5


def reason_list(table: pd.DataFrame, unit: str | None) -> str:
    """A line for each row of `why`, and then the notes."""
    if table.empty:
        return "There is no event, attribute or silence to take away."
    cells = pd.DataFrame([_cells(row, unit) for row in table.to_dict("records")])
    cells["note"], notes = footnotes(table)
    cells = cells.loc[:, (cells != "").any()]
    right = ["event", "at", "answer", "without it", "change", "stderr"]
    lines = text_table(cells.itertuples(index=False), list(cells), right)
    return "\n".join([lines, "", f"query: {visible(table['query'].iloc[0])}", *notes])


def top_reasons(model: Model, query: Any, log: Log, top: int, **options: Any) -> pd.Series:
    """By the id of each unfinished case, its `top` clear changes in a line of text."""
    table = why(
        model, query, log.take(~log.cut(log.elapsed(options["now"])).finished), top=top, **options
    )
    size = table["change"].abs()
    table = table[(size > _CLEAR * table["stderr"]) & (size > _ROUNDING * table["value"].abs())]
    texts = [_reason(row, options["unit"]) for row in table.to_dict("records")]
    return pd.Series(texts, table["case"], dtype=object).groupby(level=0).agg("; ".join)


def _reason(row: dict[str, Any], unit: str | None) -> str:
    cells = _cells(row, unit)
    what = row["reason"].partition(" (usual: ")[0] if row["kind"] == "attribute" else row["reason"]
    if row["kind"] == "event":
        what += f" at {cells['at']}" if cells["at"] else f", event {cells['event']}"
    return f"{what} ({cells['without it']}{'?' * row['unlikely']} without)"


def _cells(row: dict[str, Any], unit: str | None) -> dict[str, str]:
    row = {name: value for name, value in row.items() if pd.notna(value)}
    own, value = row.get("unit"), row.get("value", math.nan)
    shown = own and (unit or suited(value, own))

    def number(name: str) -> str:
        return number_text(row[name], own, shown) if name in row else ""

    change, stderr = row.get("change", math.nan), row.get("stderr", math.nan)
    return {
        "case": visible(row.get("case", "")) if "case" in row else "",
        "event": str(row["number"]) if row.get("kind") == "event" else "",
        "at": span_text(row["age"], row.get("age_unit"), unit) if "age" in row else "",
        "reason": visible(row.get("reason", "error")),
        "answer": number("value"),
        "without it": number("without"),
        "change": "+" * (change > 0) + span_text(change, own, shown) if "change" in row else "",
        "stderr": span_text(float(f"{stderr:.2g}"), own, shown) if "stderr" in row else "",
    }
