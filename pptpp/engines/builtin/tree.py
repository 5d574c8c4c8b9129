"""Keep heavy children whole and sample the light ones systematically, steered by a look-ahead."""

import torch
from torch import Tensor

from pptpp.engines.children import Children, Kept
from pptpp.engines.engine import Engine
from pptpp.protocol import Sites


class Tree(Engine):
    """Optimal resampling (Fearnhead and Clifford 2003) over paths × marks.

    Without time a repeat of a path would be a wasted call. With time it gets a gap of its own, so
    heavy children are repeated.
    """

    _paces = True
    _steers = True

    def select(self, children: Children) -> Kept:
        return children.sample(children.score)

    def _layout(self, size: Tensor, sites: Sites, guided: bool) -> tuple[Tensor, Tensor]:
        one = torch.ones_like(size)
        if guided and not sites.random:
            # The gain grows with the width, so one run and its residuals beat repeats.
            return one, one
        runs = (size // 16).clamp(8, 20).minimum(size)
        return runs, (size // runs if sites.random else one)
