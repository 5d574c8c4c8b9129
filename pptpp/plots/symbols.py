"""A colour and a shape for each mark, alike from one picture to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pptpp.display import drawing
from pptpp.events.values.bins import mark_order

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHAPES = "o^sDvP<h"


def named(marks: Sequence[str], weight: np.ndarray) -> list[int]:
    """The marks that get a colour of their own, by name: all of them, or the heaviest."""
    heaviest = np.argsort(-weight, kind="stable")[: len(drawing.COLOURS)]
    return sorted(heaviest.tolist(), key=lambda index: mark_order(marks[index]))


def others(count: int) -> str:
    """What a legend calls the marks without a colour."""
    return f"{count:,} other mark{'s' * (count != 1)}"


def scatter(ax: Axes, x: np.ndarray, y: np.ndarray, mark: np.ndarray, marks: Sequence[str]) -> None:
    """Draw an event at each (`x`, `y`), and a legend; `mark` holds indices into `marks`."""
    count = np.bincount(mark, minlength=len(marks))
    own = named(marks, count)
    kinds: list[tuple[np.ndarray, str, dict[str, Any]]] = [
        (mark == index, marks[index], {"color": colour, "marker": shape, "ms": 6, "zorder": 4})
        for index, colour, shape in zip(own, drawing.COLOURS, _SHAPES, strict=False)
    ]
    rest = ~np.isin(mark, own)
    plain = {"color": drawing.GREY, "marker": "o", "ms": 4, "zorder": 3}
    kinds.append((rest, others(len(np.unique(mark[rest]))), plain))
    entries = [
        (ax.plot(x[which], y[which], ls="", mec="white", mew=0.4, **style)[0], name)
        for which, name, style in kinds
        if which.any()
    ]
    drawing.legend(ax, entries)
