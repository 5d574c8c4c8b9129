"""A field's distribution for each mark in the training log, smoothed, and its scores."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from pptpp.protocol.conventions import FieldSummary
from pptpp.protocol.fields import Kind

# The probability of a level that no training event had, or of a number beyond its tails.
UNHEARD = 1e-9
# The logit of having a field, for a mark that always did. It is finite, as a later log may differ.
ALWAYS = 20.0


def unfitted(kinds: Mapping[str, Kind], marks: tuple[str, ...]) -> tuple[FieldSummary, ...]:
    """The summaries by which a model works before it is fitted: any level, and 0 or 1."""
    shares = (1.0,) * len(marks)
    return tuple(
        FieldSummary(name, marks, shares, ((1.0,) * len(kind),))
        if isinstance(kind, tuple)
        else FieldSummary(name, marks, shares, ((0.0, 1.0, 1.0, 0.0),), 1.0, (-1, 0, 1, 2, 3))
        for name, kind in kinds.items()
    )


def rows_of(summary: FieldSummary, marks: Sequence[str]) -> Tensor:
    """[marks]: each mark's row of `summary.counts`."""
    rows = {mark: min(at, len(summary.counts) - 1) for at, mark in enumerate(summary.marks)}
    return torch.tensor([rows.get(mark, 0) for mark in marks])


def has_logits(summary: FieldSummary, marks: Sequence[str]) -> Tensor:
    """[marks]: the logit of the share of each mark's events that have the field."""
    shares = dict(zip(summary.marks, summary.shares, strict=True))
    logits = torch.tensor([shares.get(mark, 0.0) for mark in marks], dtype=torch.float64).logit()
    return logits.clamp(-ALWAYS, ALWAYS)


def smoothed(summary: FieldSummary) -> Tensor:
    """[rows, columns]: probabilities from `summary.counts`, none of them 0.

    Each row is drawn towards the whole log's counts, for a number within the row's own range. For
    a category those are in turn drawn towards equal chances.
    """
    counts = torch.tensor(summary.counts, dtype=torch.float64)
    seen, whole = counts >= 1, counts.sum(0, keepdim=True)
    if summary.edges:
        tail = (counts > 0) & ~seen
        within = seen.cummax(1).values & seen.flip(1).cummax(1).values.flip(1)
        reach = torch.where(within | tail, 1.0, (counts.sum(1, keepdim=True) + 1) ** -2)
        chances = _drawn(counts, whole * reach, (whole - 1) * reach)[0]
    else:
        even = (whole > 0).double()
        chances = _drawn(counts, *_drawn(whole, even, even))[0]
    return (chances + UNHEARD) / (1 + UNHEARD * counts.shape[1])


def _drawn(counts: Tensor, prior: Tensor, without: Tensor) -> tuple[Tensor, Tensor]:
    """(counts + α prior) / (n + α), and the same for each column with one of its values left out.

    `without` is the `prior` after that, on the same scale. Each row gets the α under which the
    values left out are likeliest.
    """
    prior, without = (each / prior.sum(1, keepdim=True) for each in (prior, without))
    sizes, weights = counts.sum(1, keepdim=True), 2 ** torch.arange(-6.0, 21).double()
    alpha = weights[:, None, None]
    left_out = (counts - 1 + alpha * without).clamp(min=0) / (sizes - 1 + alpha)
    best = (counts.floor() * (left_out + UNHEARD).log()).sum(2).argmax(0)
    alpha = weights[best, None]
    return (counts + alpha * prior) / (sizes + alpha), left_out[best, torch.arange(len(best))]


def survival(summary: FieldSummary) -> Tensor:
    """[bins]: the share of the log's values above the middle of each bin, off 0 and 1."""
    counts = torch.tensor(summary.counts, dtype=torch.float64).sum(0)
    size = counts.sum() + 1
    return (counts.flip(0).cumsum(0).flip(0) - counts / 2 + 0.5) / size


def normal_scores(summary: FieldSummary) -> Tensor:
    """[bins]: the standard normal quantile of each bin's middle."""
    return -torch.special.ndtri(survival(summary))
