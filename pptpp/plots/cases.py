"""Cases as timelines."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pptpp.display import drawing
from pptpp.errors import Error
from pptpp.events import Log, read_log
from pptpp.plots import symbols
from pptpp.units import convert, suited

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_ROWS = 200
_MOST_EVENTS = 500  # in a row


def timelines(log: Any, n: int = 20, *, ax: Axes | None = None) -> Axes:
    """Draw the first `n` cases of `log`, a row each. An arrow ends a case that may go on."""
    log = log if isinstance(log, Log) else read_log(log)
    if not len(log):
        raise Error("This log has no cases.")
    shown = log.take(np.arange(min(check_rows(n), len(log))))
    title = f"{len(log):,} case{'s' * (len(log) != 1)}"
    title = title if len(shown) == len(log) else f"The first {len(shown):,} of {title}"
    return draw_cases(shown, title, shown.ids.tolist(), ax)[0]


def check_rows(n: Any) -> int:
    """`n`, if a picture can have that many rows."""
    if not (isinstance(n, Integral) and 1 <= int(n) <= MOST_ROWS):
        raise Error(f"A picture has from 1 to {MOST_ROWS} rows, and n is {n!r}.")
    return int(n)


def positions(log: Log) -> np.ndarray:
    """Each event's time, or without time its number."""
    return _numbers(log).astype(float) if log.time is None else log.time


def time_axis(log: Log, longest: float) -> tuple[str, float]:
    """The label of an axis up to `longest`, and the factor from `positions` to its unit."""
    if log.time is None:
        return "event number", 1.0
    # An axis should hold a few of its units.
    unit = log.unit and suited(longest / 2, log.unit)
    factor = convert(1, log.unit, unit) if log.unit and unit else 1.0
    return drawing.in_unit("time from the case's start", unit), factor


def draw_cases(
    log: Log, title: str, names: Sequence[str], ax: Axes | None, skip: int = 0
) -> tuple[Axes, float]:
    """A row for each case. Long ones stop a fixed number of events after their first `skip`.

    Returns the axes, and the factor from `positions` to their unit.
    """
    x, row, number = positions(log), log.case, _numbers(log)
    ends = np.where(log.finished, log.last, log.watched)
    ends = log.lengths.astype(float) if log.time is None else ends
    long = log.lengths > skip + _MOST_EVENTS
    if long.any():
        ends[long] = x[number == skip + _MOST_EVENTS][long[log.lengths >= skip + _MOST_EVENTS]]
        title += f", cut after {_MOST_EVENTS} events"
    kept = (number <= skip + _MOST_EVENTS) & (number > skip - _MOST_EVENTS)
    label, factor = time_axis(log, ends.max())
    x, row, ends = factor * x[kept], row[kept], factor * ends
    starts = pd.Series(x).groupby(row).min() if skip > _MOST_EVENTS else 0.0

    legend_lines = min(len(np.unique(log.mark[kept])), len(drawing.COLOURS) + 1)
    ax = drawing.rows(ax, title, label, names, least=max(legend_lines, 2))
    ax.hlines(np.arange(len(log)), starts, ends, color=drawing.PALE, linewidth=2, zorder=1)
    (going,) = np.nonzero(~log.finished | long)
    ax.plot(ends[going], going, linestyle="", marker=9, markersize=6, color=drawing.GREY)
    # Events at one time are fanned out across the row, or all but one would be hidden.
    tied = pd.Series(x).groupby([row, x])
    size, rank = tied.transform("size").to_numpy(), tied.cumcount().to_numpy()
    y = row + (rank - (size - 1) / 2) * np.minimum(0.25, 0.6 / np.maximum(size - 1, 1))
    symbols.scatter(ax, x, y, log.mark[kept], log.marks)
    if log.time is None:
        ax.locator_params(axis="x", integer=True)
    elif (x > 0).any() and ends.max() > 20 * np.median(x[x > 0]):
        # A few long waits would squeeze most events into the left edge.
        linear = 10 ** np.floor(np.log10(np.quantile(x[x > 0], 0.25)))
        ax.set_xscale("symlog", linthresh=linear)
        ax.set_xlim(-linear / 5, ends.max() * 1.5)
        ax.xaxis.set_major_formatter("{x:,g}")
        ax.xaxis.label.set_text(f"{label}, log scale")
    return ax, factor


def _numbers(log: Log) -> np.ndarray:
    return np.arange(1, len(log.mark) + 1) - log.offsets[log.case]
