"""SA/MC: a self-attention intensity, integrated by Monte Carlo (Enguehard et al. 2020)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pptpp.models.encoders import GRUEncoder
from pptpp.models.endings import mark_before, no_mark, sample_end
from pptpp.models.heads import EndHead, TimeScale
from pptpp.models.intensity import IntensityModel
from pptpp.protocol import Cases, Conventions, Event, Histories

# The encoder's last vectors [rows, reach, width], oldest first; the number of events so far;
# and the last mark.
Recent = tuple[Tensor, Tensor, Tensor]


class SelfAttentionMC(IntensityModel):
    """A query made from the gap attends to the vectors that a GRU gave the events.

    The default sizes are those of Bosser and Ben Taieb (2023). Three things differ from the papers:
    time enters as a log gap, so that any unit serves; the query also holds the latest vector; and
    attention reaches back `reach` events, so that cost is linear in a case's length.
    """

    nodes = 4
    fit_options: ClassVar[Mapping[str, Any]] = {"learning_rate": 0.01}

    def __init__(
        self,
        marks: Sequence[str],
        unit: str | None = None,
        *,
        width: int = 16,
        embedding: int = 4,
        reach: int = 64,
    ) -> None:
        super().__init__(marks, unit)
        self.options = {"width": width, "embedding": embedding, "reach": reach}
        self.embedding = nn.Embedding(len(self.marks), embedding)
        self.encoder = GRUEncoder(embedding + 2, width)
        self.end_head = EndHead(width)
        self.clock = nn.Linear(1, width)
        # With one head, the projection of the keys folds into that of the query.
        self.query, self.value = nn.Linear(width, width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, len(self.marks))
        nn.init.constant_(self.output.bias, -math.log(2 * len(self.marks)))
        self.scale = TimeScale.of(self.conventions)

    def adapt(self, conventions: Conventions) -> None:
        super().adapt(conventions)
        self.scale = TimeScale.of(conventions)

    def start(self, cases: Cases) -> Recent:
        shape = len(cases), self.options["reach"], self.options["width"]
        vectors = self.embedding.weight.new_zeros(shape)
        return vectors, vectors.new_zeros(len(cases), dtype=torch.long), no_mark(self, len(cases))

    def emit(self, state: Recent) -> None:
        if self.conventions.endings:
            sample_end(self, self.end_head(state[0][:, -1]), state[2])
        super().emit(state)

    def state_features(self, state: Recent) -> Tensor:
        vectors, count, mark = state
        return super().state_features((vectors[:, -2:], vectors.mean(1), count, mark))

    def intensity(self, state: Recent, gap: Tensor) -> Tensor:
        (vectors, count, _), scale, gaps = state, self.scale, self.conventions.gaps
        # Below the shortest gaps and above the longest, the intensity levels off.
        wait = (gap + gaps[len(gaps) // 20]).clamp(max=math.exp(scale.greatest))[..., None]
        hidden = self.clock((wait.log() - scale.centre) / scale.spread).sin() + vectors[:, -1:]
        # The vector from before any event is attended to as well, so there always is one.
        age = torch.arange(vectors.shape[1] - 1, -1, -1, device=count.device)
        mask = torch.where(age > count[:, None, None], -1e4, 0.0).to(vectors.dtype)
        scores = torch.baddbmm(mask, self.query(hidden), vectors.mT, alpha=hidden.shape[2] ** -0.5)
        hidden = hidden + self.value(scores.softmax(-1) @ vectors)
        hidden = self.norm(hidden + self.feed(hidden))
        return nn.functional.softplus(self.output(hidden).clamp(min=-25)) / wait

    def update(self, state: Recent, event: Event) -> Recent:
        vectors, count, _ = state
        (latest,) = self.encoder.step((vectors[:, -1],), self._inputs(event))
        return torch.cat([vectors[:, 1:], latest[:, None]], 1), count + 1, event.mark

    def absorb(self, histories: Histories) -> Recent:
        case = torch.arange(len(histories.length), device=histories.length.device)
        return self.unroll(histories, case, histories.length)

    def unroll(self, histories: Histories, case: Tensor, position: Tensor) -> Recent:
        vectors = self.encoder.unroll(self._inputs(histories.events))
        back = torch.arange(1 - self.options["reach"], 1, device=case.device)
        at = (position[:, None] + back).clamp(min=0) + (case * vectors.shape[1])[:, None]
        recent = vectors.flatten(0, 1).index_select(0, at.flatten()).unflatten(0, at.shape)
        return recent, position, mark_before(self, histories, case, position)

    def _inputs(self, event: Event) -> Tensor:
        return torch.cat([self.scale.features(event.gap), self.embedding(event.mark)], -1)
