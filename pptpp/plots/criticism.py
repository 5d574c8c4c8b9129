"""A critique's probabilities: what happened against what the model says."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from pptpp.display import drawing
from pptpp.errors import Error

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def misses(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw a point for each probability that `critique` returned, with its misses by kind."""
    if not isinstance(table, pd.DataFrame) or not {"query", "miss", "kind"} <= set(table):
        raise Error("plots.misses draws the table that critique returns.")
    shown = table[~table["query"].str.startswith("E[")]
    title = f"{shown['miss'].sum()} of {len(shown)} probabilities miss"
    # Room for the legend beside a square.
    ax = ax or drawing.panels(1, (drawing.SQUARE[0] + 1.6, drawing.SQUARE[1]))[0]
    ax = drawing.unit_square(ax, title, "predicted", "observed")
    groups = [("within chance", shown[~shown["miss"]]), *shown[shown["miss"]].groupby("kind")]
    entries = []
    for (name, rows), colour in zip(groups, (drawing.GREY, *drawing.COLOURS), strict=False):
        points = rows["predicted"], rows["observed"]
        size = 2.5 if colour == drawing.GREY else 5
        (line,) = ax.plot(*points, "o", markersize=size, color=colour, clip_on=False)
        entries.append((line, str(name)))
    drawing.legend(ax, entries)
    return ax
