"""The result of a backtest of a total, and how it is shown."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pptpp.api.backtest.report import Backtest
from pptpp.display import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TotalBacktest(Backtest):
    """How past forecasts of a total compare with what it came to.

    Attributes:
        widening: what all the dates teach, for `ask(widen=)`; None with too few.
        cuts: a row a date: `now`, `status`, the `outcome`; the median `forecast`, its 90% interval
            `low` to `high` and its `crps`, under the `widening` that earlier dates had taught;
            `crps_unwidened`, the `baseline` and `baseline_crps`, and any `error`.
    """

    widening: float | None

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"widening": self.widening}

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each date's median and 90% interval, the baseline's median, and the outcome."""
        cuts, blue = self._scored, drawing.COLOURS[0]
        ax = drawing.axes(ax, self.query, "forecast at", drawing.in_unit("total", self.unit))
        now = cuts["now"].tolist()
        band = ax.fill_between(now, cuts["low"], cuts["high"], color=blue, alpha=drawing.BAND, lw=0)
        lines = [
            *ax.plot(now, cuts["forecast"], color=blue),
            *ax.plot(now, cuts["baseline"], color=drawing.GREY, linestyle="--", linewidth=1),
            *ax.plot(now, cuts["outcome"], "o", color=drawing.INK, markersize=3.5),
        ]
        names = ("90% interval", "median", "the last periods", "what happened")
        drawing.legend(ax, list(zip([band, *lines], names, strict=True)))
        drawing.concise_dates(ax, now)
        return ax

    def tally(self) -> str:
        counts = self.counts
        scored = f"{counts['scored']:,} date{'s' * (counts.pop('scored') != 1)} scored."
        others = ", ".join(f"{status} {count:,}" for status, count in counts.items() if count)
        lines = [scored + f" Not scored: {others}." * bool(others)]
        if self.widening is not None:
            lines.append(f"Widening: {self.widening:g}. Give it to ask as widen= (--widen).")
        return " ".join(lines)
