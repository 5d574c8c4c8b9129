"""What moves one case's answer, on its timeline."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pptpp.display import drawing
from pptpp.errors import Error
from pptpp.plots.ranking import value_label
from pptpp.units import convert, suited

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.transforms import Bbox

# So many of the largest changes are named, within so many lines of their stems.
_NAMED, _LINES = 10, 4
_RAISES, _LOWERS = drawing.COLOURS[1], drawing.COLOURS[0]


def why(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw one case's rows of `pptpp.why`: from its answer, a stem to the answer without each.

    Attributes stand before the case's start, and the silence at its end.
    """
    if not isinstance(table, pd.DataFrame) or not {"reason", "without", "change"} <= set(table):
        raise Error("plots.why draws the table that pptpp.why returns.")
    if "case" in table and (cases := table["case"].nunique()) > 1:
        raise Error(f"This picture is of one case, and the table has {cases:,}. Pick one's rows.")
    rows = table[np.isfinite(table["change"])]
    if rows.empty:
        raise Error("The table has no change to draw.")
    x, label = _places(table)
    first, value = rows.iloc[0], rows["value"].iloc[0]
    ax = drawing.axes(ax, first["query"], label, value_label(first["query"], first["unit"]))
    entries: list[tuple[Any, str]] = [
        (ax.axhline(value, color=drawing.INK, linewidth=1), f"as it is: {value:.3g}")
    ]
    events = x[table["number"].notna()]
    for end in x[table["kind"] == "silence"]:
        start = events.max() if len(events) else 0
        entries.append((ax.axvspan(start, end, color=drawing.PALE, alpha=0.6, lw=0), "silence"))
    ax.plot(events, events * 0 + value, "|", color=drawing.INK, markersize=8)
    x, without, reach = x[rows.index], rows["without"], 1.96 * rows["stderr"].fillna(0)
    colours = np.where(rows["change"] < 0, _RAISES, _LOWERS)
    ax.vlines(x, value, without, colors=list(colours), linewidth=1.2)
    ax.vlines(x, without - reach, without + reach, colors=list(colours), lw=7, alpha=drawing.BAND)
    for which, colour, face, name in (
        (~rows["unlikely"] & (colours == _RAISES), _RAISES, _RAISES, "without what raises it"),
        (~rows["unlikely"] & (colours == _LOWERS), _LOWERS, _LOWERS, "without what lowers it"),
        (rows["unlikely"], drawing.GREY, "white", "an unlikely history"),
    ):
        if which.any():
            entries.append((ax.plot(x[which], without[which], "o", mec=colour, mfc=face)[0], name))
    drawing.legend(ax, entries)
    ax.margins(0.2)
    ax.set_xticks([tick for tick in ax.get_xticks() if 0 <= tick <= max(ax.dataLim.x1, 0)])
    _name(ax, x, rows)
    return ax


def _places(table: pd.DataFrame) -> tuple[pd.Series, str]:
    """Where each row stands along the axis, and the axis's label."""
    x, label = table["number"].astype(float), "event number"
    if table["age"].notna().any():
        own = table["age_unit"].iloc[0]
        shown = suited(table["age"].max() / 2, own) if pd.notna(own) else None
        x = table["age"] * (convert(1, own, shown) if shown else 1)
        label = drawing.in_unit("time from the case's start", shown)
    before = x.isna()
    span = x.max() if x.max() > 0 else 1
    step = span * min(0.15, 0.5 / max(before.sum(), 1))
    return x.where(~before, step * (before.cumsum() - before.sum() - 1)), label


def _name(ax: Axes, x: pd.Series, rows: pd.DataFrame) -> None:
    """Name the largest changes beyond their stems' ends, further out where names would clash."""
    ax.figure.figure.draw_without_rendering()
    taken: list[Bbox] = []
    for at in rows["change"].abs().nlargest(_NAMED).index:
        name = drawing.short(rows["reason"][at].partition(" (usual: ")[0])
        side, end = 1 if rows["change"][at] >= 0 else -1, (x[at], rows["without"][at])
        style: dict[str, Any] = {
            "ha": "center",
            "va": "center",
            "color": drawing.INK,
            "fontsize": 8,
        }
        text = ax.annotate(name, end, (0, 0), textcoords="offset points", **style | drawing.LITERAL)
        text.set_in_layout(False)
        for line in range(1, _LINES + 1):
            text.set_y(side * line * 11)
            if not (box := text.get_window_extent()).count_overlaps(taken):
                taken.append(box)
                if line > 1:
                    leader = {"arrowstyle": "-", "color": drawing.PALE, "shrinkA": 5, "shrinkB": 5}
                    place = text.get_position()
                    ax.annotate(
                        "", end, place, textcoords="offset points", arrowprops=leader, zorder=1
                    )
                break
        else:
            text.remove()
