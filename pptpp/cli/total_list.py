"""A table of totals as it is printed."""

from typing import Any

import pandas as pd

from pptpp.api.answer_table import number_text
from pptpp.display.markup import visible
from pptpp.display.tables import text_table


def total_list(frame: pd.DataFrame, unit: str | None) -> str:
    """A line for each query, group and period, with a distribution's statistics side by side."""
    keys = [name for name in frame.columns[: list(frame).index("query")] if name != "period"]
    lines = []
    for _, rows in frame.groupby([*keys, "query"], sort=False, dropna=False):
        line = {key: _label(rows[key].iloc[0]) for key in keys}
        for row in rows.to_dict("records"):
            numbers = [row[name] for name in ("value", "interval_low", "interval_high")]
            value, low, high = (number_text(each, row["unit"], unit) for each in numbers)
            if pd.isna(row.get("statistic")):
                line |= {"answer": value, "95% interval": f"{low} to {high}" * (low != high)}
            else:
                line["mean" if row["statistic"] == "mean" else f"{row['at']:.0%}"] = value
        lines.append(line)
    cells = pd.DataFrame(lines).fillna("")
    right = [name for name in cells if name not in (*keys, "95% interval")]
    table = text_table(cells.itertuples(index=False), list(cells), right)
    shared = [name for name in ("query", "scope", "now") if frame[name].nunique() == 1]
    footer = [f"{name}: {frame[name].iloc[0]}" for name in shared]
    notes = frame.drop_duplicates("query")["notes"].unique()
    return "\n".join([table, "", *footer, *filter(None, notes)])


def _label(value: Any) -> str:
    if isinstance(value, pd.Timestamp):
        return f"{value:%F %R}"
    if pd.isna(value):
        return "(none)"
    return f"{value:.10g}" if isinstance(value, float) else visible(str(value))
