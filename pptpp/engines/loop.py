"""The one loop: emit, restrict, select, update, until no path is left."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

import torch
from torch import Tensor

from pptpp.engines.budget.schedule import Schedule, Stakes
from pptpp.engines.children import Children, Kept
from pptpp.engines.engine import Engine
from pptpp.engines.genealogy import Ledger
from pptpp.engines.initial import Roots
from pptpp.engines.lookahead.twisting import Guide
from pptpp.engines.restricting import Fork, restrict
from pptpp.engines.task import Task
from pptpp.engines.tracker import Cursor
from pptpp.errors import Error
from pptpp.estimates.outcomes import OPEN
from pptpp.montecarlo import GOLDEN, Groups, Streams
from pptpp.protocol import Event, State, per_row
from pptpp.protocol.transition import Transition, Window, impossible_silence, realise, transition


@dataclass(frozen=True)
class Paths:
    """The live rows: each one's `weight`, the `time` of its last event, and its `cursors`."""

    state: State
    cases: Groups
    runs: Groups
    weight: Tensor
    time: Tensor
    cursors: tuple[Cursor, ...]


def shares_first_call(task: Task, engine: Engine) -> bool:
    """Whether all first rows of a case get the same distribution, so that one call serves them."""
    return engine._restricts and not (task.sites.timed or task.sites.latent)


class Round:
    """One pass of an engine over a batch of cases. `run` fills `ledger` and the records.

    `spent` [cases] counts model calls. For each step, `rows` holds each case's rows and `masses`
    its [queries, 3] open probability and what was banked for yes and no.
    """

    def __init__(
        self,
        task: Task,
        engine: Engine,
        roots: Roots,
        schedule: Schedule,
        guide: Guide | None,
        ledger: Ledger,
    ) -> None:
        self.task, self.engine, self.roots = task, engine, roots
        self.schedule, self.guide, self.ledger = schedule, guide, ledger
        self.spent, self.log_evidence = roots.calls.clone(), roots.log_evidence.clone()
        self.rows: list[Tensor] = []
        self.masses: list[Tensor] = []
        self.stakes = Stakes(task.queries, self.spent)

    def run(self, streams: Streams, report: Callable[[int], object]) -> None:
        """`report` is told each step's model calls."""
        task, roots, case = self.task, self.roots, self.roots.cases.index
        cursors = tuple(cursor.take(case) for cursor in task.cursors)
        time = task.present.last[case]
        paths = Paths(roots.state, roots.cases, roots.runs, roots.weight, time, cursors)
        if self.guide:
            self.guide.begin(case)
        for step in count():
            draws = streams.at(step)
            try:
                paths, moved, source, late_nodes = self._emit(step, paths, draws)
            except Error as error:
                raise Error(f"{error} (At future event {step + 1}.)") from error
            report(len(paths.weight))
            if self.guide:
                self.guide.observe(step, paths.cases, moved)
            time = paths.time + moved.gap
            fork = restrict(
                task, paths.cursors, late_nodes, paths.weight, time, moved, self.ledger, draws
            )
            kept = self._select(step, paths, fork, draws)
            if not len(kept.row):
                return
            paths = self._update(paths, source, moved, fork, kept)

    def _emit(
        self, step: int, paths: Paths, draws: Streams
    ) -> tuple[Paths, Transition, Tensor | None, list[Tensor]]:
        """Also returns each row's row of the state, if not its own, and a late event's nodes."""
        task, engine, cases = self.task, self.engine, paths.cases
        model, sites = task.model, task.sites
        late_nodes = [cursor.node for cursor in paths.cursors]
        source = self.roots.source if step == 0 else None
        if source is not None and shares_first_call(task, engine):
            asked, source = source.unique_consecutive(return_inverse=True)
            paths = replace(paths, state=model.select(paths.state, asked))
            window = task.present.first_window(model, sites, asked)
            unused = paths.weight[: len(asked)]
            moved = transition(model, sites, paths.state, unused, window).take(source)
            self.spent += cases.sizes > 0
        else:
            window = Window()
            if source is not None:
                paths, source = replace(paths, state=model.select(paths.state, source)), None
                window = task.present.first_window(model, sites, cases.index)
            if engine._restricts and any(tracker.timers for tracker in task.trackers):
                each = [t.last_moment(c) for t, c in zip(task.trackers, paths.cursors, strict=True)]
                moment = torch.stack([moment for moment, _ in each]).amax(0)
                late_nodes = [node for _, node in each]
                if moment.isfinite().any():
                    window = replace(window, limit=moment + task.zero[cases.index] - paths.time)
            moved = transition(model, sites, paths.state, self._gap_uniforms(paths, draws), window)
            self.spent += cases.sizes
        if moved.log_evidence is not None:
            paths = self._condition_on_silence(paths, moved.log_evidence)
        if not engine._restricts:
            goes, mark = realise(moved, draws.uniforms("mark", cases.index, cases.rank))
            marks = torch.zeros_like(moved.marks).scatter_(1, mark[:, None], 1.0)
            moved = replace(moved, end=(~goes).double(), goes=goes.double(), marks=marks)
        return paths, moved, source, late_nodes

    def _gap_uniforms(self, paths: Paths, draws: Streams) -> Tensor:
        if not self.task.sites.timed:
            return paths.weight
        if not self.engine._steers:
            return draws.uniforms("gap", paths.cases.index, paths.cases.rank)
        runs, run_cases = paths.runs, self.roots.run_cases
        shift = draws.uniforms("gap", run_cases.index, run_cases.rank)
        return runs.lattice(shift, GOLDEN)

    def _condition_on_silence(self, paths: Paths, log_evidence: Tensor) -> Paths:
        """Rows differ in this only by their latent sites, whose weights it then moves."""
        cases = paths.cases
        best = self.spent.new_full((cases.count,), -torch.inf)
        best.scatter_reduce_(0, cases.index, log_evidence, "amax")
        if (best[cases.index] == -torch.inf).any():
            raise impossible_silence()
        weight = paths.weight * (log_evidence - best[cases.index]).exp()
        self.log_evidence += best + cases.sum(weight).log()
        return replace(paths, weight=cases.share(weight))

    def _select(self, step: int, paths: Paths, fork: Fork, draws: Streams) -> Kept:
        engine, ledger, cases, runs = self.engine, self.ledger, paths.cases, paths.runs
        run_cases = self.roots.run_cases
        width = self._width(step, cases, fork)
        score = fork.weight
        if self.guide:
            score, expected = self.guide.appraise(fork, runs)
        if engine._unbiased:
            by_run = width[run_cases.index] * run_cases.share(runs.sum(fork.open_mass.amax(1)))
            # A whole number of picks keeps a run's total weight steady.
            by_run = torch.where(by_run > 1, (by_run + 1e-6).floor(), by_run)
        else:
            by_run = (width / run_cases.sizes.clamp(min=1))[run_cases.index]
        stopped = width <= 0
        weight = fork.weight
        if stopped.any():
            weight, score = (part * ~stopped[cases.index, None] for part in (weight, score))
        random, whole = self.task.sites.timed or self.task.sites.latent, ledger.page.whole
        children = Children(weight, score, runs, by_run, whole, random, cases, run_cases, draws)
        kept = engine.select(children)
        if not isinstance(kept, Kept):
            raise Error(f"{type(engine).__name__}.select must return children.draw() or .sample().")
        if not engine._paces:
            kept = children.thin(kept, by_run)
        left = self.schedule.limit - self.spent
        if not engine._unbiased:
            stopped |= Groups(cases.index[kept.row], cases.count).sizes > left
        elif len(kept.row) > left.min():
            kept = children.by_case().thin(kept, left.clamp(min=1))
        if stopped.any():
            kept = kept.take(~stopped[cases.index[kept.row]])

        self._enter_leftovers(cases, fork, kept, stopped)
        if self.guide:
            ledger.page.steer += expected * ~stopped[cases.index, None, None]
        if len(kept.row):
            ledger.descend(kept)
            if self.guide:
                ledger.page.steer -= self.guide.advance(fork, kept)
        return kept

    def _width(self, step: int, cases: Groups, fork: Fork) -> Tensor:
        """Record the step, and say how many rows each case may have at the next."""
        self.rows.append(cases.sizes)
        self.masses.append(
            self.stakes.after(cases.sum(self.ledger.page.gain), cases.sum(fork.open_mass))
        )
        horizon = cases.max(self.task.horizon(fork.cursors)) - 1
        return self.schedule.width(step + 1, self.spent, self.masses[-1], horizon)

    def _enter_leftovers(self, cases: Groups, fork: Fork, kept: Kept, stopped: Tensor) -> None:
        """Account for the children that were not kept whole."""
        ledger = self.ledger
        if self.engine._unbiased and not ledger.certain and not stopped.any():
            return
        dropped = stopped[cases.index] | (not self.engine._unbiased)
        certain = ledger.page.whole & ledger.certain
        rows = (dropped | certain).nonzero()[:, 0]
        if len(rows):
            left = fork.open_mass_without(rows, kept.take(kept.chance == 1))
            ledger.page.gain[rows, :, OPEN] += left * dropped[rows, None]
            ledger.unsure.index_add_(0, cases.index[rows], left * certain[rows, None])

    def _update(
        self, paths: Paths, source: Tensor | None, moved: Transition, fork: Fork, kept: Kept
    ) -> Paths:
        task, row = self.task, kept.row
        cases = Groups(paths.cases.index[row], paths.cases.count)
        time = paths.time[row] + moved.gap[row]
        cursors = tuple(
            tracker.step(cursor.take(row), kept.mark, fork.time[row])
            for tracker, cursor in zip(task.trackers, fork.cursors, strict=True)
        )
        state = task.model.select(paths.state, row if source is None else source[row])
        with per_row(len(row)):
            state = task.model.update(state, Event(moved.seen[row], kept.mark, time))
        runs = Groups(paths.runs.index[row], paths.runs.count)
        return Paths(state, cases, runs, kept.weight, time, cursors)
