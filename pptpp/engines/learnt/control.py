"""The learnt value as a control variate, which has mean 0 whatever the network says.

A particle of weight w adds, for its gap and for the selection among its children,

    w (Σ chance of each bin × G - goes × G of the drawn bin)
    Σ over its children of weight × Q - Σ over those kept of their new weight × (Q + F)

The first sum is exact, since the model gives each bin's chance. Selection is unbiased, and F has
mean 0 by its form.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pptpp.engines.children import Kept
from pptpp.engines.learnt.standing import Bins, Standing, field_luck
from pptpp.engines.learnt.stored import Learnt
from pptpp.engines.population import Population
from pptpp.engines.restricting import Fork
from pptpp.engines.task import Task
from pptpp.estimates.outcomes import COLUMNS, GIVEN, OPEN, SUM
from pptpp.montecarlo import Groups
from pptpp.protocol.transition import Transition

# With fewer units than this, the others say too little about how far to trust the network.
_FEWEST_UNITS = 5


def learnt_control(
    learnt: Learnt,
    task: Task,
    query: int,
    particles: Population,
    moved: Transition,
    fork: Fork,
    kept: Kept,
    stopped: Tensor,
) -> Tensor:
    """[rows, 2]: the control variate of one step for `query`. `stopped` cases selected nothing."""
    network, tracker = learnt.network, task.trackers[query]
    standing = Standing.of(task, particles, query)
    summary = network.summary(network.inputs(standing.features), standing.name)
    arrival = standing.arrival(tracker, moved.gap[:, None])
    hidden, is_open = network.hidden(summary, arrival), fork.is_open[query][:, task.classes[1]]
    by_mark = network.by_mark(hidden, arrival) * is_open[..., None]
    control = (fork.weight[..., None] * by_mark).sum(1) * ~stopped[particles.cases.index, None]
    of_kept = by_mark[kept.row, kept.mark]
    if tracker.graph.splits:
        luck = field_luck(tracker, particles, kept)
        by_fields = network.by_fields(hidden[kept.row, 0], kept.mark, luck)
        of_kept[:, 0] += by_fields * network.scales["size"] * is_open[kept.row, kept.mark]
    control.index_add_(0, kept.row, of_kept * -kept.weight[:, None])
    if moved.next_gap is not None:
        bins = Bins.of(moved, learnt.waits, task.model.conventions)
        luck = bins.chance.scatter_add(1, bins.holding(moved.gap), -moved.goes[:, None])
        weight = particles.weight * ~tracker.decided[standing.cursor.node]
        by_bin = network.by_bin(tracker, summary, standing, bins)
        control += weight[:, None] * (luck[..., None] * by_bin).sum(1)
    return control


def trusted(control: Tensor, units: Tensor, cases: Groups) -> Tensor:
    """The part of each unit's `control` [units, queries, 2] to add to `units` [units, queries, …].

    It is β times the whole, where β, from 0 to 1, leaves the least variance in the case's other
    units. So a poor network does next to no harm, and no unit's luck has a say in its own β.
    """

    def of_others(values: Tensor) -> Tensor:
        return cases.sum(values)[cases.index] - values

    weight = units[..., GIVEN] + units[..., OPEN]
    value = of_others(units[..., SUM]) / of_others(weight)
    others = (cases.sizes[cases.index] - 1)[:, None]
    # The answer is a ratio, whose residuals are numerator - value × denominator.
    own = torch.stack([units[..., SUM], weight], -1)
    signs = torch.stack([torch.ones_like(value), -value], -1)

    def covariance(left: Tensor, right: Tensor) -> Tensor:
        products = of_others(left[..., :, None] * right[..., None, :])
        means = of_others(left)[..., :, None] * of_others(right)[..., None, :]
        matrix = products - means / others[..., None, None]
        return (signs[..., :, None] * matrix * signs[..., None, :]).sum((-1, -2))

    share = (-covariance(own, control) / covariance(control, control)).nan_to_num(0).clamp(0, 1)
    share = share * (others >= _FEWEST_UNITS - 1)
    return pad((share[..., None] * control).nan_to_num(0, 0, 0), (0, COLUMNS - 2))
