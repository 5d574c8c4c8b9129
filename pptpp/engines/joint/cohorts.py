"""The cases that a total counts, in batches, and the states from which their paths start."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from pptpp.errors import Error, quoted
from pptpp.montecarlo import Groups, Streams, collapsed
from pptpp.montecarlo.resampling import locate
from pptpp.protocol import State
from pptpp.protocol.present import Filter, Present, filter_collapsed

Found = TypeVar("Found")


@dataclass(frozen=True, eq=False)
class Cohort:
    """A batch of cases, each in a `group` that has a total of its own.

    The cases of a log have `ids`, and are in every draw. Arrivals belong to one `draw` each, and
    their `now` is negative, as it lies before their start.
    """

    present: Present
    group: Tensor
    ids: np.ndarray | None = None
    draw: Tensor | None = None

    def __len__(self) -> int:
        return len(self.group)

    def take(self, cases: Tensor) -> "Cohort":
        ids = None if self.ids is None else self.ids[cases.cpu().numpy()]
        draw = None if self.draw is None else self.draw[cases]
        return Cohort(self.present.take(cases), self.group[cases], ids, draw)

    def split(self, size: int) -> Iterator["Cohort"]:
        every = torch.arange(len(self), device=self.group.device)
        return map(self.take, every.split(size)) if len(self) > size else iter([self])

    @property
    def known(self) -> Present:
        """The cases as the model is to condition on them: an arrival has had no silence."""
        if self.draw is None:
            return self.present
        return replace(self.present, now=self.present.now * torch.nan)

    def naming_faults(self, work: Callable[["Cohort"], Found]) -> Found:
        """`work` on these cases. If it fails, the error names a case for which it does."""
        try:
            return work(self)
        except Error as error:
            fault = error
        if self.ids is None:
            raise Error(f"A case that has not opened yet: {fault}")
        if len(self) == 1:
            raise Error(f"Case {quoted(self.ids[0])}: {fault}")
        for half in self.split(-(-len(self) // 2)):
            half.naming_faults(work)
        raise fault


@dataclass(frozen=True)
class Census:
    """All that is counted: the `cohorts` of a log in so many `groups`, and any arrivals.

    `arrive(draws, random)` gives the cases that open in each of so many draws. About `expected` do
    in one, and at the `most` so many.
    """

    cohorts: Sequence[Cohort]
    groups: int
    arrive: Callable[[int, np.random.Generator], Iterator[Cohort]] | None = None
    expected: float = 0.0
    most: float = 0.0


@dataclass(frozen=True)
class Pool:
    """States of some `cases`, and each one's `chance` within its case, or None if it is alone."""

    state: State
    cases: Groups
    chance: Tensor | None

    def rows(self, case: Tensor, streams: Streams) -> Tensor:
        """A row of `state` for each `case`, drawn by a stream for each."""
        if self.chance is None:
            return case
        every = torch.arange(len(case), device=case.device)
        share = streams.uniforms("particle", every, every * 0)
        return locate(self.cases, self.chance[:, None], case, share)[0]


def filtered(history: Filter, particles: int, paths: int, streams: Streams) -> Pool:
    """So many `particles` a case, or one for each of its `paths` if nothing is known of it."""
    cases = Groups.of_sizes(torch.where(history.informed, particles, paths))
    state, log_weight = history.particles(cases, cases, streams)
    chance = (log_weight - cases.logsumexp(log_weight)[cases.index]).exp()
    if any(map(collapsed, (1 / cases.sum(chance.square())).tolist(), cases.sizes.tolist())):
        raise filter_collapsed(history.model, "Raise the budget. ")
    return Pool(state, cases, chance)
