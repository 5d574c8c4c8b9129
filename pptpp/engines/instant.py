"""The learnt value alone: an approximate answer from one model call a case."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pptpp.engines.initial import initialise
from pptpp.engines.learnt.standing import Bins, Standing, emitted, outcome_pair
from pptpp.engines.learnt.stored import Learnt
from pptpp.engines.task import Task

# A chance near 0 or 1 is still taken to be off by this share of what a chance of a half would be.
_FLOOR = 0.1


@dataclass(frozen=True)
class Guess:
    """Tensors are [cases]. The `value` is NaN where the query has none, and lies within `lower`
    and `upper` for certain. Its error is in proportion to `shape`, which is 0 if it is exact.

    A case is `unlike` those learnt from, or has a silence that is `impossible` for the model.
    """

    value: Tensor
    lower: Tensor
    upper: Tensor
    shape: Tensor
    calls: Tensor
    unlike: Tensor
    impossible: Tensor


def guess(learnt: Learnt, task: Task) -> Guess:
    """The value of the one query of `task`, for each of its cases."""
    (query,), (tracker,), (cursor,) = task.queries, task.trackers, task.cursors
    network, starts = learnt.network, task.present.starts
    runs = (~tracker.decided[cursor.node]).long()
    calls = runs * (1 if starts is None else len(starts))
    sure = outcome_pair(tracker, cursor, torch.ones_like(task.zero))
    guessed, goes = torch.zeros_like(sure), torch.zeros_like(task.zero)
    unlike = impossible = goes > 0
    if runs.any():
        particles = initialise(task, None, runs, calls, task.present.streams, True).particles
        cases, weight = particles.cases, particles.weight
        moved, at_once = emitted(task, particles, draws=False)
        standing = Standing.of(task, particles)
        bins = Bins.of(moved, learnt.waits, task.model.conventions)
        summary = network.summary(network.inputs(standing.features), standing.name)
        scores = (bins.chance[..., None] * network.by_bin(tracker, summary, standing, bins)).sum(1)
        sure = sure + cases.sum(weight[:, None] * at_once)
        guessed, goes = cases.sum(weight[:, None] * scores), cases.sum(weight * moved.goes)
        unlike = cases.sum(network.unlike(standing) * moved.goes) > 0
        if moved.next_gap is not None and moved.next_gap.possible is not None:
            impossible = cases.sum((~moved.next_gap.possible).long()) > 0
    total = sure + guessed
    value = total[:, 0] / total[:, 1]
    lower, upper = (
        ((sure[:, 0] + goes * bound) / (sure[:, 1] + goes)).where(goes > 0, value)
        for bound in query.bounds
    )
    # Only the share of the value that rests on a further event can be wrong.
    share, mean = guessed[:, 1] / total[:, 1], guessed[:, 0] / guessed[:, 1]
    if query.kind == "probability":
        size = 2 * (mean * (1 - mean)).clamp(min=0).sqrt() + _FLOOR
    else:
        size = network.scales["size"] + mean.abs()
    if query.conditional or query.may_be_missing:
        # That share is itself a guess, and weighs the guessed mean against the certain one.
        size = size + (mean - value).abs()
    known = (goes == 0) | value.isinf()
    lower, upper = lower.where(~known, value), upper.where(~known, value)
    shape = (share * size).masked_fill(known, 0)
    return Guess(value.clamp(lower, upper), lower, upper, shape, calls, unlike, impossible)
