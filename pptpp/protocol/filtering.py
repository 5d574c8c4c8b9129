"""The likelihood of a model with latent sites, by a bootstrap particle filter on each case.

Its gradient is that of Ścibior and Wood (2021), "Differentiable particle filtering without
modifying the forward pass": a draw adds `x - x.detach()` to a particle's log weight, where x is the
draw's log probability. That changes no value, and makes the gradient consistent.
"""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pptpp.protocol.blending import blend
from pptpp.protocol.gaps import gap_of
from pptpp.protocol.likelihood import Scores, Steps, score, steps_of
from pptpp.protocol.model import Model
from pptpp.protocol.records import Record
from pptpp.protocol.sites import per_row

TRAINING_PARTICLES, SCORING_PARTICLES = 64, 512
# A log-likelihood that is expected to be too low by more than this for each event earns a warning.
_BIAS = 0.02


class _Drawn(per_row):
    """Draws latent sites out of sight of other handlers, and sums their part in the gradient."""

    def __init__(self, rows: int) -> None:
        super().__init__(rows)
        self.score: Any = 0.0

    def _pyro_sample(self, msg: Any) -> None:
        super()._pyro_sample(msg)
        msg["stop"] = True

    def _pyro_post_sample(self, msg: Any) -> None:
        if torch.is_grad_enabled() and not (msg["is_observed"] or msg["fn"].has_rsample):
            log_prob = msg["fn"].log_prob(msg["value"]).reshape(self.rows, -1).sum(1)
            self.score = self.score + log_prob - log_prob.detach()


def filtered(model: Model, record: Record) -> Iterator[tuple[Tensor, Tensor, Steps, Scores]]:
    """As `score_all` gives them, the scored steps of one position after another."""
    count = TRAINING_PARTICLES if model.training else SCORING_PARTICLES
    histories, wanted = record.histories, steps_of(model, record).scored
    # Events that are not scored still say what the latent sites were.
    every = steps_of(model, replace(record, context=record.context * 0))
    case = torch.arange(len(histories.length), device=histories.length.device)
    with _Drawn(len(case) * count) as drawn:
        state = model.start(histories.cases.take(case.repeat_interleave(count)))
    log_weight = record.silence.new_zeros(len(case) * count)
    variance = 0.0
    for position in range(wanted.shape[1]):
        log_weight = (log_weight.flatten() + drawn.score).view(-1, count)
        steps = every.take(case.repeat_interleave(count), position)
        scores = score(model, state, steps, record.resolution)
        if (kept := wanted[case, position]).any():
            row, blended = case[kept], _blended(log_weight, scores, kept)
            yield row, torch.full_like(row, position), every.take(row, position), blended
        log_weight = (log_weight + scores.total.view(-1, count)).log_softmax(1)
        going = position < histories.length[case]
        # The halves are separate filters, so the gap between their likelihoods shows the noise.
        halves = log_weight.detach()[~going].unflatten(1, (2, count // 2)).logsumexp(2)
        variance += float(halves.diff().square().clamp(max=100).sum()) / 4
        if not going.any():
            break
        parent, log_weight = _resampled(log_weight[going])
        rows, case = (going.nonzero() * count + parent).flatten(), case[going]
        event = histories.event(case.repeat_interleave(count), position)
        with _Drawn(len(rows)) as drawn:
            state = model.update(model.select(state, rows), event)
    if not model.training and variance / 2 > _BIAS * int(every.scored.sum()):
        warnings.warn(
            f"Few draws of the latent sites of {type(model).__name__} explain the events, so its "
            "likelihood is noisy and too low. Draw them with the help of the event in update.",
            stacklevel=1,
        )


def _resampled(log_weight: Tensor) -> tuple[Tensor, Tensor]:
    """Each particle's parent and log weight, once each half that has grown uneven is resampled."""
    size = log_weight.shape[1] // 2
    halves, own = log_weight.view(-1, size), torch.arange(size, device=log_weight.device)
    chance = halves.detach().softmax(1)
    uneven = chance.square().sum(1, keepdim=True) > 2 / size
    shares = (own + torch.rand_like(chance[:, :1])) / size
    picks = torch.searchsorted(chance.cumsum(1), shares, right=True).clamp(max=size - 1)
    parent = torch.where(uneven, picks, own)
    inherited = halves.gather(1, parent)
    mean = halves.detach().logsumexp(1, keepdim=True) - math.log(size)
    weights = inherited + torch.where(uneven, mean - inherited.detach(), 0.0)
    first = own.new_tensor([0, size]).repeat_interleave(size)
    return first + parent.view_as(log_weight), weights.view_as(log_weight)


def _blended(log_weight: Tensor, scores: Scores, kept: Tensor) -> Scores:
    def by_case(values: Tensor) -> Tensor:
        return values.unflatten(0, log_weight.shape)[kept]

    def log_survival(gap: Tensor) -> Tensor:
        gaps = gap.new_ones(len(kept)).masked_scatter(kept, gap)
        each = gaps.repeat_interleave(log_weight.shape[1])
        return by_case(gap_of(scores.sites["gap"]).log_survival(each))

    return blend(
        log_weight[kept],
        (by_case(scores.end), by_case(scores.gap), by_case(scores.mark)),
        by_case(scores.sites["mark"].probs.expand(log_weight.numel(), -1)),
        log_survival if "gap" in scores.sites else None,
    )
