"""The option of every command that draws. Importing this loads no matplotlib."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from pptpp.errors import Error
from pptpp.writing import replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SUFFIXES = (".png", ".svg", ".pdf")


def add_plot_option(parser: argparse._ActionsContainer, what: str) -> None:
    """Add --plot, which draws `what`. A bad path is refused while the arguments are read."""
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
    path = Path(os.path.expanduser(text))
    if path.suffix.lower() not in _SUFFIXES:
        raise Error(f"{text}: a plot's name must end in one of {', '.join(_SUFFIXES)}.")
    if os.path.isdir(path):
        raise Error(f"Cannot write {text}: it is a folder. Give a file's name.")
    if not os.path.isdir(path.parent):
        raise Error(f"Cannot write {text}: its folder does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise Error(f"Cannot write {text}: its folder is read-only.")
    return path
