"""Grow families of paths until they are worth enough independent cases, and pick the cases."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pptpp.engines.given.growing import Family, Growth, Paths
from pptpp.engines.tracker import Tracker
from pptpp.errors import Error
from pptpp.montecarlo import effective_count
from pptpp.protocol import Event, Model, Sites, running
from pptpp.protocol.present import Present
from pptpp.protocol.simulation import Futures, batches, check_size, draw_futures, first_states
from pptpp.protocol.transition import Window
from pptpp.query import Compiled

# The founders of a round: the fewest, the most, and the most times the marks.
_NARROWEST, _WIDEST, _MOST_CELLS = 1024, 8192, 2**22
# The pool aims at this many effective founders for each case, and at no fewer than the second
# number, below which weights that are normalised by their own sum are biased.
_SURPLUS, _FEWEST = 2, 200
# With priors, it also aims at this many effective draws of them.
_DRAWS = 50
# A pool that is worth fewer founders, or draws, than this is refused.
_TOO_FEW = 10


@dataclass(frozen=True)
class Sample:
    """`futures`, and the number of the path that each began as.

    Those with a founder in common are not independent. All are worth `effective` that are.
    """

    futures: Futures
    first: np.ndarray
    effective: float


@dataclass(frozen=True)
class _Grown:
    """A `family`, with each founder's number as a `path`, and its `draw` of any priors."""

    family: Family
    path: Tensor
    draw: Tensor

    def weight_by(self, group: Tensor) -> np.ndarray:
        """The leaves' weight in each group of founders."""
        leaves = self.family.leaves
        return np.bincount(group[leaves.founder].cpu().numpy(), leaves.weight.cpu().numpy())


def draw_given(
    model: Model,
    sites: Sites,
    present: Present,
    formula: Compiled,
    count: int,
    stop: float,
    window_of: Callable[[Present, Model, Sites], Window],
    budget: int,
) -> Sample:
    """`draw_futures`, given `formula`. The search stops once it has taken `budget` model calls."""
    tracker = Tracker(formula.graph, model.device)
    cursor = tracker.place(present, formula.scope)
    if tracker.decided[cursor.node]:
        if tracker.outcome(cursor) != 1:
            raise Error(f"The history already rules out {formula.text}.")
        futures = draw_futures(model, sites, present, count, stop, window_of)
        return Sample(futures, np.arange(count), count)
    check_size(count * max(1, int(present.histories.length[0])), 0)
    zero = float(present.now.where(~present.now.isnan(), present.last)) * (formula.scope != "case")
    wanted, widest = max(_SURPLUS * count, _FEWEST), min(_WIDEST, _MOST_CELLS // len(model.marks))
    growth = Growth(model, sites, tracker, zero, stop, 0, budget)

    def families(number: int, paths: Tensor) -> Iterator[_Grown]:
        own = replace(present, streams=present.streams.at("round", number))
        for batch, stepped, each, cases in batches(model, sites, own, paths):
            streams, place = each.streams.at("batch", int(batch[0])), torch.arange(len(batch))
            founders = Paths(
                first_states(stepped, sites, each, batch, cases, streams),
                each.last[cases.index],
                window_of(each, model, sites).take(cases.index),
                cursor.take(batch * 0),
                torch.ones_like(batch, dtype=torch.float64),
                place.to(batch),
            )
            keep = min(len(batch), _SURPLUS * wanted)
            family = replace(growth, model=stepped, keep=keep).grow(founders, streams)
            yield _Grown(family, batch, cases.index)

    pool: list[_Grown] = []
    founded, width, worth = 0, min(max(_SURPLUS * wanted, _NARROWEST), widest), _Worth()
    with running(model, present.streams.seed()):
        for number in itertools.count():
            paths = torch.arange(founded, founded := founded + width, device=model.device)
            for grown in families(number, paths):
                worth.add(grown)
                pool += [grown] * bool(len(grown.family.leaves.row))
            draws = worth.draws if sites.priors else np.inf
            width = min(widest, (budget - worth.calls) * founded // worth.calls)
            if (worth.founders >= wanted and draws >= _DRAWS) or width < min(_NARROWEST, widest):
                break
    if min(worth.founders, draws) < _TOO_FEW:
        raise _too_rare(formula, worth, draws)
    sample = _picked(pool, present, count, stop)
    return sample if draws >= _DRAWS else replace(sample, effective=min(sample.effective, draws))


class _Worth:
    """What a pool has cost, and Kish's effective number of its founders and of its draws."""

    def __init__(self) -> None:
        self.calls, self.sums = 0, np.zeros(3)

    def add(self, grown: _Grown) -> None:
        by_founder, by_draw = (
            grown.weight_by(grown.path - grown.path[0]),
            grown.weight_by(grown.draw),
        )
        self.calls += grown.family.calls
        self.sums += by_founder.sum(), by_founder @ by_founder, by_draw @ by_draw

    @property
    def founders(self) -> float:
        return float(self.sums[0] and self.sums[0] ** 2 / self.sums[1])

    @property
    def draws(self) -> float:
        return float(self.sums[0] and self.sums[0] ** 2 / self.sums[2])


def _too_rare(formula: Compiled, worth: _Worth, draws: float) -> Error:
    if not worth.founders:
        found = "No path met it. It may be impossible, which `ask` shows"
    elif worth.founders < _TOO_FEW:
        found = f"The paths that met it are worth only {worth.founders:.0f} independent ones"
    else:
        found = f"Only about {draws:.0f} draws of the model's priors make it come about"
    return Error(
        f"Cannot draw cases given {formula.text} in {worth.calls:,} model calls. {found}. Raise "
        "the budget, or loosen the formula."
    )


def _picked(pool: list[_Grown], present: Present, count: int, stop: float) -> Sample:
    """`count` leaves by systematic sampling in order of founder, so that few share one."""
    leaves = [each.family.leaves for each in pool]
    founder = torch.cat([each.path[each.family.leaves.founder] for each in pool])
    weight = torch.cat([each.weight for each in leaves])
    case = torch.arange(count, device=founder.device)
    order = founder.argsort(stable=True)
    total = weight[order].cumsum(0)
    along = (case + present.streams.uniforms("pick", case[:1], case[:1])) / count * total[-1]
    picks = order[torch.searchsorted(total, along).clamp(max=len(order) - 1)]
    picks = picks[present.streams.uniforms("shuffle", case * 0, case).argsort()]

    ended, events, before = torch.cat([each.ended for each in leaves])[picks], [], 0
    for grown in pool:
        own = ((picks >= before) & (picks < before + len(grown.family.leaves.row))).nonzero()[:, 0]
        for which, event, real in reversed(list(_ancestry(grown.family, picks[own] - before))):
            # As in an export, whether a case that was cut off goes on stays unknown.
            late = event.time > stop
            ended[own[which[late]]] = False
            events.append((own[which[real & ~late]], event.take(real & ~late)))
        before += len(grown.family.leaves.row)
    first = founder[picks].cpu().numpy()
    effective = effective_count(np.unique(first, return_counts=True)[1])
    return Sample(Futures.of(present, events, ended), first, effective)


def _ancestry(family: Family, leaf: Tensor) -> Iterator[tuple[Tensor, Event, Tensor]]:
    """From the last step back: which of the leaves `leaf` lived through it, and their births."""
    step, row = family.leaves.step[leaf], family.leaves.row[leaf]
    for number in reversed(range(int(step.max()) if len(leaf) else 0)):
        parent, event, real = family.births[number]
        which = (step > number).nonzero()[:, 0]
        yield which, event.take(row[which]), real[row[which]]
        row[which] = parent[row[which]]
