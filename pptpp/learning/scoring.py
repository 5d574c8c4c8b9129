"""Scoring a log under a model, batch by batch."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from pptpp.errors import Error, quoted
from pptpp.learning.encoding import Encoded
from pptpp.learning.pieces import Pieces
from pptpp.protocol import Model, Record
from pptpp.protocol.filtering import filtered
from pptpp.protocol.likelihood import Scores, Steps, score, score_all, steps_of

# A batch holds about this many steps, or fewer if that would be more mark probabilities than this.
STEPS, PROBABILITIES = 4096, 2_000_000


@dataclass(frozen=True)
class Scored:
    """Some steps and their scores. Row `i` is step `position[i]` of the piece `row[i]`."""

    pieces: Pieces
    row: Tensor
    position: Tensor
    steps: Steps
    scores: Scores


def scored_batches(model: Model, data: Encoded, pieces: Pieces) -> Iterator[Scored]:
    """Every scored step of `pieces`, once."""
    if not len(pieces):
        return
    kind = type(model)
    # An opaque state, such as a key-value cache, may be too large to keep for every step at once.
    stepwise = kind.select is not Model.select and kind.unroll is Model.unroll
    size = max(min(STEPS, PROBABILITIES // len(model.marks)), 1)
    for batch in pieces.batches(size):
        record = data.pad(batch)
        if record.latent:
            yield from (Scored(batch, *scored) for scored in filtered(model, record))
        elif stepwise:
            yield from _stepwise(model, batch, record)
        elif batch.scored.sum() > 2 * size and kind.select is Model.select:
            yield from _sliced(model, batch, record, size)
        elif scored := score_all(model, record):
            yield Scored(batch, *scored)


def _sliced(model: Model, batch: Pieces, record: Record, size: int) -> Iterator[Scored]:
    """A long case's states come at once, and its far larger distributions `size` at a time."""
    every = steps_of(model, record)
    row, position = every.scored.nonzero(as_tuple=True)
    state = model.unroll(record.histories, row, position)
    for at in torch.arange(len(row), device=row.device).split(size):
        steps = every.take(row[at], position[at])
        scores = score(model, model.select(state, at), steps, record.resolution)
        yield Scored(batch, row[at], position[at], steps, scores)


def _stepwise(model: Model, batch: Pieces, record: Record) -> Iterator[Scored]:
    every, histories = steps_of(model, record), record.histories
    state = model.start(histories.cases)
    for position, scored in enumerate(every.scored.unbind(1)):
        if len(row := scored.nonzero()[:, 0]):
            steps = every.take(row, position)
            scores = score(model, model.select(state, row), steps, record.resolution)
            yield Scored(batch, row, row * 0 + position, steps, scores)
        if position < histories.events.mark.shape[1]:
            state = model.update(state, histories.event(slice(None), position))


def check_finite(model: Model, data: Encoded, batch: Scored) -> None:
    """Raise, naming the case and the event, if the model gives a step no finite likelihood."""
    bad = ~batch.scores.total.isfinite()
    if not bad.any():
        return
    at = int(bad.nonzero()[0])
    row, step = int(batch.row[at]), batch.steps.take(at)
    site = next(s for s in ("end", "gap", "mark") if not getattr(batch.scores, s)[at].isfinite())
    value = float(getattr(batch.scores, site)[at])
    number = int(batch.pieces.begin[row]) + int(batch.position[at])
    what = f"{'the ending' if step.finished else 'the silence'} after event {number}"
    if step.event:
        what = f"event {number + 1} ({quoted(model.marks[int(step.mark)])})"
    raise Error(
        f"{type(model).__name__} gives {'probability 0' if value < 0 else f'the score {value}'} to "
        f"{what} of case {quoted(data.ids[batch.pieces.case[row]])}, at the site {quoted(site)}."
        + (" If that case is still open, read the log with until=." * bool(step.finished))
    )
