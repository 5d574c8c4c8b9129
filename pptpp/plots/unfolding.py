"""One case as it unfolds: the futures that it may have, and an answer at each moment so far."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pptpp.api.arguments import sites_of
from pptpp.api.ask import ask
from pptpp.api.backtest.forecasts import pasts
from pptpp.api.backtest.moments import copies
from pptpp.api.simulate import simulate
from pptpp.api.situations import Situation, situate
from pptpp.display import drawing
from pptpp.errors import Error
from pptpp.events import Log
from pptpp.learning import unit_factor
from pptpp.plots import symbols
from pptpp.plots.cases import check_rows, draw_cases, positions, time_axis
from pptpp.plots.ranking import value_label
from pptpp.protocol import Model
from pptpp.query import named_queries
from pptpp.query.compiling import as_query

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AHEAD = 30
_MOMENTS = 40  # evenly spaced, and at most as many again around events


def futures(
    model: Model,
    history: Any = None,
    n: int = 20,
    *,
    now: Any = None,
    until: Any = None,
    attributes: Mapping[str, Any] | None = None,
    seed: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw `n` futures of one history, shortest first. Arguments are as for `simulate`.

    Without `until`, cases that never end are followed for about 30 events.
    """
    situation = one_case(model, history, now, attributes)
    if until is None and not situation.sites.ends:
        until = len(situation.log.mark) + _AHEAD
        if situation.sites.timed:
            until = _reached(situation.log, situation) * unit_factor(model, situation.log)
            until += _AHEAD * float(np.mean(model.conventions.gaps[1:-1]))
    options = {"history": history, "now": now, "until": until, "attributes": attributes}
    drawn = simulate(model, check_rows(n), seed=seed, **options)
    drawn = drawn.take(np.lexsort((drawn.lengths, drawn.watched)))
    past = situation.log
    title = f"{n} simulated future{'s' * (n != 1)}"
    ax, factor = draw_cases(drawn, title, [""] * n, ax, skip=len(past.mark))
    ax.set_yticks([])
    present = _reached(past, situation)
    present = present * unit_factor(model, past) if situation.sites.timed else len(past.mark) + 0.5
    present *= factor
    if len(past.mark) or now is not None:
        left, right = ax.get_xlim()
        ax.axvspan(left, present, color=drawing.PALE, alpha=0.5, linewidth=0, zorder=0)
        ax.axvline(present, color=drawing.INK, linewidth=0.8, zorder=2)
        corner = (present, 0), (3, 2)
        place: dict[str, Any] = {"xycoords": ax.get_xaxis_transform(), "fontsize": 9}
        ax.annotate("now", *corner, textcoords="offset points", color=drawing.INK, **place)
        ax.set(xlim=(left, max(right, present)), ylim=(n + 0.7, -0.7))
    return ax


def risk(
    model: Model,
    query: Any,
    history: Any,
    *,
    now: Any = None,
    attributes: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw the answer to `query` as it stood at each moment of one case, up to `now`.

    The curve jumps at events and drifts in silence, and each point uses only what was known by
    then. `options` are those of `ask`; the budget is for each moment.
    """
    if named_queries(query) is not None or as_query(query).kind == "distribution":
        raise Error("risk draws one number: give one probability, mean or quantile as the query.")
    situation = one_case(model, history, now, attributes)
    case = situation.log
    if not len(case.mark):
        raise Error("risk follows a case through its events, and this history has none.")
    x = positions(case)
    ages = _moments(x, _reached(case, situation), timed=case.time is not None)
    cuts = pd.DataFrame({"index": 0, "number": np.arange(len(ages)), "age": ages})
    tables = []
    for part, cases in copies(case, cuts):
        past, moments = pasts(cases, part["age"].to_numpy())
        tables.append(ask(model, query, past, now=moments, attributes=attributes, **options))
    table = pd.concat(tables)
    answered = table[table["error"].isna()]
    if answered.empty:
        raise Error(f"No moment could be answered. The first: {table['error'].iloc[0]}")

    text, unit = answered["query"].iloc[0], answered["unit"].iloc[0]
    label, factor = time_axis(case, ages.max())
    x, ages = factor * x, factor * ages
    ax = drawing.axes(ax, text, label, value_label(text, unit))
    value = table["value"].to_numpy()
    (line,) = ax.plot(ages, value, color=drawing.INK, linewidth=1.2)
    band = table["interval_low"], table["interval_high"]
    ax.fill_between(ages, *band, color=line.get_color(), alpha=drawing.BAND, linewidth=0)
    asked = np.isin(x, ages)
    # Among all the model's marks, each has the colour that it has in `futures`.
    marks = list(dict.fromkeys([*case.marks, *model.marks]))
    symbols.scatter(ax, x[asked], value[ages.searchsorted(x[asked])], case.mark[asked], marks)
    if as_query(query).kind == "probability":
        ax.set_ylim(-0.03, 1.03)
    return ax


def one_case(model: Model, history: Any, now: Any, attributes: Any) -> Situation:
    """Where the one case of `history` stands."""
    situation = situate(model, sites_of(model), history, now, attributes)
    if len(situation.log) != 1:
        raise Error(
            f"This picture is of one case, and the log has {len(situation.log):,}. "
            "Pick one with log.select(id)."
        )
    if situation.errors:
        raise Error(situation.errors[0])
    return situation


def _reached(case: Log, situation: Situation) -> float:
    """How far the case is known: a time in its own unit, or a number of events."""
    if case.time is None:
        return len(case.mark)
    return float(case.last[0] if case.finished[0] else np.fmax(situation.elapsed[0], case.last[0]))


def _moments(events: np.ndarray, end: float, *, timed: bool) -> np.ndarray:
    """Where to ask: at events, just before them so that jumps are upright, and in between."""
    events = np.unique(events)
    events = events[np.linspace(0, len(events) - 1, _MOMENTS * (1 if timed else 3)).astype(int)]
    if not timed:
        return np.unique(events)
    before = events[events > events[0]] - 1e-5 * (end - events[0])
    evenly = np.linspace(events[0], end, _MOMENTS)
    return np.unique(np.concatenate([events, before.clip(events[0]), evenly]))
