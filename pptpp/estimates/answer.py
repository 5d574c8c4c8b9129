"""An answer, and how it is shown."""

import html
import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from pptpp.estimates.estimators import Estimate
from pptpp.units import check_unit, convert, span_text, suited

# Numbers that need more decimal places or digits than this are shown with an exponent.
_MOST_PLACES = 8


@dataclass(frozen=True, kw_only=True, repr=False)
class Run:
    """What was asked, and what it cost.

    `calls` counts model calls, and `stopped` is why the `engine` ended: "done", "precision" or
    "budget". Times are in `unit`. Events are counted from `now`, or from the case's start if
    `scope` is "case"; `now` is None for a model without time.
    """

    query: str
    calls: int
    engine: str
    stopped: str
    unit: str | None
    scope: str
    now: Any
    notes: tuple[str, ...]

    def _lines(self) -> list[str]:
        """The lines below the result."""
        if self.scope == "case":
            moment = "from the case's start"
            moment += "" if self.now is None else f", given all up to {self.now}"
        else:
            moment = "from the end of the history" if self.now is None else f"from now = {self.now}"
        reason = {"done": "finished", "precision": "precision met", "budget": "budget spent"}
        calls = f"{self.calls:,} model call{'s' * (self.calls != 1)}"
        return [f"Counted {moment}. {self.engine}: {calls}, {reason[self.stopped]}.", *self.notes]

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(str(self))}</pre>'


@dataclass(frozen=True, kw_only=True, repr=False)
class Answer(Estimate, Run):
    """An `Estimate` (`value`, `stderr`, `interval`, …), with the `Run` that it came from.

    For a model with priors, `doubt` is the standard deviation of the true value over its
    parameters, which no budget shrinks; otherwise it is 0.
    """

    doubt: float = 0.0

    def __float__(self) -> float:
        return self.value

    def to_dict(self) -> dict[str, Any]:
        """The fields by name."""
        return asdict(self)

    def in_unit(self, unit: str) -> "Answer":
        """The same answer with its time in `unit`; itself, if it is no time."""
        if self.unit is None:
            return self
        factor = convert(1, self.unit, check_unit(unit) or self.unit)
        times: dict[str, Any] = {
            name: factor * getattr(self, name)
            for name in ("value", "stderr", "lower", "upper", "doubt")
        }
        low, high = self.interval
        return replace(self, unit=unit, interval=(factor * low, factor * high), **times)

    def __str__(self) -> str:
        lines = [self.query, f"= {self._result()}"]
        if self.doubt:
            lines.append(f"Doubt about the model's parameters: ± {self.doubt:.2g}.")
        if self.undecided:
            lines.append(f"Probability {self.undecided:.2g} was still undecided.")
        return "\n  ".join(lines + self._lines())

    def _result(self) -> str:
        unit = f" {self.unit}" if self.unit else ""
        if self.value == math.inf and self.interval[0] == math.inf:
            return "infinite (never)"
        if math.isnan(self.value):
            return "no value"
        if self.stderr == 0:
            return f"{self.value:.7g}{unit} exactly"
        if math.isnan(self.stderr):
            return f"between {self.lower:.6g} and {self.upper:.6g}{unit} for certain"
        if self.interval[0] == self.interval[1]:
            return f"{self.value:.7g}{unit}  (95%: the same)"
        low, high = (_to_the_place(end, self.stderr) for end in self.interval)
        text = f"{plus_minus(self.value, self.stderr)}{unit}  (95%: {low} to {high})"
        if self.unit and suited(self.value, self.unit) != self.unit:
            text += f", or {span_text(self.value, self.unit)}"
        return text


def plus_minus(value: float, stderr: float) -> str:
    """Two digits of the error, and the value to the same place; the value alone without one."""
    if not stderr > 0:
        return f"{value:.4g}"
    return f"{_to_the_place(value, stderr)} ± {_to_the_place(stderr, stderr)}"


def _to_the_place(number: float, stderr: float) -> str:
    if not (math.isfinite(number) and math.isfinite(stderr)):
        return f"{number:.4g}"
    places = 1 - math.floor(math.log10(stderr))
    if abs(places) <= _MOST_PLACES:
        return f"{number:.{max(places, 0)}f}"
    digits = math.floor(math.log10(abs(number) or stderr)) + places + 1
    return f"{number:.{min(max(digits, 2), _MOST_PLACES)}g}"
