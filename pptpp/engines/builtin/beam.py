"""Beam search: the heaviest paths give a lower bound (Boyd et al. 2022)."""

from dataclasses import dataclass
from numbers import Integral, Real

import torch
from torch import Tensor

from pptpp.engines.budget.allocation import Search
from pptpp.engines.children import Children, Kept
from pptpp.engines.engine import Engine, Selection
from pptpp.errors import Error

# With time each run has its own gaps, and many narrow beams beat a few wide ones.
_TIMED_WIDTH = 32


class Beam(Engine):
    """Keeps the heaviest children at each step, as many as the budget allows.

    To keep fewer, give one of: a fixed `width`; a `coverage`, the share of each step's open
    probability to keep; or `tail_split`, which cuts where head and tail are each most even.
    """

    def __init__(
        self, width: int | None = None, coverage: float | None = None, tail_split: bool = False
    ) -> None:
        if (width is not None) + (coverage is not None) + tail_split > 1:
            raise Error("Give Beam only one of width, coverage and tail_split.")
        if width is not None and not (isinstance(width, Integral) and width >= 1):
            raise Error(f"A beam's width is a whole number from 1, not {width!r}.")
        if coverage is not None and not (isinstance(coverage, Real) and 0 < coverage <= 1):
            raise Error(f"A beam's coverage is above 0 and at most 1, not {coverage!r}.")
        selection = Heaviest(width, coverage, tail_split)
        super().__init__(selection=selection, allocation=Search(width or _TIMED_WIDTH), name="beam")


@dataclass(frozen=True)
class Heaviest(Selection):
    """The selection of a `Beam`."""

    width: int | None
    coverage: float | None
    tail_split: bool

    unbiased = False

    def select(self, children: Children) -> Kept:
        runs, marks = children.runs, children.weight.shape[1]
        padded = children.weight.new_zeros(runs.count, int(runs.sizes.max()), marks)
        padded[runs.index, runs.rank] = children.weight
        padded = padded.flatten(1)
        count = children.width.floor().clamp(1, self.width or padded.shape[1])
        top, place = padded.topk(min(int(count.max()), padded.shape[1]))
        rank = torch.arange(top.shape[1], device=top.device)
        if self.coverage is not None:
            needed = self.coverage * padded.sum(1, keepdim=True)
            count = count.minimum((top.cumsum(1) < needed).sum(1) + 1)
        if self.tail_split:
            spread = _spread_of_splits(padded, top).masked_fill(rank >= count[:, None], torch.inf)
            count = spread.argmin(1) + 1
        run, column = ((rank < count[:, None]) & (top > 0)).nonzero(as_tuple=True)
        place, weight = place[run, column], top[run, column]
        return Kept(
            runs.edges[run] + place // marks, place % marks, weight, weight.new_ones(len(run))
        )


def _spread_of_splits(weights: Tensor, top: Tensor) -> Tensor:
    """Variance of the head plus variance of the tail, for a cut after each of the `top`."""
    scale = top[:, :1].clamp(min=1e-300)
    weights, top = weights / scale, top / scale
    head = (torch.ones_like(top).cumsum(1), top.cumsum(1), top.square().cumsum(1))
    whole = ((weights > 0).sum(1), weights.sum(1), weights.square().sum(1))
    tail = [total[:, None] - part for total, part in zip(whole, head, strict=True)]
    head_spread, tail_spread = (
        squares / count.clamp(min=1) - (total / count.clamp(min=1)).square()
        for count, total, squares in (head, tail)
    )
    return (head_spread + tail_spread).masked_fill(top == 0, torch.inf)
