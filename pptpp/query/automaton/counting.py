"""The automata of τ and N. Both are tallies: τ counts every event up to its occurrence."""

import math
from typing import Any

import numpy as np

from pptpp.query.automaton.parts import Arrival, Layout, Part, Tracker, verdict_of
from pptpp.query.syntax import tree

MANY = 1e300  # more than any count, and less than never


class Tally:
    """What a term adds as the case goes on. The sum is kept by whoever uses the tally."""

    def event(self, cells: np.ndarray, classes: np.ndarray) -> Any:
        """Take an event, and return what it adds."""
        return 0

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        pass

    def to_come(self, cells: np.ndarray) -> tuple[Any, Any]:
        """The least and the most that it can still add."""
        raise NotImplementedError

    def at_end(self, cells: np.ndarray) -> Any:
        """What the ending adds."""
        return 0

    def needs(self, cells: np.ndarray) -> Any:
        """A bound on the events until it adds no more."""
        return np.where(self.to_come(cells)[1] == 0, 0, np.inf)


class _Number(Tally):
    def __init__(self, amount: float) -> None:
        self.amount = amount

    def to_come(self, cells: np.ndarray) -> tuple[float, float]:
        return self.amount, self.amount

    def at_end(self, cells: np.ndarray) -> float:
        return self.amount

    def needs(self, cells: np.ndarray) -> int:
        return 0


class _EventsUntil(Tally):
    def __init__(self, layout: Layout, occurrence: tree.Occurrence) -> None:
        self.tracker = Tracker(layout, occurrence)

    def event(self, cells: np.ndarray, classes: np.ndarray) -> np.ndarray:
        pending = ~self.tracker.done(cells)
        self.tracker.event(cells, classes)
        return pending

    def to_come(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        most = MANY if self.tracker.is_end else np.inf
        return self.tracker.soonest(cells), np.where(self.tracker.done(cells), 0, most)

    def at_end(self, cells: np.ndarray) -> np.ndarray:
        return np.where(self.tracker.occurs(cells), 0, np.inf)


class _InEvents(Tally):
    def __init__(self, layout: Layout, members: np.ndarray, events: int) -> None:
        self.members, self.events, self.seen = members, events, layout.cell()

    def event(self, cells: np.ndarray, classes: np.ndarray) -> np.ndarray:
        inside = cells[self.seen] < self.events
        cells[self.seen] += inside
        return inside & self.members[classes]

    def to_come(self, cells: np.ndarray) -> tuple[int, np.ndarray]:
        return 0, self.needs(cells)

    def needs(self, cells: np.ndarray) -> np.ndarray:
        return self.events - cells[self.seen]


class _InTime(Tally):
    """Counts until its timer fires; with none, to the end."""

    def __init__(self, layout: Layout, members: np.ndarray, window: tree.Deadline | None) -> None:
        self.members, self.over = members, layout.cell()
        self.timer = layout.window(window) if window else -1

    def event(self, cells: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return (cells[self.over] == 0) & self.members[classes]

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        cells[self.over] |= fired[self.timer]

    def to_come(self, cells: np.ndarray) -> tuple[int, np.ndarray]:
        return 0, np.where(cells[self.over], 0, MANY)


class _Before(Tally):
    def __init__(self, layout: Layout, members: np.ndarray, occurrence: tree.Match) -> None:
        self.members, self.tracker = members, Tracker(layout, occurrence)

    def event(self, cells: np.ndarray, classes: np.ndarray) -> np.ndarray:
        self.tracker.event(cells, classes)
        return self.members[classes] & ~self.tracker.done(cells)

    def to_come(self, cells: np.ndarray) -> tuple[int, np.ndarray]:
        return 0, np.where(self.tracker.done(cells), 0, MANY)


class _BeforeEnd(Tally):
    """An event counts only once another has shown that it was not the last."""

    def __init__(self, layout: Layout, members: np.ndarray) -> None:
        self.members, self.held = members, layout.cell()

    def event(self, cells: np.ndarray, classes: np.ndarray) -> np.ndarray:
        added = cells[self.held].copy()
        cells[self.held] = self.members[classes]
        return added

    def to_come(self, cells: np.ndarray) -> tuple[int, float]:
        return 0, MANY


def tally(layout: Layout, term: tree.Term) -> Tally:
    if isinstance(term, tree.Constant):
        return _Number(term.amount)
    if isinstance(term, tree.Tau):
        return _EventsUntil(layout, term.occurrence)
    assert isinstance(term, tree.Count)
    members = layout.classes.members(term.marks)
    if not members.any():
        return _Number(0)
    if isinstance(term.window, tree.End):
        return _BeforeEnd(layout, members)
    if isinstance(term.window, tree.Match):
        return _Before(layout, members, term.window)
    if isinstance(term.window, tree.Constant) and term.window.unit is None:
        return _InEvents(layout, members, int(term.window.amount))
    return _InTime(layout, members, term.window)


class NumberAtMost(Part):
    """`left <= right`. It keeps only their difference, so τ against τ takes a few nodes."""

    def __init__(self, layout: Layout, left: tree.Term, right: tree.Term) -> None:
        super().__init__(layout)
        self.lead = layout.cell()
        self.left, self.right = tally(layout, left), tally(layout, right)
        self.against_never = tree.NEVER in (left, right)

    def event(self, cells: np.ndarray, arrival: Arrival, live: np.ndarray) -> None:
        cells[self.lead] += self.left.event(cells, arrival.classes)
        cells[self.lead] -= self.right.event(cells, arrival.classes)
        if self.against_never:
            cells[self.lead] = 0

    def timeout(self, cells: np.ndarray, fired: np.ndarray) -> None:
        self.left.timeout(cells, fired)
        self.right.timeout(cells, fired)

    def judge(self, cells: np.ndarray) -> np.ndarray:
        least, most = self.left.to_come(cells)
        their_least, their_most = self.right.to_come(cells)
        lead = cells[self.lead]
        return verdict_of(lead + most <= their_least, lead + least > their_most)

    def holds_at_end(self, cells: np.ndarray) -> np.ndarray:
        return cells[self.lead] + self.left.at_end(cells) <= self.right.at_end(cells)

    def needs(self, cells: np.ndarray) -> Any:
        # τ gains one with each event, so it passes a constant in a known number of them.
        lead = cells[self.lead]
        match self.left, self.right:
            case _EventsUntil(tracker=tracker), _Number(amount=limit) if limit < math.inf:
                return math.floor(limit) - lead + tracker.is_end
            case _Number(amount=limit), _EventsUntil(tracker=tracker) if limit < math.inf:
                return math.ceil(limit) - 1 + lead + tracker.is_end
        return np.maximum(self.left.needs(cells), self.right.needs(cells))
