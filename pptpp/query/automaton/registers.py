"""The numbers that a path carries beside its node: times, sums, and its case's own deadlines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pptpp.query.deadlines import Facts, reach
from pptpp.query.setting import Setting
from pptpp.query.syntax import tree

Side = Literal["low", "value", "high"]

_JOIN: dict[str, Any] = {
    "set": lambda old, new: new,
    "add": np.add,
    "add size": lambda old, new: old + np.abs(new),
    "max": np.fmax,
    "min": np.fmin,
}


@dataclass(frozen=True)
class Later:
    """The time at which `span` has passed since the event, by the registers of the case's facts."""

    span: tree.Deadline
    side: Side
    zero: int
    factor: int


@dataclass(frozen=True)
class Register:
    """An edge that stamps it takes something of the event, and joins that to what it holds.

    It `takes` the event's "time" or "mark", the number "one", a field, a `Later`, or the register
    with this index as it was before the event.
    """

    holds: tree.Node
    takes: str | tree.Field | Later | int = "time"
    join: str = "set"
    initial: float = 0.0

    @property
    def plain(self) -> bool:
        return self.takes in ("time", "mark") and self.initial == 0


@dataclass(frozen=True)
class Preset:
    """A register that is loaded from the case's facts, and that no edge stamps.

    It has a side of a deadline, an attribute's "value", or the "zero" or "factor" of `Facts`.
    """

    holds: tree.Deadline | tree.Attribute
    loads: Side | Literal["zero", "factor"]


Registers = Sequence[Register | Preset]


def loaded(setting: Setting, registers: Registers, facts: Facts) -> np.ndarray:
    """float64 [cases, registers], before any event."""
    values = np.zeros((len(facts.zero), len(registers)))
    for column, each in zip(values.T, registers, strict=True):
        if isinstance(each, Register):
            column[:] = each.initial
        elif isinstance(each.holds, tree.Attribute):
            column[:] = facts.attribute(each.holds.name)
        elif each.loads == "zero":
            column[:] = np.nan_to_num(facts.zero)
        elif each.loads == "factor":
            column[:] = facts.factor(each.holds)
        else:
            sides = reach(setting, each.holds, facts.zero, facts.factor(each.holds))
            column[:] = getattr(sides, each.loads)
    return values


def stamped(
    setting: Setting,
    registers: Registers,
    values: np.ndarray,
    stamps: np.ndarray,
    event: Mapping[Any, np.ndarray],
) -> np.ndarray:
    """`values` [rows, registers] after each row's `event`, keyed by what is taken of it."""
    after = values.copy()
    for index, each in enumerate(registers):
        rows = np.flatnonzero(stamps[:, index])
        if isinstance(each, Preset) or not len(rows):
            continue
        taken: Any = 1.0
        match each.takes:
            case int(other):
                taken = values[rows, other]
            case Later(span, side, zero, factor):
                time = event["time"][rows]
                start = values[rows, zero] + time * setting.ticks
                taken = time + getattr(reach(setting, span, start, values[rows, factor]), side)
            case part if part != "one":
                taken = event[part][rows]
        after[rows, index] = _JOIN[each.join](values[rows, index], taken)
    return after
