"""Moments in the lives of cases, from which a query's value is learnt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from pptpp.api.calendars import attributes_read
from pptpp.api.deadlines import situate_for
from pptpp.api.present import batches_of, present_of
from pptpp.api.simulate import simulate
from pptpp.errors import Error
from pptpp.events import Log
from pptpp.learning.reading import as_log
from pptpp.montecarlo import Streams
from pptpp.protocol import Model, Sites, running
from pptpp.protocol.present import Present
from pptpp.protocol.simulation import walk_new_cases
from pptpp.query import Compiled

# So many of a log's cases are held out, if it has at least so many.
_HELD_OUT, _FEWEST_CASES = 0.2, 20
# Of the waits, this share is drawn by length, as an export finds them, and the rest alike. Of
# the latter, this share of moments is just after the event, as a live service asks.
_BY_LENGTH, _AT_THE_EVENT = 0.3, 0.3
# The histories of one draw hold about this many events at the most.
_MOST_EVENTS = 2_000_000
# Simulated cases stop after about so many events, and have about this share of the budget in all.
_LONGEST, _SIMULATED = 64, 0.1


@dataclass(frozen=True)
class Moments:
    """Draws moments from `log`, cut at `now` if that is given, and else anywhere in each case."""

    model: Model
    sites: Sites
    query: Compiled
    log: Log
    now: Any
    random: np.random.Generator
    held_out: np.ndarray

    @staticmethod
    def of(
        model: Model, sites: Sites, query: Compiled, source: Any, now: Any, budget: int, seed: int
    ) -> "Moments":
        """`source` is a log, anything that `read_log` reads, or None for simulated cases."""
        if source is None:
            source = _simulated(model, sites, budget, seed)
        log = as_log(model, source, (), attributes_read(query.query))
        whole = situate_for(model, sites, [query], log, now, None)
        usable = ~np.isin(np.arange(len(log)), list(whole.errors))
        usable &= True if now is None else ~whole.log.finished
        if not usable.any():
            reason = next(iter(whole.errors.values()), "None is open.")
            raise Error(f"The log has no case to learn from. {reason}")
        random = np.random.default_rng(seed)
        held_out = random.permutation(int(usable.sum())) < _HELD_OUT * usable.sum()
        return Moments(model, sites, query, whole.log.take(usable), now, random, held_out)

    def __call__(self, count: int, held_out: bool) -> Sequence[Present]:
        """Up to `count` moments of open cases, in batches."""
        log, random = self.log, self.random
        cases = np.arange(len(log))
        if len(log) >= _FEWEST_CASES:
            cases = cases[self.held_out == held_out]
        length = np.average(log.lengths[cases], weights=log.lengths[cases] + 1) + 1
        count = min(count, max(int(_MOST_EVENTS / length), 64))
        if self.now is None:
            log, fresh = _cut_anywhere(log.take(cases), count, random)
        else:
            log, fresh = log.take(random.choice(cases, count)), np.zeros(count, bool)
        log = replace(log, ids=np.arange(count).astype(str).astype(object), provenance=None)
        situation = situate_for(self.model, self.sites, [self.query], log, None, None)
        situation = replace(situation, elapsed=np.where(fresh, np.nan, situation.elapsed))
        usable = ~situation.log.finished & ~np.isin(np.arange(count), list(situation.errors))
        seed = int(random.integers(2**62))
        return [present_of(situation, each, seed) for each in batches_of(situation.log, usable)]


def _cut_anywhere(log: Log, count: int, random: np.random.Generator) -> tuple[Log, np.ndarray]:
    """`count` cases as they stood during some wait, and which were just after its event."""
    case = np.repeat(np.arange(len(log)), log.lengths + 1)
    events = np.arange(len(case)) - case - log.offsets[case]
    time = np.zeros(len(log.mark)) if log.time is None else log.time
    begin = np.insert(time, log.offsets[:-1], 0.0)
    end = np.insert(time, log.offsets[1:], 0.0 if log.time is None else log.watch.end)
    running = (events < log.lengths[case]) | ~log.finished[case]
    span = np.maximum(end - begin, 0) * running
    by_length = (random.random(count) < _BY_LENGTH) & (span.sum() > 0)
    wait = random.choice(len(case), count, p=running / running.sum())
    if by_length.any():
        wait[by_length] = random.choice(len(case), by_length.sum(), p=span / span.sum())
    fresh = ~by_length & (random.random(count) < _AT_THE_EVENT) | (span[wait] == 0)
    # Short silences are common, even in waits that turn out long.
    share = random.random(count) ** np.where(by_length, 1, 2) * ~fresh
    chosen = log.take(case[wait])
    past = chosen.keep(chosen.numbers <= np.repeat(events[wait], chosen.lengths))
    return past.cut(begin[wait] + share * span[wait]), fresh


def _simulated(model: Model, sites: Sites, budget: int, seed: int) -> Log:
    with running(model, seed):
        streams = Streams.of(seed, ["pilot"], model.device)
        walk = walk_new_cases(model, sites, model.blank_cases(32), streams)
        strides = list(islice(walk, _LONGEST))
    times = strides[-1].event.time
    until = float(times.median()) if len(times) > 16 or (len(times) and not sites.ends) else None
    events = sum(len(stride.path) for stride in strides) / 32
    count = max(int(_SIMULATED * budget / events), 2 * _FEWEST_CASES)
    return simulate(model, count, until=until, seed=seed)
