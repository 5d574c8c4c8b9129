"""What all pictures share: axes, colours and literal text. matplotlib is imported on first use."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pptpp.display.markup import visible

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay apart for colour-blind readers; their yellow is too pale.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#000000", "#8c6d31")
INK, GREY, PALE = "#333333", "#999999", "#e6e6e6"
BAND = 0.22  # the opacity of a 95% band
WIDE, SQUARE = (7.2, 3.6), (4.2, 4.2)  # inches
# Without these, matplotlib takes a mark such as $x$ for a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_LONGEST_NAME = 36


def panels(count: int, size: tuple[float, float]) -> list[Axes]:
    """A new figure of `count` axes side by side, each of `size`."""
    from matplotlib import pyplot

    figure = pyplot.figure(figsize=(size[0] * count, size[1]), layout="constrained")
    return [figure.add_subplot(1, count, number + 1) for number in range(count)]


def axes(
    ax: Axes | None, title: str, xlabel: str, ylabel: str, size: tuple[float, float] = WIDE
) -> Axes:
    """`ax`, or new axes of `size`, labelled and in the family's style."""
    if ax is None:
        (ax,) = panels(1, size)
    if not ax.has_data():
        ax.set_prop_cycle(color=COLOURS)
    for side, spine in ax.spines.items():
        spine.set(visible=side in ("left", "bottom"), color=GREY)
    ax.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=9)
    ax.set_xlabel(xlabel, color=INK, fontsize=9, **LITERAL)
    ax.set_ylabel(ylabel, color=INK, fontsize=9, **LITERAL)
    letters = max(int(ax.bbox.width / ax.figure.dpi / 0.085), 20)
    heading = "\n".join(wrapped(line, letters, 2) for line in title.split("\n")[:3])
    ax.set_title(heading, color=INK, fontsize=10, **LITERAL)
    return ax


def unit_square(ax: Axes | None, title: str, xlabel: str, ylabel: str) -> Axes:
    """Axes with the diagonal on which a calibrated model lies."""
    ax = axes(ax, title, xlabel, ylabel, SQUARE)
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    return ax


def rows(ax: Axes | None, title: str, xlabel: str, names: Sequence[str], least: int = 2) -> Axes:
    """Axes with a named row at each of y = 0, 1, …, from the top down, and room for `least`."""
    ax = axes(ax, title, xlabel, "", (WIDE[0], 1.3 + 0.2 * max(len(names), least)))
    ax.set_yticks(range(len(names)), [short(name) for name in names], **LITERAL)
    ax.set_ylim(len(names) - 0.3, -0.7)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    return ax


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """A legend to the right of `ax`, where it hides nothing."""
    if not entries:
        return
    # matplotlib drops a label that starts with an underscore, so names are filled in afterwards.
    handles, blanks = [handle for handle, _ in entries], ["?"] * len(entries)
    box = ax.legend(
        handles, blanks, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9
    )
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=short(name), color=INK, **LITERAL)


def concise_dates(ax: Axes, x: Sequence[Any]) -> None:
    """Short labels that do not overlap, if the values `x` along `ax` are dates."""
    from matplotlib import dates

    if len(x) and isinstance(x[0], datetime):
        ticks = dates.AutoDateLocator(minticks=3, maxticks=8, tz=x[0].tzinfo)
        ax.xaxis.set_major_locator(ticks)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks, tz=x[0].tzinfo))


def in_unit(label: str, unit: str | None) -> str:
    """An axis label with its unit, if it has one."""
    return f"{label} ({unit})" if unit else label


def wrapped(text: str, letters: int, lines: int) -> str:
    """`text` in at most `lines` lines of `letters`."""
    return textwrap.fill(text, letters, max_lines=lines, placeholder=" …")


def short(name: str) -> str:
    """A name that fits beside a plot. Long names tend to differ at their ends, so both are kept.

    >>> short("Request for a second opinion from the specialist, urgent")
    'Request for a seco…pecialist, urgent'
    """
    name, half = visible(name), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
