"""How the next mark depends on the wait for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pptpp.api.present import present_of
from pptpp.api.situations import Situation
from pptpp.display import drawing
from pptpp.errors import Error
from pptpp.plots import symbols
from pptpp.plots.unfolding import one_case
from pptpp.protocol import Model, emit, gap_of, running

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 200
_TAIL = 0.005


def marks_by_gap(
    model: Model,
    history: Any,
    *,
    now: Any = None,
    attributes: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the probability of each mark for the event after `history`, against the gap before it.

    The axis spans the middle 99.5% of the model's gaps, and the grey hill shows where they fall.
    `now` cuts a case of a log; the gap still counts from the last event before it.
    """
    situation = one_case(model, history, now, attributes)
    name = type(model).__name__
    if not situation.sites.timed:
        raise Error(f"{name} has no time, so it has no gaps to draw.")
    if situation.sites.priors or situation.sites.latent:
        raise Error(f"{name} has priors or latent sites, so its marks follow no one curve.")
    if model.conventions.opens_with_event and not len(situation.log.mark):
        raise Error("This model's cases open with an event, after no gap. Give that first event.")
    gaps, chances, mass = _next_event(situation)

    case = situation.log
    after = f' after "{drawing.short(case.marks[case.mark[-1]])}"' if len(case.mark) else ""
    xlabel = drawing.in_unit("gap", model.unit) + ", log scale"
    ax = drawing.axes(ax, f"The next mark{after}", xlabel, "probability, given the gap")
    own = symbols.named(model.marks, chances.max(0))
    entries: list[tuple[Any, str]] = [
        (ax.plot(gaps, chances[:, index], color=colour)[0], model.marks[index])
        for index, colour in zip(own, drawing.COLOURS, strict=False)
        if chances[:, index].max() >= _TAIL
    ]
    if len(own) < len(model.marks):
        (line,) = ax.plot(gaps, 1 - chances[:, own].sum(1), color=drawing.GREY, linestyle="--")
        entries.append((line, symbols.others(len(model.marks) - len(own))))
    hill = ax.fill_between(gaps, 0.25 * mass / mass.max(), color=drawing.PALE, zorder=0)
    drawing.legend(ax, [*entries, (hill, "where gaps fall")])
    ax.set(xscale="log", xlim=(gaps[0], gaps[-1]), ylim=(0, 1.02))
    ax.xaxis.set_major_formatter("{x:,g}")
    return ax


def _next_event(situation: Situation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gaps [points], the marks' probabilities at each [points, marks], and each gap's share."""
    model, resolution = situation.model, situation.model.conventions.resolution
    with running(model, seed=0):
        state = model.absorb(present_of(situation, np.zeros(1, int), 0).histories)
        state = model.select(state, torch.zeros(_POINTS, dtype=torch.long, device=model.device))
        step = emit(model, state, _POINTS)
        if situation.log.finished[0] or (step.end is not None and step.end[0] == 1):
            raise Error("The case is over after this history, so it has no next mark.")

        def survival(gaps: np.ndarray) -> np.ndarray:
            at = torch.as_tensor(gaps, device=model.device)
            return gap_of(step.gap).log_survival(at).exp().cpu().numpy()

        gaps = np.geomspace(resolution or 1e-12, 1e12, _POINTS)
        shortest, longest = survival(gaps)[[0, -1]]
        # The first pass finds the range roughly, and the second finely.
        for _ in range(2):
            share = (shortest - survival(gaps)) / max(shortest - longest, 1e-300)
            first, last = np.searchsorted(share, [_TAIL / 2, 1 - _TAIL / 2])
            gaps = np.geomspace(gaps[max(first - 1, 0)], gaps[min(last, _POINTS - 1)], _POINTS)
        seen = torch.as_tensor(gaps, device=model.device).to(situation.sites.gap_dtype)
        chances = emit(model, state, _POINTS, lambda *_: seen).marks.cpu().numpy()
        return gaps, chances, np.maximum(-np.gradient(survival(gaps)), 1e-300)
