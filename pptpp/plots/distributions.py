"""The distribution of a term, with its 95% intervals."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pptpp.display import drawing
from pptpp.errors import Error
from pptpp.estimates import Distribution
from pptpp.estimates.dates import DateDistribution, date_text
from pptpp.plots import symbols
from pptpp.units import SECONDS, suited

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 80
_MOST_MARKS = 20
_MOST_BARS = 100
_ALL = 1e200  # beyond every finite outcome, in any unit
_SHOWN = 0.99  # of the finite outcomes, at the least


def distribution(
    answer: Distribution,
    *,
    cumulative: bool = False,
    label: str | None = None,
    unit: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the answer to a bare term: bars for marks and counts, a cumulative curve for a time.

    `cumulative` draws a count as a curve too. Curves can share one `ax`, each with its `label`.
    Times are in `unit`, or else in that of the first curve, or one that suits it.
    """
    if not isinstance(answer, Distribution):
        raise Error(
            'plots.distribution draws the answer to a bare term, as in ask(model, "T(close)"), '
            f"and this is of the type {type(answer).__name__}."
        )
    title = answer.query
    if isinstance(answer, DateDistribution):
        title, answer = f"{title}, from {date_text(answer.zero)}", answer.time
    if answer.undecided >= 0.005:
        title += f"\nProbability {answer.undecided:.2g} was still undecided"
    if answer.unit:
        answer = answer.in_unit(unit or _unit_for(answer, ax))
    if cumulative or not answer.discrete:
        return _curve(answer, title, label, ax)
    table = answer.pmf()
    if any(isinstance(outcome, str) for outcome in table.index):
        return _mark_bars(answer, table, title, ax)
    if len(table) and np.ptp(_likely(table).index) > _MOST_BARS:
        return _curve(answer, title, label, ax)
    return _number_bars(answer, _likely(table), title, ax)


def _unit_for(answer: Distribution, ax: Axes | None) -> str:
    assert answer.unit is not None
    drawn = [each for each in SECONDS if ax and ax.get_xlabel() == drawing.in_unit("time", each)]
    finite = answer.cdf(_ALL).value
    middle = answer.quantile(finite / 2).value if finite > 0 else 0
    return drawn[0] if drawn else suited(middle, answer.unit)


def _curve(answer: Distribution, title: str, label: str | None, ax: Axes | None) -> Axes:
    finite = answer.cdf(_ALL).value
    low, high = 0.0, 1.0
    if finite > 0:
        low, high = (answer.quantile(finite * level).value for level in (1 - _SHOWN, _SHOWN))
        low, high = min(low, 0.0), high if low < high < math.inf else max(low, 0.0) + 1
    x = np.linspace(low, high, _POINTS)
    if finite > 0:
        # Points at quantiles follow a curve that is steep in a small part of its range.
        levels = finite * np.linspace(0.04, 0.96, 24)
        x = np.union1d(x, np.clip([answer.quantile(level).value for level in levels], low, high))
    x = np.unique(x.round()) if answer.discrete else x
    points = [answer.cdf(at) for at in x]

    xlabel = "outcome" if answer.discrete else drawing.in_unit("time", answer.unit)
    ax = drawing.axes(ax, title, xlabel, "cumulative probability")
    style = "steps-post" if answer.discrete else "default"
    never = answer.never.value
    note = f"never: {never:.2g}" if never >= 0.0005 else ""
    name = f"{label} ({note})" if label and note else label or note
    (line,) = ax.plot(x, [point.value for point in points], drawstyle=style, gid=name or None)
    below, above = np.array([point.interval for point in points]).T
    step: Any = "post" if answer.discrete else None
    ax.fill_between(
        x, below, above, step=step, color=line.get_color(), alpha=drawing.BAND, linewidth=0
    )
    drawing.legend(ax, [(each, str(each.get_gid())) for each in ax.lines if each.get_gid()])
    ax.set_ylim(0, 1.02)
    return ax


def _likely(table: pd.DataFrame) -> pd.DataFrame:
    """The outcomes in order, without the far tails."""
    upto, total = table["value"].cumsum(), table["value"].sum()
    tail = (1 - _SHOWN) / 10 * total
    return table[(upto > tail) & (upto - table["value"] < total - tail)]


def _number_bars(answer: Distribution, table: pd.DataFrame, title: str, ax: Axes | None) -> Axes:
    from matplotlib.ticker import MaxNLocator

    ax = drawing.axes(ax, title, "outcome", "probability")
    x = table.index.to_numpy(float)
    ax.bar(x, table["value"], color=drawing.COLOURS[0])
    ax.vlines(x, table["interval_low"], table["interval_high"], color=drawing.INK, linewidth=1)
    first, last = (x[0], x[-1]) if len(x) else (0, 0)
    ticks = MaxNLocator(integer=True, min_n_ticks=1).tick_values(first - 0.4, last + 0.4)
    names = {tick: f"{int(tick):,}" for tick in ticks if len(x) and first <= tick <= last}
    if (never := answer.never).value > 0:
        at = last + max(1.5, (last - first) / 8)
        ax.bar(at, never.value, color=drawing.GREY)
        ax.vlines(at, *never.interval, color=drawing.INK, linewidth=1)
        names[at] = "never"
    ax.set_xticks(list(names), list(names.values()))
    return ax


def _mark_bars(answer: Distribution, table: pd.DataFrame, title: str, ax: Axes | None) -> Axes:
    top, never = table.head(_MOST_MARKS), answer.never
    bars = list(top[["value", "interval_low", "interval_high"]].itertuples(name=None))
    if len(table) > len(top):
        rest = 1 - answer.undecided - never.value - top["value"].sum()
        complete = math.isclose(rest, table["value"][len(top) :].sum(), rel_tol=1e-6)
        name = symbols.others(len(table) - len(top)) if complete else "other marks"
        bars.append((name, rest, math.nan, math.nan))
    if never.value > 0:
        bars.append(("no such event", never.value, *never.interval))
    names, value, low, high = zip(*bars, strict=True)
    ax = drawing.rows(ax, title, "probability", names)
    colours = [drawing.COLOURS[0] if row < len(top) else drawing.GREY for row in range(len(bars))]
    ax.barh(range(len(bars)), value, color=colours)
    ax.hlines(range(len(bars)), low, high, color=drawing.INK, linewidth=1)
    return ax
