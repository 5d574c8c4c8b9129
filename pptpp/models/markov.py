"""The plain baselines, which remember at most the last mark."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pptpp.models.endings import last_mark, mark_before, no_mark, sample_end
from pptpp.models.heads import EndHead, LogNormalHead, TimeScale
from pptpp.protocol import Cases, Conventions, Event, Histories, LogNormalMixture, Model


class _LastMark(Model):
    """The state is the last mark, or the number of marks before any event."""

    def start(self, cases: Cases) -> Tensor:
        return no_mark(self, len(cases))

    def update(self, state: Tensor, event: Event) -> Tensor:
        return event.mark

    def absorb(self, histories: Histories) -> Tensor:
        return last_mark(self, histories)

    def unroll(self, histories: Histories, case: Tensor, position: Tensor) -> Tensor:
        return mark_before(self, histories, case, position)


class Poisson(_LastMark):
    """Each mark arrives at its own constant rate, and a case ends with a constant probability."""

    fit_options: ClassVar[Mapping[str, Any]] = {"validation": 0.0, "learning_rate": 0.1}

    def __init__(self, marks: Sequence[str], unit: str | None = None) -> None:
        super().__init__(marks, unit)
        self.end_logit = nn.Parameter(torch.tensor(-2.0))
        # In events per mean gap, so that the fit is the same in any unit of time.
        self.log_rate = nn.Parameter(torch.zeros(()))
        self.logits = nn.Parameter(torch.zeros(len(self.marks)))

    @property
    def rate(self) -> Tensor:
        """Events per unit of time, of all marks together."""
        gaps = self.conventions.gaps
        return self.log_rate.exp() * (len(gaps) / sum(gaps))

    def emit(self, state: Tensor) -> None:
        if self.conventions.endings:
            sample_end(self, self.end_logit.expand(len(state)), state)
        pyro.sample("gap", dist.Exponential(self.rate.expand(len(state))))
        pyro.sample("mark", dist.Categorical(logits=self.logits.expand(len(state), -1)))


class SemiMarkov(_LastMark):
    """The ending, the next mark and the gap depend on the last mark alone.

    The gap is a mixture of log-normals, and each component has its own distribution of the next
    mark, so the two depend on each other. Tables of more than `rank` marks are of that rank.
    """

    fit_options: ClassVar[Mapping[str, Any]] = {"learning_rate": 0.02}

    def __init__(
        self, marks: Sequence[str], unit: str | None = None, *, components: int = 4, rank: int = 64
    ) -> None:
        super().__init__(marks, unit)
        self.options = {"components": components, "rank": rank}
        rank = min(rank, len(self.marks) + 1)
        self.embedding = nn.Embedding(len(self.marks) + 1, rank)
        nn.init.orthogonal_(self.embedding.weight)
        self.end_head = EndHead(rank)
        self.gap_head = LogNormalHead(rank, components)
        self.mark_head = nn.Linear(rank, components * len(self.marks))
        self.scale = TimeScale.of(self.conventions)

    def adapt(self, conventions: Conventions) -> None:
        super().adapt(conventions)
        self.scale = TimeScale.of(conventions)

    def emit(self, state: Tensor) -> None:
        vector = self.embedding(state)
        if self.conventions.endings:
            sample_end(self, self.end_head(vector), state)
        gaps = self.gap_head(vector, self.scale)
        share = self._shares(gaps, pyro.sample("gap", gaps))
        tables = self.mark_head(vector).unflatten(-1, (-1, len(self.marks))).log_softmax(-1)
        pyro.sample("mark", dist.Categorical(logits=(share[..., None] + tables).logsumexp(-2)))

    def _shares(self, gaps: LogNormalMixture, gap: Tensor) -> Tensor:
        """The log of each component's share in `gap`, up to a constant."""
        resolution = self.conventions.resolution
        z = (gap.log()[..., None] - gaps.loc) / gaps.scale
        share = -0.5 * z.square() - gaps.scale.log()
        if resolution:
            below = torch.special.log_ndtr((math.log(resolution) - gaps.loc) / gaps.scale)
            share = torch.where(gap[..., None] < 0.75 * resolution, below, share)
        return (gaps.logits + share).log_softmax(-1)
