"""The cases that have not opened yet, from a list of times or from the log's own openings."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pptpp.api.arguments import check_duration
from pptpp.api.present import present_of
from pptpp.api.situations import Situation, looks_over
from pptpp.engines.joint import Census, Cohort
from pptpp.errors import Error
from pptpp.events import Log, clock
from pptpp.events.zones import local_origin
from pptpp.learning import unit_factor
from pptpp.learning.arrivals import Arrivals, Openings
from pptpp.learning.attributes import seconds
from pptpp.learning.encoding import on_the_clock
from pptpp.montecarlo import Streams
from pptpp.protocol import FEW_CASES, Model
from pptpp.units import SECONDS, convert, span_text

MOST_ARRIVALS, MOST_DAYS = 1_000_000, 3700
_FEWEST_OPENINGS = 10
# An arrival is like one of the cases of so many last days, and of at least so many cases.
_RECENT_DAYS, _RECENT_CASES = 28, 200
# A log without a unit, or shorter than two days, is cut into so many steps that stand for days.
_STEPS = 50
_ROWS = 2**14


@dataclass(frozen=True)
class _Source:
    """`draw` gives the openings of so many draws, with waits in the model's unit."""

    draw: Callable[[int, np.random.Generator], Openings]
    expected: float
    most: float


def is_listed(arrivals: Any) -> bool:
    """Whether `arrivals` are opening times, and not a duration."""
    return np.iterable(arrivals) and not isinstance(arrivals, str)


def shared_now(log: Log, elapsed: np.ndarray) -> Any:
    """The one clock time that lies `elapsed` after each case's start; None if there is none."""
    if log.time is None or not len(log) or np.isnan(elapsed).any():
        return None
    moments = clock.at(log, np.arange(len(log)), elapsed)
    rounding = np.timedelta64(1, "ms") if log.dated else 1e-9 * np.abs(moments).max()
    return moments.max() if np.ptp(moments) <= rounding else None


def with_arrivals(
    census: Census, situation: Situation, cases: np.ndarray, group: Tensor, arrivals: Any, seed: int
) -> Census:
    """`census` and its `arrivals`. Each has the attributes of a recent one of the log's `cases`."""
    model, log, elapsed = situation.model, situation.log.take(cases), situation.elapsed[cases]
    if not situation.sites.timed:
        raise Error("This model has no time, so it cannot place arrivals. Leave them out.")
    if not len(log):
        raise Error("No case of the log had opened by `now`, so it says nothing of arrivals.")
    if (now := shared_now(log, elapsed)) is None:
        raise Error("Arrivals count from one moment, and each case has its own. Give one `now`.")
    source = (_listed if is_listed(arrivals) else _learnt)(model, log, now, arrivals)
    young = elapsed <= convert(_RECENT_DAYS, "d", log.unit) if log.unit else elapsed < 0
    youngest = np.lexsort([np.random.default_rng(seed).random(len(log)), elapsed])
    recent = cases[youngest[: max(young.sum(), _RECENT_CASES)]]
    blank = replace(situation, log=situation.log.keep(np.zeros(len(situation.log.mark), bool)))
    like = Cohort(present_of(blank, recent, seed), group[recent])
    streams = Streams.of(seed, ["arrivals"], model.device)

    def cohort(draw: np.ndarray, wait: np.ndarray, first: int, row: np.ndarray) -> Cohort:
        new = like.take(group.new_tensor(row))
        waits, own = new.present.now.new_tensor(wait), new.present.histories.cases
        facts = dict(new.present.facts)
        if (start := ("zero", "case")) in facts:
            facts[start] = facts[start] + (new.present.now + waits) * clock.ticks_in(model.unit)
        if log.dated:
            own = replace(own, origin=_local(model, log, now) + waits * SECONDS[model.unit or "h"])
        number = torch.arange(first, first + len(row), device=model.device)
        present = replace(
            new.present,
            histories=replace(new.present.histories, cases=own),
            now=-waits,
            facts=facts,
            finished=torch.zeros_like(new.present.finished),
            streams=streams.take(number * 0).forked(number),
        )
        return Cohort(present, new.group, None, group.new_tensor(draw))

    def arrive(draws: int, random: np.random.Generator) -> Iterator[Cohort]:
        at_once, count = max(int(_ROWS / max(source.expected, 1)), 1), 0
        for first in range(0, draws, at_once):
            draw, wait = source.draw(min(at_once, draws - first), random)
            row = random.integers(len(recent), size=len(draw))
            if len(draw):
                yield cohort(draw + first, wait, count, row)
            count += len(draw)

    return replace(census, arrive=arrive, expected=source.expected, most=source.most)


def _local(model: Model, log: Log, moment: np.datetime64) -> float:
    """`moment` on the model's calendar, in seconds since 1970."""
    youngest = replace(log.take(log.origin.argmax()), origin=np.array([moment]))
    return float(seconds(local_origin(youngest, model.conventions.zone))[0])


def _listed(model: Model, log: Log, now: Any, times: Any) -> _Source:
    times = list(times)
    moments = clock.moments(log, times, "arrivals") if times else log.origin[:0]
    waits = clock.since(moments, np.array([now]), log.unit) * unit_factor(model, log)
    if (waits < 0).any():
        raise Error(
            f"arrivals: {times[waits.argmin()]} is before `now`, {clock.written(log, now)}. Give "
            'opening times on the log\'s own clock, or a duration such as "7d".'
        )

    def draw(draws: int, _: np.random.Generator) -> Openings:
        return np.repeat(np.arange(draws), len(waits)), np.tile(on_the_clock(model, waits), draws)

    return _Source(draw, len(waits), len(waits))


def _learnt(model: Model, log: Log, now: Any, duration: Any) -> _Source:
    span, conventions = check_duration(duration, model.unit, "arrivals"), model.conventions
    _check_openings(model, log)
    if log.dated:
        opened = seconds(local_origin(log, conventions.zone))
        now, per_unit = _local(model, log, now), SECONDS[model.unit or "h"]
    else:
        opened, per_unit = log.origin, 1 / unit_factor(model, log)
    opened = opened[log.watch.begin == 0]
    # `hour` is on the clock of `opened`, as `per_unit` is the model's unit.
    hour = per_unit * convert(1, "h", model.unit) if model.unit else math.inf
    if not (calendar := now - opened.min() >= 48 * hour):
        hour = max((now - opened.min()) / _STEPS, conventions.tick * per_unit) / 24
    to_hours = per_unit / hour
    if span * to_hours > 24 * MOST_DAYS:
        furthest = span_text(24 * MOST_DAYS / to_hours, model.unit)
        raise Error(f"Arrivals can be forecast from this log for at most {furthest}.")
    fitted = Arrivals.fit(opened / hour, now / hour, calendar=calendar)
    if (expected := fitted.expected(span * to_hours)) > MOST_ARRIVALS:
        raise Error(f"About {expected:,.0f} cases would open, and {MOST_ARRIVALS:,} are the most.")

    def draw(draws: int, random: np.random.Generator) -> Openings:
        number, wait = fitted.draw(span * to_hours, draws, random)
        wait, tick = wait / to_hours, conventions.tick
        return number, np.ceil(wait / tick) * tick if tick and not calendar else wait

    return _Source(draw, expected, math.inf if expected else 0)


def _check_openings(model: Model, log: Log) -> None:
    """Refuse a log that cannot show how often cases open."""
    opened, remedy = log.origin[log.watch.begin == 0], "give a list of opening times."
    if len(opened) < _FEWEST_OPENINGS or opened.min() == opened.max():
        raise Error(
            f"Arrivals are learnt from at least {_FEWEST_OPENINGS} cases that open at different "
            f"times of one clock, and this log lacks those. Use a longer log, or {remedy}"
        )
    trained = model.conventions
    if (
        trained.endings
        and FEW_CASES <= len(log) < trained.cases
        and not looks_over(model, log).any()
    ):
        raise Error(
            "Arrivals are learnt from the log's own openings, and this log seems to hold only the "
            f"cases that are still open. Give the whole log, or {remedy}"
        )
