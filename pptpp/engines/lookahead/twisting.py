"""Twisting: score each child by the look-ahead of a prepared surrogate, or of one learnt now."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pptpp.engines.children import Kept
from pptpp.engines.lookahead.preparing import Prepared
from pptpp.engines.lookahead.surrogate import MAX_GROUPS, MAX_ORDER, Alphabet, Surrogate
from pptpp.engines.lookahead.values import (
    Lookahead,
    can_look_ahead,
    look_ahead,
    node_visits,
    predicts_value,
)
from pptpp.engines.restricting import Fork
from pptpp.engines.task import Task
from pptpp.engines.tracker import Tracker
from pptpp.montecarlo import Groups
from pptpp.protocol import Model
from pptpp.protocol.transition import Transition
from pptpp.query import Compiled

# The look-ahead may take this many multiplications for each model call of the budget.
WORK = 1000
# Memory bounds a table's cells, and a visit to a node costs as much as this many further marks.
_MOST_CELLS, _VISIT = 2**22, 16
# This share of the picks ignores the look-ahead, so that no child is ever impossible.
DEFENSIVE = 0.02
# Without a prepared surrogate, each case learns from this many of a step's rows at the most.
_OBSERVED = 1024
# It learns anew at each of these first steps and then at powers of 2, so each table is smaller.
_EARLY_STEPS, _MOST_LEARNT_STATES = 8, 512
# The chance a step that a deadline of unknown length passes.
_UNKNOWN_HAZARD = 0.15
# Where more than marks is drawn, marks tell less: two first steps, and every second power of 2.
_RANDOM_STEPS = 2, 2


@dataclass(frozen=True)
class Tables:
    """A surrogate's `successors`, and each query's look-ahead on it (None if it has none)."""

    alphabet: Alphabet
    successors: Tensor
    lookaheads: tuple[Lookahead | None, ...]


def _state_limit(
    queries: Sequence[Compiled], trackers: Sequence[Tracker], alphabet: Alphabet, budget: int
) -> int:
    able = [t for q, t in zip(queries, trackers, strict=True) if can_look_ahead(q)]
    work = max(1, sum(map(node_visits, able))) * (alphabet.groups + _VISIT)
    return min(WORK * budget // work, _MOST_CELLS // max([t.next.numel() for t in able] + [1]))


def _tables(
    queries: Sequence[Compiled],
    trackers: Sequence[Tracker],
    alphabet: Alphabet,
    surrogate: Surrogate,
    prepared: Prepared | None,
) -> Tables:
    successors = surrogate.successors(alphabet.base)
    lookaheads: list[Lookahead | None] = []
    for query, tracker in zip(queries, trackers, strict=True):
        if not can_look_ahead(query):
            lookaheads.append(None)
            continue
        hazard = surrogate.predictions[:, -1:].expand(-1, tracker.timers)
        if prepared is not None:
            hazard = prepared.hazard(surrogate, tracker.timer_offset)
            # The tables serve all cases, so they cannot know a deadline that differs by case.
            hazard = hazard.masked_fill(tracker.timer_varies, _UNKNOWN_HAZARD)
        lookaheads.append(look_ahead(query, tracker, alphabet, surrogate, successors, hazard))
    return Tables(alphabet, successors, tuple(lookaheads))


def prepared_tables(
    model: Model, queries: Sequence[Compiled], trackers: Sequence[Tracker], budget: int
) -> Tables | None:
    """The look-ahead that all cases share, if the model was prepared."""
    prepared = Prepared.of(model)
    if prepared is None:
        return None
    limit = _state_limit(queries, trackers, prepared.alphabet, budget)
    surrogate, _ = prepared.surrogate.best(prepared.worth, limit)
    return _tables(queries, trackers, prepared.alphabet, surrogate, prepared)


@dataclass(frozen=True)
class Twist:
    """The look-ahead of one batch of cases, and each particle's place in it.

    A particle has the `code` of its recent marks, the `state` of the surrogate that this leads to,
    and what was `expected` of it when it was kept. Unless `tables` were prepared, each case learns
    a surrogate of up to `limit` states from the `observations` of its own calls.
    """

    task: Task
    alphabet: Alphabet
    tables: Tables | None
    limit: int | None
    first_code: Tensor
    code: Tensor
    state: Tensor
    expected: Tensor | float = 0.0
    observations: tuple[tuple[Tensor, Tensor, Tensor], ...] = ()

    @staticmethod
    def of(task: Task, budget: int, tables: Tables | None) -> "Twist | None":
        """None if no query has a look-ahead."""
        if task.arms or not any(map(can_look_ahead, task.queries)):
            return None
        limit = None
        if tables is not None:
            alphabet = tables.alphabet
        else:
            group = torch.arange(len(task.model.marks), device=task.model.device)
            if len(group) > MAX_GROUPS:
                group = task.classes[1].clamp(max=MAX_GROUPS - 1)
            alphabet = Alphabet.of(group, torch.ones_like(group).double())
            limit = _state_limit(task.queries, task.trackers, alphabet, budget) // _EARLY_STEPS
            limit = min(limit, _MOST_LEARNT_STATES)
        histories, code = task.present.histories, alphabet.start(len(task.present))
        marks_so_far = torch.nn.functional.pad(histories.events.mark, (0, 1))
        for back in range(MAX_ORDER, 0, -1):
            position = histories.length - back
            mark = marks_so_far.gather(1, position.clamp(min=0)[:, None])[:, 0]
            code = torch.where(position >= 0, alphabet.push(code, mark), code)
        return Twist(task, alphabet, tables, limit, code, code, code * 0)

    @property
    def foresees(self) -> bool:
        """Whether the look-ahead predicts the value of every query."""
        return all(predicts_value(each) and can_look_ahead(each) for each in self.task.queries)

    def begin(self, case: Tensor) -> "Twist":
        """At the start of a round whose first particles belong to `case`."""
        twist = replace(self, code=self.first_code[case], expected=0.0)
        return twist if self.limit is not None else twist._placed(case * 0)

    def observe(self, step: int, cases: Groups, moved: Transition) -> "Twist":
        """Having learnt from a step's calls. Later steps add little, so most are skipped."""
        early, every = _RANDOM_STEPS if self.task.sites.random else (_EARLY_STEPS, 1)
        if self.limit is None or not (step < early or math.log2(step) % every == 0):
            return self
        stride = (cases.sizes // _OBSERVED + 1)[cases.index]
        rows = (cases.rank % stride == 0).nonzero()[:, 0]
        late = moved.late / (1 - moved.end).clamp(min=1e-30)
        seen = self.alphabet.predictions(moved.marks[rows], moved.end[rows], late[rows])
        observations = (*self.observations, (cases.index[rows], self.code[rows], seen))
        owner, code, seen = (torch.cat(parts) for parts in zip(*observations, strict=True))
        surrogate = Surrogate.learn(owner, code, seen, cases.count, self.alphabet.base, self.limit)
        tables = _tables(self.task.queries, self.task.trackers, self.alphabet, surrogate, None)
        return replace(self, tables=tables, observations=observations)._placed(cases.index)

    def _placed(self, root: Tensor) -> "Twist":
        assert self.tables is not None
        base, state = self.alphabet.base, root
        for place in reversed(range(MAX_ORDER)):
            state = self.tables.successors[state, self.code // base**place % base]
        return replace(self, state=state)

    def appraise(self, fork: Fork, runs: Groups) -> tuple[Tensor, Tensor]:
        """The children's scores, and [rows, queries, 2]: their expected (value, given), summed."""
        assert self.tables is not None
        task, states, weight = self.task, len(self.tables.successors), fork.weight
        masses = fork.open_mass
        expected = weight.new_zeros(*masses.shape, 2)
        scores = []
        for index, lookahead in enumerate(self.tables.lookaheads):
            mass, own = masses[:, index], weight
            if len(task.queries) > 1:
                own = weight * (fork.is_open[index] @ task.membership.T)
            if lookahead is None:
                scores.append(own)
                continue
            # Many rows stand in the same place, so the tables are read once for each place.
            places, place = (fork.cursors[index].node * states + self.state).unique(
                return_inverse=True
            )
            tracker = task.trackers[index]
            cell = (tracker.next[places // states] * states)[:, tracker.mark_class]
            cell += self.tables.successors[places % states][:, self.alphabet.group + 1]
            matters, value, given = (
                None if table is None else table.take(cell).double().index_select(0, place)
                for table in (lookahead.matters, lookahead.value, lookahead.given)
            )
            if value is not None:
                expected[:, index, 0] = value.mul_(own).sum(1)
                expected[:, index, 1] = mass if given is None else given.mul_(own).sum(1)
            assert matters is not None
            score = matters.mul_(own)
            usual = runs.sum(score.sum(1)) / runs.sum(mass).clamp(min=1e-300)
            scores.append(score.addcmul_(own, DEFENSIVE * usual[runs.index, None]))
        if len(scores) == 1:
            return scores[0], expected
        totals = [runs.sum(score.sum(1)).clamp(min=1e-300)[runs.index, None] for score in scores]
        return torch.stack([s / t for s, t in zip(scores, totals, strict=True)]).sum(0), expected

    def advance(self, fork: Fork, kept: Kept) -> "Twist":
        """For the `kept` children."""
        assert self.tables is not None
        code = self.alphabet.push(self.code[kept.row], kept.mark)
        state = self.tables.successors[self.state[kept.row], self.alphabet.group[kept.mark] + 1]
        own = kept.weight.new_zeros(len(kept.row), len(self.task.queries), 2)
        for index, lookahead in enumerate(self.tables.lookaheads):
            if lookahead is not None and lookahead.value is not None:
                tracker, given = self.task.trackers[index], lookahead.given
                node = tracker.next[
                    fork.cursors[index].node[kept.row], tracker.mark_class[kept.mark]
                ]
                cell = node * len(self.tables.successors) + state
                own[:, index, 0] = lookahead.value[cell]
                own[:, index, 1] = ~tracker.decided[node] if given is None else given[cell]
        return replace(self, code=code, state=state, expected=own * kept.weight[:, None, None])
