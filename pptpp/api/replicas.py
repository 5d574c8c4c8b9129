"""Replicas of a log: cases drawn from a model, and watched just as the real ones were.

Whatever is worked out from the log can be worked out from a replica, and if the model is true the
two have one distribution. So open cases need no correction, whatever the question.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import torch

from pptpp.events import Log, clock
from pptpp.events.provenance import Watch
from pptpp.events.watching.lapses import lapsed
from pptpp.learning.encoding import Encoded, on_the_clock, unit_factor
from pptpp.learning.pieces import Pieces
from pptpp.montecarlo import Groups, Streams
from pptpp.protocol import Event, Model, Sites
from pptpp.protocol.present import Present
from pptpp.protocol.records import map_events
from pptpp.protocol.simulation import first_states, walk

# Latent sites are inferred from a history with this many particles.
PARTICLES = 128
# A batch has at most this many paths, events in their histories, and probabilities of marks.
_PATHS, _HISTORIES, _CHANCES = 2**14, 2**22, 2**24

# What shows that a case is over: its silence, its closing, a record of its ending, or nothing.
Ending = Literal["lapse", "closing", "known", "never"]


@dataclass(frozen=True)
class Trials:
    """Stretches of a log that a model can draw again: whole cases, or windows of long ones.

    Attributes:
        past: each trial's history, as a piece of `data`.
        log: what happened in each trial, timed from its start, in the model's marks and unit.
        until, most: the time, and the number of events, at which a trial is cut off; inf for none.
        only_finished: whether the log has lost the cases that were open.
    """

    model: Model
    sites: Sites
    data: Encoded
    past: Pieces
    log: Log
    until: np.ndarray
    most: np.ndarray
    ending: Ending
    only_finished: bool

    @staticmethod
    def of(model: Model, sites: Sites, log: Log, data: Encoded, seed: int) -> "Trials":
        """A trial for each case of `log`, which `data` encodes."""
        factor = unit_factor(model, log) if sites.timed else 1.0
        until, most = _watching(sites, log, np.random.default_rng(seed))
        events = map_events(lambda values: values[:-1].cpu(), data.events)
        lapses = log.watch.lapses and {mark: factor * t for mark, t in log.watch.lapses.items()}
        seen = replace(
            _with_events(log, log.lengths, events, sites.timed),
            marks=model.marks,
            unit=model.unit if log.unit and sites.timed else None,
            field_kinds=dict(model.fields),
            watch=replace(log.watch, lapses=lapses),
        )
        finite = np.isfinite(until)
        until[finite] = on_the_clock(model, until[finite] * factor)
        ending = _ending(model, sites, log)
        lost = ending != "never" and bool((log.watch.weight > 1).any())
        past = Pieces.whole(log.lengths * 0)
        return Trials(model, sites, data, past, seen, until, most, ending, lost).cut(until, most)

    def __len__(self) -> int:
        return len(self.until)

    def take(self, rows: np.ndarray) -> Self:
        past, log = self.past.take(rows), self.log.take(rows)
        return replace(self, past=past, log=log, until=self.until[rows], most=self.most[rows])

    def cut(self, until: np.ndarray | float, most: np.ndarray | float) -> Self:
        """These trials, had they been watched for no longer than this."""
        until, most, log = np.minimum(self.until, until), np.minimum(self.most, most), self.log
        kept = log.numbers <= most[log.case]
        if log.time is not None:
            kept &= log.time <= _leniently(until)[log.case]
        seen = log.keep(kept)
        end = np.where(seen.lengths < most, np.maximum(until, seen.last), seen.last)
        seen = replace(seen, watch=replace(Watch.until(end), lapses=log.watch.lapses))
        ended = log.finished & (seen.lengths == log.lengths)
        if self.ending == "lapse":
            seen = lapsed(seen, log.watch.lapses or {})
        elif self.ending == "closing":
            seen = seen.with_finished(seen.closed | (ended & np.isinf(until)))
        else:
            seen = seen.with_finished(ended & (self.ending == "known"))
        return replace(self, log=seen, until=until, most=most)

    def windows(self, case: np.ndarray, first: np.ndarray, events: int, reach: int) -> Self:
        """Of whole cases: the `events` events of each `case` that follow its `first` ones.

        The model is given the last `reach` events before each window.
        """
        whole = self.log
        lengths = np.minimum(whole.lengths[case] - first, events)
        at = whole.offsets[case] + first
        picked = np.arange(lengths.sum()) + np.repeat(at - lengths.cumsum() + lengths, lengths)
        shown = map_events(lambda values: values.cpu()[picked], self.data.events)
        start = np.zeros(len(case))
        if whole.time is not None:
            start[first > 0] = whole.time[at[first > 0] - 1]
            shown = replace(shown, time=shown.time - torch.as_tensor(start.repeat(lengths)))
        log = _with_events(_eventless(whole).take(case), lengths, shown, self.sites.timed)
        return replace(
            self,
            past=Pieces(case, np.maximum(first - reach, 0), first, first),
            log=replace(log, origin=clock.at(whole, case, start)),
            until=self.until[case] - start,
            most=self.most[case] - first,
            ending="never",
            only_finished=False,
        ).cut(math.inf, events)

    @property
    def counted(self) -> np.ndarray:
        """Which trials an export like the log's would hold."""
        return self.log.finished | (not self.only_finished)

    def replicas(self, copies: int, streams: Streams, allowance: float = math.inf) -> Self:
        """Each trial `copies` times in a row, as the model draws it. The caller holds any priors.

        Lest a model runs away, paths are cut off once they have `allowance` events on average.
        """
        each = np.arange(len(self)).repeat(copies)
        most, ended = self.most[each], np.zeros(len(each), bool)
        owners, columns = [], [self.data.events.take(slice(0))]
        rows = np.maximum(copies, PARTICLES * self.sites.latent * self.past.read.clip(max=1))
        share = max(1 / _PATHS, len(self.model.marks) / _CHANCES)
        size = rows * np.maximum(share, self.past.read / _HISTORIES)
        order = self.past.read.argsort(kind="stable")
        for batch in np.split(order, np.flatnonzero(np.diff(size[order].cumsum() // 1)) + 1):
            paths = (batch[:, None] * copies + np.arange(copies)).ravel()
            drawn, ended[paths], cut = self._walk(batch, copies, streams, allowance)
            most[paths] = np.minimum(most[paths], cut)
            owners += [paths[path] for path, _ in drawn]
            columns += [event for _, event in drawn]
        owner = np.concatenate([each[:0], *owners])
        order = owner.argsort(kind="stable")
        events = map_events(lambda *parts: torch.cat(parts).cpu()[order], *columns)
        blank = replace(self, log=_eventless(self.log)).take(each)
        lengths = np.bincount(owner, minlength=len(each))
        log = _with_events(replace(blank.log, finished=ended), lengths, events, self.sites.timed)
        return replace(blank, log=log).cut(math.inf, most)

    def _walk(
        self, batch: np.ndarray, copies: int, streams: Streams, allowance: float
    ) -> tuple[list[tuple[np.ndarray, Event]], np.ndarray, float]:
        """Each step's paths and events, which paths ended, and the step that cut off the rest."""
        model, sites = self.model, self.sites
        trial = torch.as_tensor(batch, device=model.device)
        own, unknown = streams.take(trial * 0).forked(trial), trial.double() * torch.nan
        present = Present(self.data.pad(self.past.take(batch)).histories, unknown, trial < 0, own)
        cases = Groups.of_sizes(torch.full_like(trial, copies))
        state = first_states(model, sites, present, cases.rank, cases, own, PARTICLES)
        window, start = present.window(model, sites).take(cases.index), present.last[cases.index]
        until, most = (
            start.new_tensor(limit[batch])[cases.index]
            for limit in (_leniently(self.until), self.most)
        )
        needed, ended, events = cases.index >= 0, cases.index < 0, 0
        drawn: list[tuple[np.ndarray, Event]] = []
        strides = walk(
            model, sites, state, start, window, own, start + until, cases=cases, needed=needed
        )
        for step, stride in enumerate(strides):
            ended[stride.path[~stride.goes & ~stride.late]] = True
            path = stride.path[stride.goes]
            if (events := events + len(path)) > allowance * len(start):
                return drawn, ended.cpu().numpy(), step
            # A step beyond the last that is watched tells whether the case ended there.
            needed[path] = seen = step < most[path]
            if seen.any():
                event = replace(stride.event, time=stride.event.time - start[path])
                drawn.append((path[seen].cpu().numpy(), event.take(seen)))
        return drawn, ended.cpu().numpy(), math.inf


def _leniently(until: np.ndarray) -> np.ndarray:
    """A sum of gaps may pass, by rounding, the tick at which watching stopped."""
    return until * (1 + 1e-9)


def _eventless(log: Log) -> Log:
    return log.keep(np.zeros(len(log.mark), bool))


def _with_events(log: Log, lengths: np.ndarray, events: Event, timed: bool) -> Log:
    return replace(
        log,
        offsets=np.append(0, lengths.cumsum()),
        mark=events.mark.numpy(),
        time=events.time.numpy() if timed else None,
        fields={name: values.numpy() for name, values in events.fields.items()},
    )


def _ending(model: Model, sites: Sites, log: Log) -> Ending:
    if not (sites.ends and log.can_end):
        return "never"
    if log.watch.lapses is not None:
        return "lapse" if sites.timed else "known"
    readable = not log.finishing or (
        set(log.fields) <= set(model.fields) and sites.timed == (log.time is not None)
    )
    return "closing" if log.closes and readable and (log.finished == log.closed).all() else "known"


def _watching(sites: Sites, log: Log, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The time, and the number of events, at which each case was or would have been cut off."""
    never, finished = np.full(len(log), np.inf), log.finished & sites.ends
    # To a model without endings, a finished case is one that nobody watched after its last event.
    stops = log.can_end and not (sites.ends or log.watch.only_lapsed) and log.finished.any()
    if not sites.timed or isinstance(log.until, str) or stops:
        return never, _censoring(log.lengths, finished, random)
    ends = clock.as_number(clock.at(log, np.arange(len(log)), log.watch.end))
    one_end = not finished.all() and np.allclose(ends, ends[0], rtol=1e-12)
    told = log.until is not None or log.watch.lapses is not None or (log.watch.weight > 1).any()
    if one_end or told:
        return log.watch.end.astype(float), never
    return _censoring(np.where(finished, log.last, log.watch.end), finished, random), never


def _censoring(seen: np.ndarray, finished: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """When each watch ended: at `seen` for an open case, and at some later time for the others.

    That is drawn from the Kaplan–Meier estimate of when watches end, given that this one outlasted
    its case: the conditional bootstrap of censored data.

    >>> _censoring(np.array([2, 5, 5]), np.array([True, False, True]), np.random.default_rng(0))
    array([5., 5., 5.])
    """
    order = np.lexsort((~finished, seen))
    with np.errstate(divide="ignore"):
        hazard = -np.log1p(-(1.0 * ~finished[order]) / np.arange(len(seen), 0, -1)).cumsum()
    ends = np.empty(len(seen))
    later = hazard.searchsorted(hazard + random.exponential(size=len(seen)))
    ends[order] = np.append(seen[order], np.inf)[later]
    return np.where(finished, ends, seen)
