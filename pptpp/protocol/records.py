"""The records that pass between pptpp and a model."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True)
class Cases:
    """What is known of a batch of cases before any event.

    `attributes` maps a name to one value a case. `origin` is the local calendar time of each
    case's time 0, in float64 seconds since 1970-01-01 (a Thursday), or None without dates.
    """

    size: int
    attributes: dict[str, Tensor] = field(default_factory=dict)
    origin: Tensor | None = None
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def __len__(self) -> int:
        return self.size

    def take(self, rows: Tensor) -> "Cases":
        """The cases at the indices `rows`, which may repeat."""
        attributes = {name: values[rows] for name, values in self.attributes.items()}
        origin = None if self.origin is None else self.origin[rows]
        return Cases(len(rows), attributes, origin, self.device)


@dataclass(frozen=True)
class Event:
    """One event a row: its `mark` (an index), its `gap`, and its `time` from the case's start.

    `gap` is always positive (see `Conventions.seen`) and `time` is float64. For a model without
    time, gaps are 1 and times count the events.
    """

    gap: Tensor
    mark: Tensor
    time: Tensor


@dataclass(frozen=True)
class Histories:
    """The events so far of a batch of cases, padded on the right.

    The tensors of `events` are [cases, longest], and hold what `update` sees; the padding has
    gap 1 and mark 0. `length` is [cases].
    """

    cases: Cases
    events: Event
    length: Tensor

    def take(self, rows: Tensor) -> "Histories":
        """The histories at the indices `rows`, which may repeat."""
        events = self.events
        taken = Event(events.gap[rows], events.mark[rows], events.time[rows])
        return Histories(self.cases.take(rows), taken, self.length[rows])

    def event(self, rows: Tensor | slice, position: int) -> Event:
        """Event number `position`, from 0, of the cases `rows`."""
        events, at = self.events, (rows, position)
        return Event(events.gap[at], events.mark[at], events.time[at])


@dataclass(frozen=True)
class Conventions:
    """How a model reads time, as `fit` found it in the training log.

    With `opens_with_event`, a case's first event is at time 0 and only its mark is scored or
    drawn; the model sees `opening_gap` (a typical gap) for it. A gap below `resolution` is a tie.
    `closing` names the marks that finish a case.
    """

    opens_with_event: bool = False
    opening_gap: float = 1.0
    resolution: float = 0.0
    closing: tuple[str, ...] = ()

    def seen(self, gap: Tensor, dtype: torch.dtype) -> Tensor:
        """The gap that `emit` and `update` see: half the resolution for a tie, and never 0."""
        if self.resolution:
            gap = torch.where(gap < self.resolution * (1 - 1e-6), self.resolution / 2, gap)
        return gap.clamp(1e-30, 1e30).to(dtype)
