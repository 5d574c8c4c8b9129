"""Keep heavy children whole and sample the light ones systematically, steered by a look-ahead."""

import torch
from torch import Tensor

from pptpp.engines.budget.allocation import Allocation
from pptpp.engines.children import Children, Kept
from pptpp.engines.engine import Engine, Proposal, Selection
from pptpp.engines.population import Population
from pptpp.montecarlo import GOLDEN
from pptpp.protocol import Sites
from pptpp.protocol.transition import NextGap


class Lattice(Proposal):
    """Gaps from the model, spread evenly over any few neighbouring particles."""

    def draw(self, particles: Population, gap: NextGap) -> tuple[Tensor, float]:
        return gap.draw(particles.runs.lattice(particles.offsets("gap"), GOLDEN)), 1.0


class Tree(Selection):
    """Optimal resampling (Fearnhead and Clifford 2003) over particles × marks."""

    looks_ahead = True

    def select(self, children: Children) -> Kept:
        return children.sample(children.score)


class Roots(Allocation):
    """Where copies of a particle would stay alike, each run starts from one."""

    def layout(self, size: Tensor, sites: Sites, foreseen: bool) -> tuple[Tensor, Tensor]:
        runs, rows = super().layout(size, sites, foreseen)
        if sites.random:
            return runs, rows
        # The look-ahead's gain grows with the width, so one run and its residuals beat repeats.
        return torch.ones_like(size) if foreseen else runs, torch.ones_like(size)


TREE = Engine(proposal=Lattice(), selection=Tree(), allocation=Roots())
