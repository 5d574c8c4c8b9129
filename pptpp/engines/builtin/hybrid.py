"""A beam, and importance sampling of exactly what the beam leaves out (Boyd et al. 2022)."""

import torch

from pptpp.engines.budget.allocation import Search
from pptpp.engines.children import Children, Kept
from pptpp.engines.engine import Engine, Selection
from pptpp.montecarlo import threshold

# With time each run has its own gaps, which are most of the noise, so runs are narrow.
_TIMED_WIDTH = 6
# Two draws are the fewest that show their own spread.
_FEWEST_DRAWS = 2


class Hybrid(Selection):
    """Searches and samples in one pass, so the samples reuse the beam's prefixes.

    A child stays in the beam while it is heavier than one sample would be. Samples are drawn
    independently from the children that fall out, and each goes on by one child a step.
    """

    def select(self, children: Children) -> Kept:
        runs, width = children.runs, children.width
        searched = children.weight * children.particles.whole[:, None]
        drawn = children.draw(children.weight - searched, width + torch.inf)
        # A sampled path needs one place whatever its weight, so it enters as a single child.
        rivals = searched.index_put((drawn.row, drawn.mark), drawn.weight)
        level = threshold(runs, rivals, (width - _FEWEST_DRAWS).clamp(min=1e-9))[runs.index, None]
        beam = children.keep(searched > level)
        fallen = searched.masked_fill(searched > level, 0)

        room = width - runs.sum(((searched > level).sum(1)).double())
        fallen_mass = runs.sum(fallen.sum(1))
        open_mass = fallen_mass + runs.sum((children.weight - searched).sum(1))
        fair = (room * fallen_mass / open_mass.clamp(min=1e-300) + 1e-6).floor()
        count = fair.maximum(room.floor().clamp(1, _FEWEST_DRAWS)) * (fallen_mass > 0)
        fresh = children.multinomial(count, fallen)
        # When there is room for less than one path, old and new samples compete for it.
        scarce = room - count < 1
        drawn = children.thin(drawn, torch.where(scarce, torch.inf, room - count))
        sampled = children.merge([drawn, fresh])
        return children.merge([beam, children.thin(sampled, torch.where(scarce, room, torch.inf))])


HYBRID = Engine(selection=Hybrid(), allocation=Search(_TIMED_WIDTH))
