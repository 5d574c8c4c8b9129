"""The pictures that `pptpp ask --plot` can draw. Importing this loads no matplotlib."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from pptpp.errors import Error

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pptpp.protocol import Model

_LARGEST_BUDGET = 10_000


def add_picture_option(parser: argparse._ActionsContainer) -> None:
    """Add --picture, whose choices are named after the functions of `pptpp.plots`."""
    parser.add_argument(
        "--picture",
        choices=["futures", "risk", "marks-by-gap", "convergence"],
        help="what --plot draws of one case, in place of the answer",
    )


def check_picture(args: argparse.Namespace, is_term: bool) -> None:
    """Refuse what --picture cannot draw, before any work is done."""
    name = f"--picture {args.picture}"
    if args.log is not None and args.case is None:
        raise Error(f"{name} is of one case. Pick it with --case.")
    if args.picture == "risk" and args.log is None and args.text is None:
        raise Error(f"{name} follows a case through its events. Give --log and --case, or --text.")
    if is_term and args.picture in ("risk", "convergence"):
        raise Error(f"{name} needs one number. Put a bare term in median(…) or E[…].")


def draw_picture(name: str, model: Model, query: Any, history: Any, asked: dict[str, Any]) -> Axes:
    """The picture called `name`. `asked` holds the options of `ask`."""
    from pptpp import plots

    def options(*names: str) -> dict[str, Any]:
        return {each: asked[each] for each in ("now", "attributes", *names)}

    if name == "futures":
        return plots.futures(model, history, **options("seed"))
    if name == "marks-by-gap":
        return plots.marks_by_gap(model, history, **options())
    if name == "risk":
        return plots.risk(model, query, history, **asked)
    largest = asked["budget"] or _LARGEST_BUDGET
    budgets = [round(largest * share) for share in (0.03, 0.1, 0.3, 1)]
    return plots.convergence(model, query, history, budgets=budgets, **options("seed", "scope"))
