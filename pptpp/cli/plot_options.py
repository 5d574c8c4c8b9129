"""The option of every command that draws. Importing this loads no matplotlib."""

from __future__ import annotations

import argparse
import mmap
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from pptpp.errors import Error
from pptpp.writing import Output, replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SUFFIXES = (".png", ".svg", ".pdf")
# How matplotlib signs a PNG, an SVG and a PDF.
_SIGNATURE = re.compile(rb"(Software\0|<dc:title>|/Creator \()Matplotlib v")


def _is_plot(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return _SIGNATURE.search(content) is not None


PLOT = Output("a plot", _is_plot)


def add_plot_option(parser: argparse._ActionsContainer, what: str) -> None:
    """Add --plot, which draws `what`. Its suffix is checked as the arguments are read."""
    text = f"draw {what} ({', '.join(_SUFFIXES)})"
    parser.add_argument("--plot", type=_plot_path, metavar="FILE", help=text)


def save_plot(path: Path | None, draw: Callable[[], Axes]) -> None:
    """If --plot gave a `path`, call `draw` and write the figure of its axes there."""
    if path is None:
        return
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    draw()
    try:
        with replacing(path) as file:
            pyplot.savefig(file, format=path.suffix[1:].lower(), dpi=150)
    finally:
        pyplot.close()


def _plot_path(text: str) -> Path:
    if Path(text).suffix.lower() not in _SUFFIXES:
        raise Error(f"{text}: a plot's name must end in one of {', '.join(_SUFFIXES)}.")
    return Path(text)
