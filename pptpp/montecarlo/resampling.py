"""Systematic resampling within groups of rows, and the chances that make it optimal."""

import torch
from torch import Tensor

from pptpp.montecarlo.groups import Groups


def threshold(groups: Groups, score: Tensor, width: Tensor) -> Tensor:
    """Each group's c with Σ min(1, score / c) = `width`; `score` is [rows, columns].

    Keeping with these chances has the least variance (Fearnhead and Clifford 2003). The search
    falls towards c from above, so the expected count never passes `width`.
    """
    fits = groups.sum((score > 0).sum(1)) <= width
    level = torch.where(fits, 0.0, groups.sum(score.sum(1)) / width.clamp(min=1e-300))
    for _ in range(32):
        heavy = score > level[groups.index, None]
        light = groups.sum(score.masked_fill(heavy, 0).sum(1))
        lower = (light / (width - groups.sum(heavy.sum(1))).clamp(min=1e-300)).minimum(level)
        # Frozen once it moves little, so that one group's level does not depend on the others.
        moves = (lower < 0.99 * level) & (lower > 0)
        if not moves.any():
            break
        level = torch.where(moves, lower, level)
    return level


def locate(groups: Groups, mass: Tensor, group: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    """The (row, column) that lies `share` of the way through the `mass` of each `group`.

    `mass` is [rows, columns], of like size in every group, and is laid out column by column: with
    marks as columns, neighbours are paths with the same recent marks, which is what makes evenly
    spaced shares a good sample.
    """
    rows, columns = mass.shape
    total = mass.new_zeros(rows * columns + 1)
    total[1:].view(columns, rows).copy_(mass.T)
    total.cumsum_(0)
    if groups.count == 1:
        target = share * total[-1]
    elif columns == 1:
        edges = total[groups.edges]
        target = edges[group].lerp(edges[group + 1], share)
    else:
        edges = total[groups.edges[:, None] + rows * torch.arange(columns, device=mass.device)]
        through = edges.diff(dim=0).flatten().cumsum(0)
        ends = through[columns - 1 :: columns]
        begins = torch.cat([ends.new_zeros(1), ends[:-1]])
        along = begins[group] + share * (ends - begins)[group]
        cell = torch.searchsorted(through, along).clamp(group * columns, (group + 1) * columns - 1)
        target = edges[1:].flatten()[cell] - (through[cell] - along)
    place = (torch.searchsorted(total, target) - 1).clamp(0, rows * columns - 1)
    return place % rows, place // rows


def systematic(groups: Groups, chance: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    """Pick each (row, column) `chance` times on average, with one uniform `offset` a group."""
    expected = groups.sum(chance.sum(1))
    picks = Groups.of_sizes((expected - offset).ceil().clamp(min=0).long())
    share = (offset[picks.index] + picks.rank) / expected[picks.index]
    return locate(groups, chance, picks.index, share)
