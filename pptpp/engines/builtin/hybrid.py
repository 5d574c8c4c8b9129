"""A beam, and importance sampling of exactly what the beam leaves out (Boyd et al. 2022)."""

from dataclasses import replace

import torch
from torch import Tensor

from pptpp.engines.children import Children, Kept
from pptpp.engines.engine import Engine
from pptpp.montecarlo import Groups, locate, threshold
from pptpp.protocol import Sites

# With time each repeat has its own gaps, which are most of the noise, so repeats are narrow.
TIMED_WIDTH = 6


class Hybrid(Engine):
    """Searches and samples in one pass, so the samples reuse the beam's prefixes.

    A child stays in the beam while it is heavier than one sample would be. Samples are drawn
    independently from the children that fall out, and go on as in `Importance`.
    """

    _paces = True

    def select(self, children: Children) -> Kept:
        runs, width = children.runs, children.width
        searched = children.weight * children.whole[:, None]
        drawn = children.draw(children.weight - searched)
        # A sampled path needs one place whatever its weight, so it enters as a single child.
        rivals = searched.index_put((drawn.row, drawn.mark), drawn.weight)
        level = threshold(runs, rivals, (width - 2).clamp(min=1e-9))[runs.index, None]
        beam = children.keep(searched > level)
        fallen = searched.masked_fill(searched > level, 0)

        room = width - runs.sum(((searched > level).sum(1)).double())
        fallen_mass = runs.sum(fallen.sum(1))
        open_mass = fallen_mass + runs.sum((children.weight - searched).sum(1))
        fair = (room * fallen_mass / open_mass.clamp(min=1e-300) + 1e-6).floor()
        # Two draws are the fewest that show their own spread.
        count = fair.maximum(room.floor().clamp(1, 2)) * (fallen_mass > 0)
        fresh = _draw_independently(children, fallen, fallen_mass, count.long())
        # When there is room for less than one path, old and new samples compete for it.
        scarce = room - count < 1
        drawn = children.thin(drawn, torch.where(scarce, torch.inf, room - count))
        sampled = children.merge([drawn, fresh])
        return children.merge([beam, children.thin(sampled, torch.where(scarce, room, torch.inf))])

    def _layout(self, size: Tensor, sites: Sites, guided: bool) -> tuple[Tensor, Tensor]:
        one = torch.ones_like(size)
        return ((size // TIMED_WIDTH).maximum(size.clamp(max=8)) if sites.random else one), one


def _draw_independently(children: Children, weight: Tensor, mass: Tensor, count: Tensor) -> Kept:
    picks = Groups.of_sizes(count)
    cases = replace(children.cases, index=children.run_cases.index[picks.index])
    uniform = children.streams.uniforms("fallen", cases.index, cases.rank)
    share = weight / mass.clamp(min=1e-300)[children.runs.index, None]
    row, mark = locate(children.runs, share, picks.index, uniform)
    return Kept(row, mark, (mass / count)[picks.index], torch.zeros_like(uniform))
