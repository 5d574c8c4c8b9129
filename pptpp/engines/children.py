"""What an engine chooses from, and the ways to choose."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pptpp.engines.groups import Groups, systematic, threshold
from pptpp.engines.streams import Streams


@dataclass(frozen=True)
class Kept:
    """The children that live on: one entry each, ordered by run.

    `weight` is the child's own divided by how often it is kept on average. `chance` is 1 for a
    child that was kept for certain, its chance of inclusion if it was sampled without repeats,
    and 0 if it could have been repeated.
    """

    row: Tensor
    mark: Tensor
    weight: Tensor
    chance: Tensor

    def take(self, which: Tensor) -> "Kept":
        return Kept(self.row[which], self.mark[which], self.weight[which], self.chance[which])

    @staticmethod
    def none(like: Tensor) -> "Kept":
        return Kept(like[:0].long(), like[:0].long(), like[:0].double(), like[:0].double())


@dataclass(frozen=True)
class Children:
    """The ways to extend each live path by one mark with the query still open.

    `weight` is [rows, marks]: the probability that a child stands for, and 0 where the query is
    decided. Rows come in `runs`, which are independent repeats or different cases, and the budget
    lets each run keep about `width` children. `score` is `weight` times how much the child is
    expected to matter, for engines that steer. A row is `whole` if no sampling of marks led to it.
    """

    weight: Tensor
    score: Tensor
    runs: Groups
    width: Tensor
    whole: Tensor
    timed: bool
    cases: Groups
    run_cases: Groups
    streams: Streams

    def offsets(self, purpose: str) -> Tensor:
        """One uniform a run."""
        return self.streams.uniforms(purpose, self.run_cases.index, self.run_cases.rank)

    def keep(self, which: Tensor) -> Kept:
        """Keep, whole, the live children where the [rows, marks] mask is true."""
        row, mark = (which & (self.weight > 0)).nonzero(as_tuple=True)
        weight = self.weight[row, mark]
        return Kept(row, mark, weight, torch.ones_like(weight))

    def draw(self, score: Tensor | None = None) -> Kept:
        """One child of each row, drawn in proportion to `score` (by default, to its weight).

        The estimate is unbiased if `score` is positive wherever `weight` is.
        """
        score = self.weight if score is None else score * (self.weight > 0)
        total = score.cumsum(1)
        uniform = self.streams.uniforms("draw", self.cases.index, self.cases.rank)
        mark = torch.searchsorted(total, (uniform * total[:, -1])[:, None])[:, 0]
        row = (total[:, -1] > 0).nonzero()[:, 0]
        mark = mark[row]
        chance = score[row, mark] / total[row, -1]
        return Kept(row, mark, self.weight[row, mark] / chance, chance)

    def sample(self, score: Tensor | None = None, *, repeats: bool = False) -> Kept:
        """`width` children of each run, picked systematically in proportion to `score`.

        Without `repeats`, a child that deserves more than one pick is kept once, whole.
        """
        score = self.weight if score is None else score
        if repeats:
            level = self.runs.sum(score.sum(1)) / self.width
        else:
            level = threshold(self.runs, score, self.width)
        chance = score / level.nan_to_num(torch.inf).clamp(min=1e-300)[self.runs.index, None]
        if not repeats:
            chance.clamp_(max=1)
        row, mark = systematic(self.runs, chance, self.offsets("sample"))
        chance = chance[row, mark]
        kept = Kept(row, mark, self.weight[row, mark] / chance, chance * (not repeats))
        return kept.take(chance > 0)

    def thin(self, kept: Kept, width: Tensor) -> Kept:
        """Shed light children, without bias, from each run that has more than `width`."""
        runs = Groups(self.runs.index[kept.row], self.runs.count)
        crowded = runs.sizes > width
        if not crowded.any():
            return kept
        level = threshold(runs, kept.weight[:, None], width)[runs.index]
        chance = (kept.weight / level.clamp(min=1e-300)).clamp(max=1)
        chance = torch.where(crowded[runs.index], chance, 1.0)
        which, _ = systematic(runs, chance[:, None], self.offsets("thin"))
        kept, chance = kept.take(which), chance[which]
        return Kept(kept.row, kept.mark, kept.weight / chance, kept.chance * chance)

    def merge(self, parts: Sequence[Kept]) -> Kept:
        """Several selections as one."""
        fields = zip(*((p.row, p.mark, p.weight, p.chance) for p in parts), strict=True)
        kept = Kept(*map(torch.cat, fields))
        return kept.take(self.runs.index[kept.row].argsort(stable=True))
