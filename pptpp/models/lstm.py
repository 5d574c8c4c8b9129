"""A model of marks alone, as in Boyd et al. (2022)."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
from torch import Tensor, nn

from pptpp.models.encoders import LSTMEncoder, Memory
from pptpp.models.endings import last_mark, mark_before, no_mark, sample_end
from pptpp.models.heads import EndHead
from pptpp.protocol import Cases, Event, Histories, Model


class MarkLSTM(Model):
    """An LSTM over marks or characters that ignores time. The default sizes are the paper's."""

    fit_options: ClassVar[Mapping[str, Any]] = {"learning_rate": 0.005, "window": 128}

    def __init__(
        self,
        marks: Sequence[str],
        unit: str | None = None,
        *,
        width: int = 128,
        layers: int = 2,
        embedding: int = 64,
    ) -> None:
        super().__init__(marks)
        self.options = {"width": width, "layers": layers, "embedding": embedding}
        self.embedding = nn.Embedding(len(self.marks), embedding)
        self.encoder = LSTMEncoder(embedding, width, layers)
        self.end_head = EndHead(width)
        self.mark_head = nn.Linear(width, len(self.marks))

    def start(self, cases: Cases) -> Memory:
        return *self.encoder.start(len(cases), self.embedding.weight), no_mark(self, len(cases))

    def emit(self, state: Memory) -> None:
        if self.conventions.endings:
            sample_end(self, self.end_head(state[0]), state[-1])
        pyro.sample("mark", dist.Categorical(logits=self.mark_head(state[0])))

    def update(self, state: Memory, event: Event) -> Memory:
        return *self.encoder.step(state[:-1], self.embedding(event.mark)), event.mark

    def absorb(self, histories: Histories) -> Memory:
        memory = self.encoder.absorb(self.embedding(histories.events.mark), histories.length)
        return *memory, last_mark(self, histories)

    def unroll(self, histories: Histories, case: Tensor, position: Tensor) -> Memory:
        vector = self.encoder.unroll(self.embedding(histories.events.mark))[case, position]
        return vector, mark_before(self, histories, case, position)
