"""`simulate`: draw cases from a model."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from pptpp.api.arguments import check_budget, check_count, check_seed, sites_of
from pptpp.api.compile import compile_for, plan_for
from pptpp.api.deadlines import situate_for
from pptpp.api.present import present_of
from pptpp.api.situations import Situation
from pptpp.engines.given import draw_given
from pptpp.engines.plans import Arms, first_window
from pptpp.errors import Error
from pptpp.events import Log
from pptpp.learning import unit_factor
from pptpp.protocol import Model, Sites
from pptpp.protocol.simulation import MOST_EVENTS, draw_futures
from pptpp.query import Compiled
from pptpp.query.compiling import single
from pptpp.units import SECONDS, convert, read_duration

# The default budget of a search for cases given a formula, and what each case adds to it.
_BUDGET, _BUDGET_A_CASE = 2_000_000, 1000


def simulate(
    model: Model,
    n: int,
    *,
    history: Any = None,
    now: Any = None,
    until: Any = None,
    attributes: Mapping[str, Any] | None = None,
    given: Any = None,
    do: str | None = None,
    budget: int | None = None,
    seed: int | None = None,
    calendar: Any = None,
) -> Log:
    """Draw `n` cases: new ones, or futures of one `history`, which each of them then starts with.

    `history`, `now`, `attributes` and `calendar` are as for `ask`. Cases run until they end, or up
    to `until`: a time from the case's start in the model's unit, a date, or without time a number
    of events. `do` is a plan that they follow, such as "remind at 2h" or "rate(escalate) * 0.5".

    With `given`, a formula, only cases in which it holds are drawn, however rare they are. The
    search may take `budget` model calls, and warns if its cases are far from independent.

    >>> import pptpp
    >>> log = pptpp.read_log([[(1, "a"), (2, "a")], [(4, "a")]], start=0, until=6)
    >>> bool(simulate(pptpp.fit(log, "poisson"), 100, until=8, seed=0).time.max() <= 8)
    True
    """
    sites = sites_of(model, may_fix=True)
    n = check_count(n, "The number of cases")
    if given is None and budget is not None:
        raise Error("budget (--budget) bounds the search for cases given= (--given) a formula.")
    budget = check_budget(
        _BUDGET + _BUDGET_A_CASE * min(n, MOST_EVENTS) if budget is None else budget
    )
    formulas = [] if given is None else [_formula(model, sites, given, calendar)]
    plan = None if do is None else plan_for(model, sites, do, calendar)
    conditions = [each.condition for each in plan.events if each.condition] if plan else []
    situation = situate_for(model, sites, formulas + conditions, history, now, attributes)
    past = situation.log
    if len(past) != 1:
        raise Error(f"simulate continues one case, and this log has {len(past):,}. Select one.")
    if situation.errors:
        raise Error(situation.errors[0])
    present = present_of(situation, np.zeros(1, int), check_seed(seed))
    until = _in_the_models_unit(model, until) if sites.timed else until
    stop = _stop(situation, until)
    origin, starts = _origin(situation), None
    # Cases that are to stop at one date start together.
    if present.starts is not None and (until is None or isinstance(until, Real)):
        order = np.random.default_rng(present.streams.seed()).permutation(len(present.starts))
        starts = present.starts[order]
        origin = _dates(starts.cpu().numpy())
    window_of = partial(first_window, arms=Arms.of(model, sites, [plan]))
    present = replace(present, starts=starts)
    if given is None:
        futures, first = draw_futures(model, sites, present, n, stop, window_of), np.arange(n)
    else:
        sample = draw_given(model, sites, present, formulas[0], n, stop, window_of, budget)
        futures, first = sample.futures, sample.first
        if sample.effective < n / 2:
            warnings.warn(
                f"These {n:,} cases have few distinct ancestors, and are worth about "
                f"{sample.effective:,.0f} independent ones. Raise the budget from {budget:,}.",
                stacklevel=2,
            )
    return Log.from_arrays(
        futures.lengths,
        futures.mark,
        model.marks,
        futures.time if sites.timed else None,
        fields=futures.fields,
        field_kinds=model.fields,
        unit=model.unit if sites.timed else None,
        origin=origin[first % len(origin)],
        utc_offset=None if past.utc_offset is None else past.utc_offset.repeat(n),
        opens_with_event=model.conventions.opens_with_event or not sites.timed,
        closing=past.closing,
        finishing=past.finishing,
        can_end=sites.ends,
        attributes={name: values.repeat(n) for name, values in past.attributes.items()},
        finished=futures.ended,
        watched=np.where(futures.ended, futures.last, stop) if sites.timed else np.zeros(n),
    )


def _formula(model: Model, sites: Sites, given: Any, calendar: Any) -> Compiled:
    formula = single(compile_for(model, sites, given, calendar=calendar), "given")
    if formula.kind != "probability" or formula.conditional:
        raise formula.query.error('given is one formula that is to hold, such as "N(a) >= 3".')
    return formula


def _origin(situation: Situation) -> np.ndarray:
    """The clock time at which the simulated cases start, as an array of one."""
    past, start = situation.log, situation.model.conventions.origin
    if past.dated or start is None or not situation.sites.timed:
        return past.origin
    return _dates(np.array([start]))


def _dates(seconds: np.ndarray) -> np.ndarray:
    return np.rint(seconds * 1e6).astype(np.int64).astype("M8[us]")


def _in_the_models_unit(model: Model, until: Any) -> Any:
    """A duration such as "10w" as a number; anything else as it is."""
    amount, unit = read_duration(until) or (0, None)
    if unit in SECONDS and model.unit:
        return convert(amount, unit, model.unit)
    return amount if unit == "t" else until


def _stop(situation: Situation, until: Any) -> float:
    """`until` as the model counts time."""
    model, past, timed = situation.model, situation.log, situation.sites.timed
    if until is None:
        if not situation.sites.ends:
            what = "a time" if timed else "a number of events"
            raise Error(f"This model's cases never end, so give until= (--until): {what}.")
        return math.inf
    if isinstance(until, Real):
        stop = float(until)
    elif timed and (origin := _origin(situation)).dtype.kind == "M":
        dated = Log.from_arrays(
            [0], [], [], [], unit=model.unit, origin=origin, utc_offset=past.utc_offset
        )
        stop = float(dated.elapsed(until, "until")[0])
    else:
        raise Error(f"until is a number here, as the model has no dates, and {until!r} is not one.")
    reached = past.watched[0] * unit_factor(model, past) if timed else len(past.mark)
    if not stop >= reached:
        raise Error(f"until counts from the case's start, and {until} is before the history's end.")
    return stop
