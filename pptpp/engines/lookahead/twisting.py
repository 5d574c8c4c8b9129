"""Steering: score each child by the look-ahead of a prepared surrogate, or of one learnt now."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pptpp.engines.children import Kept
from pptpp.engines.lookahead.preparing import Prepared
from pptpp.engines.lookahead.surrogate import MAX_GROUPS, MAX_ORDER, Alphabet, Surrogate
from pptpp.engines.lookahead.values import Lookahead, can_look_ahead, look_ahead, node_visits
from pptpp.engines.restricting import Fork
from pptpp.engines.task import Task
from pptpp.engines.tracker import Tracker
from pptpp.montecarlo import Groups
from pptpp.protocol import Model
from pptpp.protocol.transition import Transition
from pptpp.query import Compiled

# The look-ahead may take this many multiplications for each model call of the budget.
WORK = 1000
_MOST_CELLS = 2**22
# This share of the picks ignores the look-ahead, so that no child is ever impossible.
DEFENSIVE = 0.02
# Without a prepared surrogate, each case learns from this many of a step's rows at the most.
_OBSERVED = 1024


@dataclass(frozen=True)
class Map:
    """A surrogate's `successors`, and each query's look-ahead on it (None if it has none)."""

    successors: Tensor
    lookaheads: tuple[Lookahead | None, ...]


def _state_limit(
    queries: Sequence[Compiled], trackers: Sequence[Tracker], alphabet: Alphabet, budget: int
) -> int:
    able = [t for q, t in zip(queries, trackers, strict=True) if can_look_ahead(q)]
    work = max(1, sum(map(node_visits, able))) * (alphabet.groups + 16)
    return min(WORK * budget // work, _MOST_CELLS // max([t.next.numel() for t in able] + [1]))


def _chart(
    queries: Sequence[Compiled],
    trackers: Sequence[Tracker],
    alphabet: Alphabet,
    surrogate: Surrogate,
    prepared: Prepared | None,
) -> Map:
    successors = surrogate.successors(alphabet.base)
    lookaheads: list[Lookahead | None] = []
    for query, tracker in zip(queries, trackers, strict=True):
        if not can_look_ahead(query):
            lookaheads.append(None)
            continue
        hazard = surrogate.predictions[:, -1:].expand(-1, tracker.timers)
        if prepared is not None:
            hazard = prepared.hazard(surrogate, tracker.timer_offset)
        lookaheads.append(look_ahead(query, tracker, alphabet, surrogate, successors, hazard))
    return Map(successors, tuple(lookaheads))


def prepared_map(
    model: Model, queries: Sequence[Compiled], trackers: Sequence[Tracker], budget: int
) -> tuple[Alphabet, Map] | None:
    """The look-ahead that all cases share, if the model was prepared."""
    prepared = Prepared.of(model)
    if prepared is None:
        return None
    limit = _state_limit(queries, trackers, prepared.alphabet, budget)
    surrogate, _ = prepared.surrogate.best(prepared.worth, limit)
    return prepared.alphabet, _chart(queries, trackers, prepared.alphabet, surrogate, prepared)


class Guide:
    """Follows each path's context through the rounds of one batch of cases.

    Without a `shared` map, each case learns a surrogate of its own from its calls so far.
    """

    def __init__(self, task: Task, budget: int, shared: tuple[Alphabet, Map] | None) -> None:
        self.task, self.learns = task, shared is None
        self.observations: list[tuple[Tensor, Tensor, Tensor]] = []
        if shared is not None:
            self.alphabet, self.map = shared
        else:
            marks = len(task.model.marks)
            group = torch.arange(marks, device=task.model.device)
            if marks > MAX_GROUPS:
                group = task.classes[1].clamp(max=MAX_GROUPS - 1)
            self.alphabet = Alphabet.of(group, torch.ones_like(group).double())
            self.limit = min(
                _state_limit(task.queries, task.trackers, self.alphabet, budget) // 8, 512
            )
        histories = task.present.histories
        self.first_code = self.alphabet.start(len(task.present))
        marks_so_far = torch.nn.functional.pad(histories.events.mark, (0, 1))
        for back in range(MAX_ORDER, 0, -1):
            position = histories.length - back
            mark = marks_so_far.gather(1, position.clamp(min=0)[:, None])[:, 0]
            pushed = self.alphabet.push(self.first_code, mark)
            self.first_code = torch.where(position >= 0, pushed, self.first_code)

    def begin(self, case: Tensor) -> None:
        """Start a round whose first rows belong to `case`."""
        self.code = self.first_code[case]
        if not self.learns:
            self._find_states(case * 0)

    def observe(self, step: int, cases: Groups, moved: Transition) -> None:
        """Learn from a step's calls. Later steps add little, so most of them are skipped."""
        if not self.learns or not (step < 8 or math.log2(step).is_integer()):
            return
        stride = (cases.sizes // _OBSERVED + 1)[cases.index]
        rows = (cases.rank % stride == 0).nonzero()[:, 0]
        late = moved.late / (1 - moved.end).clamp(min=1e-30)
        seen = self.alphabet.predictions(moved.marks[rows], moved.end[rows], late[rows])
        self.observations.append((cases.index[rows], self.code[rows], seen))
        owner, code, seen = (torch.cat(parts) for parts in zip(*self.observations, strict=True))
        base = self.alphabet.base
        surrogate = Surrogate.learn(owner, code, seen, cases.count, base, self.limit)
        self.map = _chart(self.task.queries, self.task.trackers, self.alphabet, surrogate, None)
        self._find_states(cases.index)

    def _find_states(self, root: Tensor) -> None:
        base, self.state = self.alphabet.base, root
        for place in reversed(range(MAX_ORDER)):
            self.state = self.map.successors[self.state, self.code // base**place % base]

    def appraise(self, fork: Fork, runs: Groups) -> tuple[Tensor, Tensor]:
        """The children's scores, and [rows, queries, 2]: their expected (value, given), summed."""
        task, states, weight = self.task, len(self.map.successors), fork.weight
        masses = fork.open_mass
        expected = weight.new_zeros(*masses.shape, 2)
        scores = []
        for index, lookahead in enumerate(self.map.lookaheads):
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
            cell += self.map.successors[places % states][:, self.alphabet.group + 1]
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

    def advance(self, fork: Fork, kept: Kept) -> Tensor:
        """Transition on to the `kept` children; [rows, queries, 2] is what is expected of each."""
        self.code = self.alphabet.push(self.code[kept.row], kept.mark)
        self.state = self.map.successors[self.state[kept.row], self.alphabet.group[kept.mark] + 1]
        own = kept.weight.new_zeros(len(kept.row), len(self.task.queries), 2)
        for index, lookahead in enumerate(self.map.lookaheads):
            if lookahead is not None and lookahead.value is not None:
                tracker, given = self.task.trackers[index], lookahead.given
                node = tracker.next[
                    fork.cursors[index].node[kept.row], tracker.mark_class[kept.mark]
                ]
                cell = node * len(self.map.successors) + self.state
                own[:, index, 0] = lookahead.value[cell]
                own[:, index, 1] = ~tracker.decided[node] if given is None else given[cell]
        return own * kept.weight[:, None, None]
