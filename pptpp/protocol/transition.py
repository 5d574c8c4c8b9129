"""One emit for a batch of paths: the ending, a gap cut to its window, and the marks' chances."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pptpp.errors import Error
from pptpp.protocol.gaps import FOREVER, Gap
from pptpp.protocol.model import Model
from pptpp.protocol.sites import Sites, emit
from pptpp.protocol.states import State


@dataclass(frozen=True)
class Window:
    """What is known, and wanted, of each row's next gap; None is no limit.

    The gap is longer than `silence`. Gaps beyond `limit` are of no interest. Rows that are
    `opening` have their case's first event now.
    """

    silence: Tensor | None = None
    limit: Tensor | None = None
    opening: Tensor | None = None


@dataclass(frozen=True)
class Transition:
    """Each row's chances, given its silence, of an `end`, a `late` event and one that `goes` on.

    For the last: its `gap` (0 for a tie), the gap as the model has `seen` it, and the chances of
    its `marks` [rows, marks]. `log_evidence` is the log probability of the silence itself.
    """

    end: Tensor
    late: Tensor
    goes: Tensor
    gap: Tensor
    seen: Tensor
    marks: Tensor
    log_evidence: Tensor | None = None

    def take(self, rows: Tensor) -> "Transition":
        parts = (self.end, self.late, self.goes, self.gap, self.seen, self.marks)
        return Transition(*(part[rows] for part in parts))


def transition(
    model: Model, sites: Sites, state: State, uniform: Tensor, window: Window
) -> Transition:
    """Emit from `state`, drawing gaps from `uniform`, which has one number a row."""
    conventions, zero = model.conventions, torch.zeros_like(uniform)
    timed: list[Transition] = []

    def ending(end: Tensor | None) -> Tensor:
        end = zero if end is None else end
        return end if window.opening is None else end.masked_fill(window.opening, 0)

    def choose(end: Tensor | None, gaps: Gap) -> Tensor:
        drawn = _draw_gap(ending(end), gaps, uniform, window, conventions.resolution)
        gap, seen = drawn.gap, conventions.seen(drawn.gap, sites.gap_dtype)
        if conventions.resolution:
            gap = gap.masked_fill(conventions.is_tie(gap), 0)
        if window.opening is not None:
            gap = gap.masked_fill(window.opening, 0)
            seen = seen.masked_fill(window.opening, conventions.opening_gap)
        timed.append(replace(drawn, gap=gap, seen=seen))
        return seen

    emission = emit(model, state, len(uniform), choose)
    if timed:
        return replace(timed[0], marks=emission.marks)
    end, one = ending(emission.end), zero + 1
    return Transition(end, zero, 1 - end, one, one.to(sites.gap_dtype), emission.marks)


def _draw_gap(
    end: Tensor, gaps: Gap, uniform: Tensor, window: Window, resolution: float
) -> Transition:
    low, high, running, log_evidence = window.silence, window.limit, 1 - end, None
    log_low = late = torch.zeros_like(end)
    if low is not None:
        log_low = gaps.log_survival(low)
        log_running = (-end).log1p() + log_low
        log_evidence = torch.logaddexp(end.log(), log_running)
        end, running = ((part - log_evidence).exp() for part in (end.log(), log_running))
        # A silence that only an ending explains leaves no gap to draw.
        log_low = log_low.masked_fill(running == 0, 0)
    log_never = gaps.log_never(uniform)
    if high is not None:
        # Every gap below the resolution is a tie, and so in time if any gap is.
        high = torch.where(high < 0, 0, high.clamp(resolution, FOREVER))
        high = high if low is None else high.maximum(low)
    elif log_never is not None:
        high = torch.full_like(uniform, FOREVER)
    goes = running
    if high is not None:
        drop = (gaps.log_survival(high) - log_low).clamp(max=0)
        never = 0.0 if log_never is None else (log_never - log_low).exp()
        if window.opening is not None:
            drop, never = drop.masked_fill(window.opening, -torch.inf), never * ~window.opening
        late = running * (drop.exp() - never).clamp(min=0) * (high < FOREVER)
        end, goes = end + running * never, running * -drop.expm1()
    gap = gaps.draw(uniform, low, high)
    unused = goes == 0 if window.opening is None else (goes == 0) | window.opening
    if log_evidence is not None:
        impossible = log_evidence == -torch.inf
        end, late, goes = (part.masked_fill(impossible, 0) for part in (end, late, goes))
        unused = unused | impossible
    gap = (gap + 0 * goes).masked_fill(unused, 1)  # the product passes a NaN on, to be reported
    return Transition(end, late, goes, gap, gap, end, log_evidence)


def realise(moved: Transition, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """Draw what happens from one `uniform` a row: whether an event comes, and its mark."""
    goes = uniform < moved.goes
    total = moved.marks.cumsum(1)
    along = (uniform / moved.goes).clamp(max=1) * total[:, -1]
    return goes, torch.searchsorted(total, along[:, None])[:, 0]


def impossible_silence() -> Error:
    return Error(
        "The model gives probability 0 to this history with nothing more up to `now`: it has no "
        "ending here, and no gap that long. Check `now` and its unit."
    )
