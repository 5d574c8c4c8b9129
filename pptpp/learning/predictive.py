"""Scoring a log under a model's posterior."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from pptpp.errors import Error
from pptpp.learning.encoding import Encoded
from pptpp.learning.pieces import Pieces
from pptpp.learning.scoring import STEPS, Scored, scored_batches
from pptpp.protocol import Model, gap_of, hold, priors
from pptpp.protocol.blending import blend
from pptpp.protocol.likelihood import Scores
from pptpp.protocol.priors import Draw

# Scores average over this many draws; fewer where each needs a particle filter.
_DRAWS, _FILTERED_DRAWS = 200, 16
# A draw that has given an event probability 0 weighs nothing, but sums must stay finite.
_IMPOSSIBLE = -1e6


def draws_of(model: Model, most: int | None = None) -> list[Draw]:
    """The draws of the model's posterior, or at `most` so many at even distances."""
    if not model.posterior:
        raise Error(f"{type(model).__name__} has priors and no posterior. Fit it first.")
    count = len(next(iter(model.posterior.values())))
    taken = min(count, most or count)
    posterior = {site: values.to(model.device) for site, values in model.posterior.items()}
    return [
        {site: values[each * count // taken] for site, values in posterior.items()}
        for each in range(taken)
    ]


def predictive_batches(model: Model, data: Encoded, pieces: Pieces) -> Iterator[Scored]:
    """As `scored_batches`; with priors, a case's likelihood is its mean over the posterior."""
    if not priors(model):
        yield from scored_batches(model, data, pieces)
        return
    draws = draws_of(model, _FILTERED_DRAWS if data.latent else _DRAWS)
    for batch in pieces.batches(max(STEPS * 4 // len(model.marks), 1)):
        streams = [_held(model, draw, scored_batches(model, data, batch)) for draw in draws]
        past = data.silence.new_zeros(len(data.ids), len(draws))
        for parts in zip(*streams, strict=True):
            first, scores = parts[0], [part.scores for part in parts]
            case = torch.as_tensor(first.pieces.case, device=past.device)[first.row]
            total = torch.stack([each.total for each in scores], 1).clamp(min=_IMPOSSIBLE)
            # The steps of a case are adjacent and in order, and each weighs the draws for the next.
            before = total.cumsum(0) - total
            log_weight = past[case] + before - before[torch.searchsorted(first.row, first.row)]
            past.index_add_(0, case, total)
            yield replace(first, scores=_blended(model, draws, log_weight, scores))


def _held(model: Model, draw: Draw, batches: Iterator[Scored]) -> Iterator[Scored]:
    """`batches`, with `draw` held only while each is made."""
    while True:
        with hold(model, draw):
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def _blended(model: Model, draws: list[Draw], log_weight: Tensor, scores: list[Scores]) -> Scores:
    def log_survival(gap: Tensor) -> Tensor:
        values = []
        for draw, each in zip(draws, scores, strict=True):
            with hold(model, draw):
                values.append(gap_of(each.sites["gap"]).log_survival(gap))
        return torch.stack(values, 1)

    end, gap, mark = (
        torch.stack([getattr(each, site) for each in scores], 1) for site in ("end", "gap", "mark")
    )
    marks = [each.sites["mark"].probs.expand(len(end), -1) for each in scores]
    timed = "gap" in scores[0].sites
    fields = {
        name: torch.stack([each.fields[name] for each in scores], 1) for name in scores[0].fields
    }
    return blend(
        log_weight, (end, gap, mark), torch.stack(marks, 1), log_survival if timed else None, fields
    )
