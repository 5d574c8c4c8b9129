"""A total over time, as a fan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from pptpp.display import drawing
from pptpp.errors import Error

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BANDS = {"90%": (0.05, 0.95), "50%": (0.25, 0.75)}


def fan(totals: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the table of a bare `total(…)` with `every=`: each period's median, 50% and 90% range.

    With `by=`, the largest groups each get a median and a 90% range.
    """
    if not (isinstance(totals, pd.DataFrame) and {"period_end", "statistic"} <= set(totals)):
        raise Error(
            "plots.fan draws a bare total by period, as in "
            'ask(model, "total(N(close, 8w))", log, every="1w").'
        )
    if totals["query"].nunique() > 1:
        raise Error("plots.fan draws one query. Pick its rows from the table.")
    # A table by group has the attribute's column just before the period's.
    keys = [name for name in totals.columns[: list(totals).index("period")] if name != "name"]
    groups = list(totals.groupby(keys[-1], dropna=False)) if keys else [("median", totals)]
    groups.sort(key=lambda group: -group[1]["value"].abs().sum())
    shown, first = groups[: len(drawing.COLOURS)], totals.iloc[0]
    title = first["query"]
    if len(shown) < len(groups):
        title += f"\nThe {len(shown)} largest of {len(groups):,} groups"
    unit = first["unit"] if pd.notna(first["unit"]) else None
    ax = drawing.axes(ax, title, "end of the period", drawing.in_unit("total", unit))
    entries: list[tuple[Any, str]] = []
    for (name, rows), colour in zip(shown, drawing.COLOURS, strict=False):
        quantiles = rows[rows["statistic"] == "quantile"]
        levels = quantiles.pivot(index="period_end", columns="at", values="value")
        ends = levels.index.tolist()
        (line,) = ax.plot(ends, levels[0.5], "o-", color=colour, markersize=3)
        entries.append((line, "no value" if pd.isna(name) else str(name)))
        for depth, (label, (low, high)) in enumerate(list(_BANDS.items())[: 1 if keys else 2]):
            opacity = drawing.BAND * (1 + depth / 2)
            band = ax.fill_between(
                ends, levels[low], levels[high], color=colour, alpha=opacity, lw=0
            )
            entries += [] if keys else [(band, label)]
    drawing.legend(ax, entries)
    drawing.concise_dates(ax, ends)
    ax.set_ylim(bottom=min(0, ax.dataLim.y0))
    return ax
