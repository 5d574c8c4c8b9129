"""A batch of cases, and the queries that share its paths."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from pptpp.engines.population import Population
from pptpp.engines.tracker import Cursor, Tracker
from pptpp.estimates.estimators import Estimand
from pptpp.protocol import Model, Sites, State
from pptpp.protocol.present import Present
from pptpp.query import Compiled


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
        pairs = zip(self.trackers, self.queries, strict=True)
        return tuple(tracker.place(self.present, query.scope) for tracker, query in pairs)

    def deadlines(self, particles: Population) -> tuple[Tensor | None, list[Tensor]]:
        """Each particle's gap after which an event finds every query decided (None if no particle
        has one), and the node in which each query then is.
        """
        if not any(tracker.timers for tracker in self.trackers):
            return None, [cursor.node for cursor in particles.cursors]
        each = [t.last_moment(c) for t, c in zip(self.trackers, particles.cursors, strict=True)]
        moment = torch.stack([moment for moment, _ in each]).amax(0)
        limit = moment + self.zero[particles.cases.index] - particles.time
        return limit if moment.isfinite().any() else None, [node for _, node in each]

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
