"""Scoring a log under a model, batch by batch."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from pptpp.errors import Error, quoted
from pptpp.learning.encoding import Encoded
from pptpp.learning.pieces import Pieces
from pptpp.protocol import Model
from pptpp.protocol.fields import has_value
from pptpp.protocol.filtering import filtered
from pptpp.protocol.likelihood import Scores, Steps, score_all

# A batch holds about this many steps, or fewer if that would be more probabilities than this.
STEPS, PROBABILITIES = 4096, 2_000_000


@dataclass(frozen=True)
class Scored:
    """Some steps and their scores. Row `i` is step `position[i]` of the piece `row[i]`."""

    pieces: Pieces
    row: Tensor
    position: Tensor
    steps: Steps
    scores: Scores


def batch_steps(model: Model) -> int:
    """How many steps are scored at once."""
    levels = sum(len(kind) for kind in model.fields.values() if isinstance(kind, tuple))
    return max(min(STEPS, PROBABILITIES // (len(model.marks) + levels)), 1)


def scored_batches(model: Model, data: Encoded, pieces: Pieces) -> Iterator[Scored]:
    """Every scored step of `pieces`, once."""
    if not len(pieces):
        return
    size = batch_steps(model)
    for batch in pieces.batches(size):
        record = data.pad(batch)
        parts = filtered(model, record) if record.latent else score_all(model, record, size)
        yield from (Scored(batch, *part) for part in parts)


def check_finite(model: Model, data: Encoded, batch: Scored) -> None:
    """Raise, naming the case and the event, if the model gives a step no finite likelihood."""
    bad = ~batch.scores.total.isfinite()
    if not bad.any():
        return
    at = int(bad.nonzero()[0])
    row, step = int(batch.row[at]), batch.steps.take(at)
    scores = batch.scores
    parts = {"end": scores.end, "gap": scores.gap, "mark": scores.mark, **scores.fields}
    site = next((name for name, part in parts.items() if not part[at].isfinite()), "start")
    value = float(parts.get(site, scores.total)[at])
    number = int(batch.pieces.begin[row]) + int(batch.position[at])
    what = f"{'the ending' if step.finished else 'the silence'} after event {number}"
    if step.event:
        what = f"event {number + 1} ({quoted(model.marks[int(step.mark)])})"
    if site in model.fields:
        what += f", with {_value(model, site, step.fields[site])},"
    raise Error(
        f"{type(model).__name__} gives {'probability 0' if value < 0 else f'the score {value}'} to "
        f"{what} of case {quoted(data.ids[batch.pieces.case[row]])}, at the site {quoted(site)}."
        + (" If that case is still open, read the log with until=." * bool(step.finished))
    )


def _value(model: Model, name: str, value: Tensor) -> str:
    kind = model.fields[name]
    if not has_value(value):
        return "no value"
    return f"the value {quoted(kind[int(value)]) if isinstance(kind, tuple) else f'{value:.12g}'}"
