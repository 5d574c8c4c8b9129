"""All that a recurrent model needs in order to draw fields and to learn from them."""

from dataclasses import replace

import pyro
import torch
from torch import Tensor, nn

from pptpp.models.fields import lasso, marginals
from pptpp.models.fields.clues import Clues, Known
from pptpp.models.fields.heads import FieldHeads
from pptpp.protocol import Cases, Event, Histories, Model, Record
from pptpp.protocol.fields import blanked

# Training hides the values of the first events of this share of cases.
_HIDDEN = 0.05
# The strength of the penalty on reading values.
_LASSO = 0.12


class FieldParts(nn.Module):
    """The parts for the fields of `model`, whose state then holds a `Known`.

    An event's values become `embedding` numbers, to be added to its mark's, and all values so far
    become `size` numbers for the model's heads. The heads of fields read `context` numbers of the
    model's, but do not train them, so that those stay a model of times and marks.
    """

    def __init__(self, model: Model, embedding: int, context: int, hidden: int) -> None:
        super().__init__()
        marks, conventions = model.marks, model.conventions
        summaries = conventions.fields or marginals.unfitted(model.fields, marks)
        self.clues, self.size = Clues(marks, summaries, conventions), hidden // 2 + 1
        self.of_event = lasso.Sparse(self.clues.inputs, embedding, _LASSO)
        self.of_summary = lasso.Sparse(self.clues.size, self.size, _LASSO)
        self.heads = FieldHeads(marks, summaries, context + self.clues.size, hidden)

    def start(self, rows: int) -> Known:
        """What is known before any event."""
        return self.clues.start(rows)

    def step(self, known: Known, event: Event) -> tuple[Known, Tensor]:
        """What is known after `event`, and the embedding of its values."""
        known, inputs = self.clues.step(known, event)
        return known, self.of_event(inputs)

    def unroll(self, histories: Histories, case: Tensor, position: Tensor) -> tuple[Known, Tensor]:
        """What is known after the first `position` events of `case`, and each event's embedding."""
        events = _partly_hidden(histories) if self.training else histories.events
        known, inputs = self.clues.unroll(events, case, position)
        return known, self.of_event(inputs)

    def read(self, known: Known) -> Tensor:
        """[rows, size]: what the values so far say of the next ending, gap and mark."""
        return self.of_summary(known.summary)

    def emit(self, known: Known, context: list[Tensor], mark: Tensor) -> None:
        """Sample the fields of an event with this `mark`. The `context` comes in parts."""
        inputs = torch.cat([*(part.detach() for part in context), known.summary], 1)
        self.heads(self.clues, known.ledger, inputs, mark)

    def penalise(self, data: Record | Cases, weight: float) -> None:
        """In training, add the lasso's penalty to a program that scores `data` `weight` times."""
        if self.training and isinstance(data, Record):
            events = weight * float((data.histories.length - data.context).sum())
            pyro.factor("lasso", -lasso.penalty(self, events))


def _partly_hidden(histories: Histories) -> Event:
    """Hiding values teaches a model what to say of a history that is given without them."""
    events, length = histories.events, histories.length
    # The hidden cases' draws are uniform again, and say how much of each is hidden.
    draw = torch.rand(len(length), device=length.device) / _HIDDEN
    hidden = (draw < 1) * draw * length
    shown = torch.arange(events.mark.shape[1], device=length.device) >= hidden[:, None]
    fields = {name: blanked(values, shown) for name, values in events.fields.items()}
    return replace(events, fields=fields)
