"""Backtests of a total: forecast it at many past dates, and compare with what it came to."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from pptpp.api.arguments import check_count, check_duration, sites_of
from pptpp.api.backtest import scores
from pptpp.api.backtest.moments import Moments
from pptpp.api.backtest.past_totals import LAST_PERIODS, PastTotals
from pptpp.api.backtest.total_report import TotalBacktest
from pptpp.api.deadlines import situate_for
from pptpp.api.totals.arriving import is_listed, shared_now
from pptpp.api.totals.drawing import Options, Totals
from pptpp.api.totals.periods import ruler_for
from pptpp.display.progress import share_bar
from pptpp.engines.joint import Summand
from pptpp.errors import Error
from pptpp.estimates.totals import Draws
from pptpp.estimates.widening import Lesson, crps, learnt_widening, widened
from pptpp.events import Log, clock
from pptpp.learning import unit_factor
from pptpp.learning.fingerprints import seen_until
from pptpp.protocol import Model
from pptpp.query import Compiled, Contrast, window_of
from pptpp.units import convert, span_text

# By default a total is scored at up to so many dates.
DATES = 52
# A widening is learnt from at least so many dates.
_FEWEST_DATES = 4


def backtest_total(
    model: Model, log: Log, total: Compiled | Contrast, now: Any, most: Any, options: Options
) -> TotalBacktest:
    """Score a `total` at the moments `now`, or else at the `most` last dates."""
    if isinstance(total, Contrast) or total.total is None or total.plan:
        raise total.query.error("a backtest takes one total, without a plan.")
    each, most = total.total.each, min(check_count(most or DATES, "cuts"), DATES)
    if (end := shared_now(log, log.watch.end)) is None or not sites_of(model).timed:
        raise Error("A total is scored at past dates, so its cases must be watched on one clock.")
    if is_listed(options.arrivals):
        raise Error('In a backtest, arrivals are a duration from each date, such as "7d".')
    factor, log = unit_factor(model, log), replace(log, unit=log.unit or model.unit)
    arrivals = check_duration(options.arrivals or 0, model.unit, "arrivals") / factor
    past = PastTotals(model, log, each, arrivals, end)
    reach = max(_window(each, log, end) / factor, arrivals)
    step = _step(past, reach)
    if now is None:
        dates = _last_dates(past, reach or step, step, most)
    elif isinstance(now, pd.Series | Mapping):
        raise Error("A total is scored at dates that all cases share. Give `now` as a list.")
    else:
        dates = np.unique(
            [clock.moments(log, [at], "now") for at in Moments.of(now, None, None).nows]
        )
    cuts, forecasts = _forecasts(model, past, each, dates, options)
    scored = (cuts["status"] == "scored").to_numpy()
    if not scored.any():
        raise _nothing_scored(cuts)
    dates, outcomes = dates[scored], cuts["outcome"].to_numpy()[scored]

    lessons = list(map(Lesson.of, forecasts, outcomes))
    used = [
        _widening_at(date, past, dates, lessons) if options.widen is None else options.widen
        for date in dates
    ]
    random, whole = np.random.default_rng(options.seed), each.measure in ("truth", "number")
    wide = [
        widened(draws, widening, random.random((2, len(draws.value))), whole=whole).value
        for draws, widening in zip(forecasts, used, strict=True)
    ]
    ours = _summaries(wide, outcomes)
    narrow = _summaries([draws.value for draws in forecasts], outcomes)
    plain = _summaries([past.last_periods(date, step) for date in dates], outcomes)
    shown = ours.assign(widening=used, crps_unwidened=narrow["crps"])
    shown = shown.assign(baseline=plain["forecast"], baseline_crps=plain["crps"])
    cuts = cuts.join(shown.set_axis(cuts.index[scored]))

    # Dates whose windows overlap share their luck, so the error is taken between blocks of them.
    apart = clock.since(dates, dates[:1], log.unit)
    overlap = (np.diff(apart) < 0.99 * reach).any()
    block = apart // (2 * reach) if overlap else np.arange(len(dates))
    period = span_text(step, log.unit)
    notes = [f"The baseline is the same total from the last {LAST_PERIODS} dates, {period} apart."]
    if lacking := int(plain["crps"].isna().sum()):
        notes.append(f"Too few of those were known for a baseline at {lacking:,} of the dates.")
    if len(failed := cuts["error"].dropna()):
        notes.append(f"The first error: {failed.iloc[0]}")
    return TotalBacktest(
        total.text,
        _compare(ours, narrow, plain, outcomes, block),
        cuts[[*cuts.columns.drop("error"), "error"]],
        "none",
        model.unit if each.measure == "time" else None,
        tuple(notes),
        widening=learnt_widening(lessons) if len(dates) >= _FEWEST_DATES else None,
    )


def _window(each: Compiled, log: Log, now: Any) -> float:
    """The length of the query's window, in the model's unit; 0 if it has no single one."""
    try:
        return max(ruler_for(each, log, now).length(window_of(each.query)), 0.0)
    except Error:
        return 0.0


def _step(past: PastTotals, reach: float) -> float:
    """The time between dates: the total's `reach`, on a calendar in whole weeks."""
    log = past.log
    if log.dated:
        week = convert(1, "w", log.unit or "h")
        return max(math.ceil(reach / week - 1e-6), 1) * week
    return reach or float(past.end - log.origin.min()) / DATES or 1.0


def _last_dates(past: PastTotals, reach: float, step: float, count: int) -> np.ndarray:
    """Up to `count` dates, `step` apart, that have two such steps before them and `reach` after."""
    log = past.log
    # The last window ends before the watch does, where another event might tie. On a clock of
    # whole days that is at noon, which stays clear of midnight as summer time moves it.
    margin = past.model.conventions.tick / unit_factor(past.model, log) / 2 or 1e-6 * step
    last = past.later(past.end, -reach - margin)
    last = last.astype("M8[m]").astype("M8[us]") if log.dated else last
    dates = np.array([past.later(last, -back * step) for back in reversed(range(count))])
    return dates[dates >= past.later(log.origin.min(), 2 * step)]


def _forecasts(
    model: Model, past: PastTotals, each: Compiled, dates: np.ndarray, options: Options
) -> tuple[pd.DataFrame, list[Draws]]:
    """A row for each date, and the draws of those that are scored, from the past alone."""
    log, conventions, sites = past.log, model.conventions, sites_of(model)
    prints, until = np.frombuffer(conventions.fingerprints, "<u8"), conventions.watched_until
    seen = (seen_until(log, prints, until) > -np.inf).any()
    rows, forecasts = [], []
    with share_bar(f"Forecasting at {len(dates):,} dates", len(dates)) as bar:
        for number, date in enumerate(dates):
            outcome, status, error = past.outcome(date), "scored", None
            if seen and (until is None or clock.as_number(np.array(date)) < until):
                status = "fitted on"
            elif not math.isfinite(outcome):
                status = "undecided"
            else:
                begun = log.take(past.elapsed(date) >= 0)
                own = replace(options, seed=options.seed ^ number << 16, widen=None)
                try:
                    situation = situate_for(model, sites, [each], begun, past.written(date), None)
                    forecasts.append(_forecast(Totals(situation, [Summand((each,))], own)))
                except Error as fault:
                    status, error = "error", str(fault)
            rows.append((status, outcome, error))
            bar.update()
    cuts = pd.DataFrame(rows, columns=["status", "outcome", "error"])
    cuts.insert(0, "now", clock.shown(log, dates) if len(dates) else [])
    return cuts, forecasts


def _forecast(totals: Totals) -> Draws:
    draws = totals.draw().draws()
    if draws.undecided > 0.01 or not np.isfinite(draws.value).all():
        raise Error("The total is undecided or infinite. Give it a deadline, or raise the budget.")
    return draws


def _widening_at(date: Any, past: PastTotals, dates: np.ndarray, lessons: list[Lesson]) -> float:
    """The widening that is learnt from those `dates` whose totals were known by `date`."""
    known = [at < date and not math.isnan(past.outcome(at, date)) for at in dates]
    return learnt_widening(list(compress(lessons, known))) if sum(known) >= _FEWEST_DATES else 0.0


def _nothing_scored(cuts: pd.DataFrame) -> Error:
    if len(failed := cuts["error"].dropna()):
        return Error(f"The total could not be forecast at any date. The first: {failed.iloc[0]}")
    if (cuts["status"] == "fitted on").any():
        return Error(
            "The model was fitted on what came after these dates. Fit it on the past alone, with "
            "log.split_at(date)[0] (pptpp fit --split-at), and give the backtest the whole log."
        )
    return Error(
        "The log does not show what the total came to at any date. Give the query a window that "
        "the log has room for, as in total(N(close, 7d)), or give earlier dates with now= (--now)."
    )


def _summaries(forecasts: list[np.ndarray], outcomes: np.ndarray) -> pd.DataFrame:
    rows = [
        (*np.quantile(draws, (0.5, *scores.INTERVAL), method="inverted_cdf"), crps(draws, outcome))
        for draws, outcome in zip(forecasts, outcomes, strict=True)
    ]
    return pd.DataFrame(rows, columns=["forecast", "low", "high", "crps"])


def _compare(
    ours: pd.DataFrame, narrow: pd.DataFrame, plain: pd.DataFrame, outcomes: np.ndarray, block: Any
) -> pd.DataFrame:
    """The scores on the dates that have a baseline, if any has."""
    weight = plain["crps"].notna().to_numpy(float)
    weight += not weight.any()

    def scored(said: pd.DataFrame) -> dict[str, scores.Score]:
        found = scores.of_amounts(said, outcomes, weight, 0.5, np.isfinite(outcomes))
        return {"crps": scores.mean(said["crps"], weight)} | found

    model, unwidened, baseline = map(scored, (ours, narrow, plain))
    for name in ("crps", "coverage_90"):
        model[f"{name}_unwidened"], baseline[f"{name}_unwidened"] = unwidened[name], baseline[name]
    return scores.beside(model, baseline, block)
