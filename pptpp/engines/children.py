"""What an engine chooses from, and the ways to choose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pptpp.montecarlo import SILVER, Groups, Streams, systematic, threshold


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
    random: bool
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

    def sample(self, score: Tensor | None = None) -> Kept:
        """`width` children of each run, spread in proportion to `score`, or to their weight.

        A child that deserves more than one pick is kept once, whole; but where the next step is
        `random` anyway, each repeat gets a gap of its own, so it is repeated.
        """
        if score is not self.score:
            score = self.weight if score is None else score * (self.weight > 0)
        return self._spread(score) if self.random else self._sift(score)

    def _sift(self, score: Tensor) -> Kept:
        level = threshold(self.runs, score, self.width).nan_to_num(torch.inf).clamp(min=1e-300)
        chance = (score / level[self.runs.index, None]).clamp_(max=1)
        row, mark = systematic(self.runs, chance, self.offsets("sample"))
        chance = chance[row, mark]
        return Kept(row, mark, self.weight[row, mark] / chance, chance).take(chance > 0)

    def _spread(self, score: Tensor) -> Kept:
        """Rows first, so that each has as many children as it should, then marks on a lattice."""
        runs, total = self.runs, score.cumsum(1)
        level = (runs.sum(total[:, -1]) / self.width).nan_to_num(torch.inf).clamp(min=1e-300)
        row, _ = systematic(runs, total[:, -1:] / level[runs.index, None], self.offsets("sample"))
        row = row[total[row, -1] > 0]
        picks, total = Groups(runs.index[row], runs.count), total.index_select(0, row)
        along = picks.lattice(self.offsets("mark"), SILVER) * total[:, -1]
        mark = torch.searchsorted(total, along[:, None])[:, 0]
        weight = self.weight[row, mark] / score[row, mark] * level[picks.index]
        # In order of mark, neighbours are alike, which is what the next step's lattices rely on.
        order = (picks.index * score.shape[1] + mark).argsort(stable=True)
        return Kept(row, mark, weight, torch.zeros_like(weight)).take(order)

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

    def by_case(self) -> "Children":
        """These children with each case as one run."""
        each = Groups(torch.arange(self.cases.count, device=self.weight.device), self.cases.count)
        return replace(self, runs=self.cases, run_cases=each, streams=self.streams.at("case"))

    def merge(self, parts: Sequence[Kept]) -> Kept:
        """Several selections as one."""
        fields = zip(*((p.row, p.mark, p.weight, p.chance) for p in parts), strict=True)
        kept = Kept(*map(torch.cat, fields))
        return kept.take(self.runs.index[kept.row].argsort(stable=True))
