"""The highest or lowest answers of a table, a row each."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pptpp.api.answer_table import as_frame, number_text, ranked, undated
from pptpp.display import drawing
from pptpp.errors import Error
from pptpp.estimates import Answer
from pptpp.plots.cases import check_rows
from pptpp.query.compiling import as_query
from pptpp.units import check_unit, convert, span_text, suited

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def answers(
    table: pd.DataFrame | Answer,
    n: int = 20,
    *,
    lowest: bool = False,
    unit: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the `n` highest or `lowest` values that `ask` returned, each with its 95% interval.

    Cases whose answer is settled are only counted, unless all are. If the values are all equal,
    the cases' ages are drawn. Times are in `unit`, or else in one that suits them.
    """
    table = as_frame(table) if isinstance(table, Answer) else table
    if not isinstance(table, pd.DataFrame) or "interval_low" not in table or "statistic" in table:
        raise Error(
            "plots.answers draws probabilities, means or quantiles, as ask returns them. "
            "For a bare term, ask about one case and use plots.distribution."
        )
    table, first_day = undated(table)
    answered = table[table["value"].notna()]
    if answered.empty:
        raise Error("The table has no answer to draw.")
    if answered["unit"].nunique(dropna=False) > 1:
        raise Error("These answers differ in their unit, so they share no axis. Draw them apart.")
    live = answered
    if "status" in answered:
        live = answered[~answered["status"].isin(["decided", "finished"])]
    live = answered if live.empty else live
    top = ranked(live, ascending=lowest).sort_values("value", ascending=lowest, kind="stable")
    top = top.head(check_rows(n))

    queries = answered["query"].unique()
    title = queries[0] if len(queries) == 1 else f"{len(queries)} queries"
    if first_day is not None:
        title += f", from {first_day:%Y-%m-%d}"
    if len(top) < len(table):
        title += f"\nThe {len(top)} {'lowest' if lowest else 'highest'} of {len(live):,} answers"
    if len(live) < len(answered):
        title += f"; {len(answered) - len(live):,} more are settled"
    keys = [key for key in ("case", "name") if key in top]
    names = [", ".join(map(str, row)) for row in top[keys].to_numpy()]
    ax = drawing.rows(ax, title, "", names)
    if not keys:
        ax.set_yticks([])
    ax.grid(axis="y", color=drawing.PALE, linewidth=0.6)

    ages = top.get("age", pd.Series(dtype=float))
    by_age = top["value"].nunique() == 1 and ages.nunique() > 1
    times, units = (ages, top["age_unit"]) if by_age else (top["value"], top["unit"])
    own, scale = units.iloc[0], 1.0
    shown = None
    if pd.notna(own):
        shown = check_unit(unit) or suited(times[np.isfinite(times)].median(), own)
        scale = convert(1, own, shown)
    if by_age:
        ax.barh(range(len(top)), scale * ages, color=drawing.COLOURS[0])
        ax.set_xlabel(drawing.in_unit("age", shown))
    else:
        kinds = {value_label(query, shown) for query in queries}
        ax.set_xlabel(kinds.pop() if len(kinds) == 1 else "value")
        _values(ax, *scale * top[["value", "interval_low", "interval_high"]].to_numpy().T)
    _beside(ax, top, unit)
    return ax


def value_label(query: str, unit: Any) -> str:
    """What the answers to `query` are, for an axis."""
    try:
        kind: str = as_query(query).kind
    except Error:
        # An answer that was read off a distribution has a description in place of a query.
        kind = "value"
    return drawing.in_unit(kind, None if pd.isna(unit) else unit)


def _values(ax: Axes, value: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """The axis spans these values only, since the first of a long list lie close together."""
    y = np.arange(len(value))
    ax.hlines(y, low, high, color=drawing.COLOURS[0], zorder=3)
    ax.plot(value, y, "o", markersize=5, color=drawing.COLOURS[0], clip_on=False)
    ax.ticklabel_format(axis="x", useOffset=False)
    if len(value) == 1:
        ax.update_datalim([(0, 0)])
    ax.autoscale(axis="x")


def _beside(ax: Axes, top: pd.DataFrame, unit: str | None) -> None:
    """Columns of text to the right of the rows: the answer, and each case's age and last mark."""
    rows = top.astype(object).where(top.notna(), None).to_dict("records")
    columns = {"answer": [number_text(row["value"], row["unit"], unit) for row in rows]}
    if "status" in top:
        if top["age"].notna().all():
            columns["age"] = [span_text(row["age"], row["age_unit"], unit) for row in rows]
        columns["last mark"] = [drawing.short(row["last_mark"] or "none") for row in rows]
    offset = 8.0  # points
    for heading, cells in columns.items():
        for y, text in enumerate([heading, *cells], -1):
            ax.annotate(
                text,
                (1, y),
                (offset, 0),
                xycoords=ax.get_yaxis_transform(),
                textcoords="offset points",
                annotation_clip=False,
                va="center",
                color=drawing.GREY if y < 0 else drawing.INK,
                fontsize=8,
                **drawing.LITERAL,
            )
        offset += 8 + 5 * max(map(len, [heading, *cells]))
