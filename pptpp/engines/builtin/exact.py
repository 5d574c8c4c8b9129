"""Enumerate every path."""

import math

import numpy as np
import torch
from torch import Tensor

from pptpp.engines.budget.allocation import Allocation
from pptpp.engines.budget.schedule import Progress, Schedule
from pptpp.engines.children import Children, Kept
from pptpp.engines.engine import Engine, Selection
from pptpp.errors import Error
from pptpp.protocol import Sites
from pptpp.query import Graph


class Exact(Selection):
    """Keeps every child, and refuses past the budget."""

    unbiased = False

    def select(self, children: Children) -> Kept:
        live = children.weight > 0
        if (children.runs.sum(live.sum(1)) > children.width).any():
            raise Error(
                "The exact engine would need more model calls than its budget, or more paths "
                "than fit in memory, for this query. Raise the budget, or use the engine "
                '"auto", which is exact where it can be and samples elsewhere.'
            )
        return children.keep(live)


class Unrationed(Allocation):
    """One run, any step of which may take all the budget."""

    def layout(self, size: Tensor, sites: Sites, foreseen: bool) -> tuple[Tensor, Tensor]:
        if sites.random:
            cause = (
                "time" if sites.timed else "fields" if sites.fields else "latent sites or priors"
            )
            raise Error(f'The exact engine cannot enumerate a model with {cause}. Use "auto".')
        return torch.ones_like(size), torch.ones_like(size)

    def width(self, schedule: Schedule, progress: Progress) -> Tensor:
        # Half a call more, so that a spent budget is refused by `select` and does not just stop.
        left = (schedule.left(progress) + 0.5).clamp(max=schedule.most_rows)
        return left.masked_fill(progress.negligible, 0)


EXACT = Engine(selection=Exact(), allocation=Unrationed())


def enumeration_calls(graph: Graph) -> float:
    """The most model calls that `Exact` can need: the number of open prefixes."""
    if not graph.complete or math.isinf(graph.horizon[graph.start]):
        return math.inf
    marks = np.bincount(graph.mark_class, minlength=graph.next.shape[1]).astype(float)
    paths: np.ndarray = np.zeros(graph.size)
    paths[graph.start] = 1.0
    calls = 0.0
    while (nodes := np.flatnonzero((paths > 0) & ~graph.decided[: graph.size])).size:
        calls += paths[nodes].sum()
        if calls > 1e18:
            return math.inf
        onward = (paths[nodes, None] * marks).ravel()
        paths = np.bincount(graph.next[nodes].ravel(), onward, minlength=graph.size)
    return calls
