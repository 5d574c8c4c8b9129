"""The models of Bosser and Ben Taieb (2023): a recurrent encoder and a mixture of log-normals."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pptpp.models.encoders import Encoder, GRUEncoder, Memory
from pptpp.models.endings import last_mark, mark_before, no_mark, sample_end
from pptpp.models.heads import (
    ConditionalMarkHead,
    EndHead,
    IndependentMarkHead,
    LogNormalHead,
    TimeScale,
)
from pptpp.protocol import Cases, Conventions, Event, Histories, Model

# The paper's M, d_h, d_1 and d_k, and its encoding of time, for which d_t is 4.
PAPER = {"components": 16, "width": 16, "hidden": 16, "embedding": 4, "sinusoids": True}


class CondLogNormMix(Model):
    """The gap is a mixture of log-normals, and the mark depends on the history and on the gap.

    The encoder reads each event's mark and log gap, or with `sinusoids` the paper's encoding of
    its time. To swap a part, set one of the three class attributes in a subclass.
    """

    encoder_type: ClassVar[Callable[..., Encoder]] = GRUEncoder
    gap_head_type: ClassVar[Callable[..., nn.Module]] = LogNormalHead
    mark_head_type: ClassVar[Callable[..., nn.Module]] = ConditionalMarkHead

    def __init__(
        self,
        marks: Sequence[str],
        unit: str | None = None,
        *,
        width: int = 64,
        components: int = 16,
        hidden: int = 64,
        embedding: int = 16,
        sinusoids: bool = False,
    ) -> None:
        super().__init__(marks, unit)
        sizes = {"width": width, "components": components, "hidden": hidden}
        self.options = {**sizes, "embedding": embedding, "sinusoids": sinusoids}
        kind = type(self)
        self.embedding = nn.Embedding(len(self.marks), embedding)
        self.encoder = kind.encoder_type(embedding + (4 if sinusoids else 2), width)
        self.end_head = EndHead(width)
        self.gap_head = kind.gap_head_type(width, components)
        self.mark_head = kind.mark_head_type(width, hidden, len(self.marks))
        self.scale = TimeScale.of(self.conventions)

    def adapt(self, conventions: Conventions) -> None:
        super().adapt(conventions)
        self.scale = TimeScale.of(conventions)

    def start(self, cases: Cases) -> Memory:
        return *self.encoder.start(len(cases), self.embedding.weight), no_mark(self, len(cases))

    def emit(self, state: Memory) -> None:
        vector, scale = state[0], self.scale
        if self.conventions.endings:
            sample_end(self, self.end_head(vector), state[-1])
        gap = pyro.sample("gap", self.gap_head(vector, scale))
        pyro.sample("mark", dist.Categorical(logits=self.mark_head(vector, scale.features(gap))))

    def update(self, state: Memory, event: Event) -> Memory:
        return *self.encoder.step(state[:-1], self._inputs(event)), event.mark

    def absorb(self, histories: Histories) -> Memory:
        memory = self.encoder.absorb(self._inputs(histories.events), histories.length)
        return *memory, last_mark(self, histories)

    def unroll(self, histories: Histories, case: Tensor, position: Tensor) -> Memory:
        vector = self.encoder.unroll(self._inputs(histories.events))[case, position]
        return vector, mark_before(self, histories, case, position)

    def _inputs(self, event: Event) -> Tensor:
        mark = self.embedding(event.mark)
        if not self.options["sinusoids"]:
            return torch.cat([self.scale.features(event.gap), mark], -1)
        # The paper scales times to [0, 10]; with d_t = 4 the frequencies are 1 and 10000^(-2/4).
        time = event.time * (10 / self.conventions.span)
        angle = torch.stack([time, time / 100], -1)
        return torch.cat([angle.sin().to(mark.dtype), angle.cos().to(mark.dtype), mark], -1)


class LogNormMix(CondLogNormMix):
    """Shchur et al. (2020): as `CondLogNormMix`, but the mark does not depend on the gap."""

    mark_head_type = IndependentMarkHead
