"""A batch of cases, and the queries that share its paths."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from pptpp.engines.tracker import Cursor, Tracker
from pptpp.estimates.estimators import Estimand
from pptpp.montecarlo import Streams
from pptpp.protocol import Histories, Model, Sites, State
from pptpp.protocol.priors import learns_from_history
from pptpp.protocol.transition import Window
from pptpp.query import Compiled


@dataclass(frozen=True)
class Present:
    """Where each case stands.

    `now` is the time from its start, or NaN for just after its last event, when a tie may still
    follow. A case that is `finished` has no future. A single new case without a date has equally
    likely `starts` on the calendar.
    """

    histories: Histories
    now: Tensor
    finished: Tensor
    streams: Streams
    starts: Tensor | None = None

    def __len__(self) -> int:
        return len(self.now)

    def take(self, cases: Tensor) -> "Present":
        histories, streams = self.histories.take(cases), self.streams.take(cases)
        return Present(histories, self.now[cases], self.finished[cases], streams, self.starts)

    def state(self, model: Model) -> State:
        """The state of a model without latent sites: a row for each history, or for each start."""
        if self.starts is None:
            return model.absorb(self.histories)
        each = self.histories.take(torch.zeros_like(self.starts, dtype=torch.long))
        return model.absorb(replace(each, cases=replace(each.cases, origin=self.starts)))

    @cached_property
    def last(self) -> Tensor:
        """The time of each case's last event; 0 if it has had none."""
        times = torch.nn.functional.pad(self.histories.events.time, (1, 0))
        return times.gather(1, self.histories.length[:, None])[:, 0]

    @property
    def informative(self) -> bool:
        """Whether any case has had an event or a silence."""
        return bool((self.histories.length > 0).any() | (self.now > 0).any())

    def first_window(self, model: Model, sites: Sites, case: Tensor) -> Window:
        """What the next gap is conditioned on, for rows of these cases."""
        conventions = model.conventions
        opening = (self.histories.length == 0) & conventions.opens_with_event
        # Events at `now` are in the history, so a known `now` rules out a further tie.
        silence = (self.now - self.last).clamp(min=conventions.resolution).nan_to_num(0)
        silence = silence.masked_fill(opening, 0)
        return Window(
            silence=silence[case] if sites.timed and silence.any() else None,
            opening=opening[case] if opening.any() else None,
        )


@dataclass(frozen=True)
class Task:
    """`queries` all have one scope, and each has its tracker."""

    model: Model
    sites: Sites
    queries: tuple[Compiled, ...]
    trackers: tuple[Tracker, ...]
    present: Present

    def take(self, cases: Tensor) -> "Task":
        return replace(self, present=self.present.take(cases))

    @cached_property
    def filters(self) -> bool:
        """Whether the history says something about latent sites, or about priors never fitted."""
        unfitted = self.sites.priors and learns_from_history(self.model)
        return (self.sites.latent or unfitted) and bool(self.present.histories.length.any())

    @cached_property
    def state(self) -> State:
        return self.present.state(self.model)

    @cached_property
    def zero(self) -> Tensor:
        """The time, from each case's start, that the queries count from."""
        present = self.present
        if self.queries[0].scope == "case":
            return torch.zeros_like(present.now)
        return torch.where(present.now.isnan(), present.last, present.now)

    @cached_property
    def cursors(self) -> tuple[Cursor, ...]:
        """Where each query stands now, for each case."""
        present, cursors = self.present, []
        for query, tracker in zip(self.queries, self.trackers, strict=True):
            whole = query.scope == "case"
            cursor = tracker.follow(present.histories) if whole else tracker.start(len(present))
            node = torch.where(present.finished, tracker.ending[cursor.node], cursor.node)
            cursors.append(Cursor(tracker.reach(node), cursor.registers))
        return tuple(cursors)

    def horizon(self, cursors: tuple[Cursor, ...]) -> Tensor:
        """The most further events that each row can need."""
        each = [t.horizon[cursor.node] for t, cursor in zip(self.trackers, cursors, strict=True)]
        return each[0] if len(each) == 1 else torch.stack(each).amax(0)

    @cached_property
    def classes(self) -> tuple[Tensor, Tensor]:
        """The marks that all the queries treat alike: one mark of each class, and each mark's."""
        each = np.stack([query.graph.mark_class for query in self.queries])
        _, example, joint = np.unique(each, axis=1, return_index=True, return_inverse=True)
        tensor = partial(torch.as_tensor, device=self.model.device)
        return tensor(example), tensor(joint.ravel())

    @cached_property
    def membership(self) -> Tensor:
        """[marks, classes]: 1 where the mark is in the class."""
        return torch.nn.functional.one_hot(self.classes[1]).double()


def estimand(query: Compiled) -> Estimand:
    """What the estimators need to know of `query`."""
    unit = query.graph.unit if query.measure == "time" else None
    return Estimand(query.kind, query.level, query.measure, query.bounds, query.graph.marks, unit)
