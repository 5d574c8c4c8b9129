"""The records that pass between pptpp and a model."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pptpp.errors import Error, quoted

# A log with fewer cases than this is a set of long streams, and says little of how a case starts.
FEW_CASES = 20


class Attributes(dict[str, Tensor]):
    """One value a case, by name."""

    def __missing__(self, name: str) -> Tensor:
        raise Error(
            f"The model reads the attribute {quoted(str(name))}, which these cases do not have. "
            "Name it in read_log(attributes=) or ask(attributes=)."
        )


@dataclass(frozen=True)
class Cases:
    """What is known of a batch of cases before any event.

    `attributes` maps a name to one value a case: a number, or the index of a level (see
    `Attribute`). Where `known` is false it is a stand-in, the typical value. `origin` is the local
    calendar time of each case's time 0, in float64 seconds since 1970-01-01 (a Thursday), or None
    without dates.
    """

    size: int
    attributes: dict[str, Tensor] = field(default_factory=Attributes)
    origin: Tensor | None = None
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    known: dict[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.size

    def take(self, rows: Tensor) -> "Cases":
        """The cases at the indices `rows`, which may repeat."""
        attributes = Attributes({name: values[rows] for name, values in self.attributes.items()})
        known = {name: values[rows] for name, values in self.known.items()}
        origin = None if self.origin is None else self.origin[rows]
        return Cases(len(rows), attributes, origin, self.device, known)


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
class Record:
    """Histories with all that the likelihood needs to know of how they were watched.

    Each tensor is [cases]. After its last event a case is `finished`, or was watched for a further
    `silence` (float64; 0 for not at all). Its first `context` events are read but not scored. A
    gap below `resolution` is a tie. `latent` says that the model has latent sites to sum over.
    """

    histories: Histories
    finished: Tensor
    silence: Tensor
    context: Tensor
    resolution: float
    latent: bool = False


@dataclass(frozen=True)
class Attribute:
    """A case attribute: one of `levels`, given as an index, or without levels a number.

    `typical` is the commonest level's index or the mean, and `spread` the standard deviation.
    """

    name: str
    levels: tuple[str, ...]
    typical: float
    spread: float = 1.0


@dataclass(frozen=True)
class Conventions:
    """How a model reads a log, as `fit` found it in the training log."""

    # A case's first event is at time 0 and only its mark is scored or drawn. The model sees
    # `opening_gap`, a typical gap, for it.
    opens_with_event: bool = False
    opening_gap: float = 1.0
    # A gap below this is a tie.
    resolution: float = 0.0
    # The marks that finish a case.
    closing: tuple[str, ...] = ()
    # Whether the training log could have endings.
    endings: bool = False
    # The number of cases in the training log; 0 for a model that was never fitted.
    cases: int = 0
    # Evenly spaced quantiles of the gaps that the model saw, from the least to the greatest.
    gaps: tuple[float, ...] = (0.02, 0.3, 0.7, 1.4, 4.0)
    # The duration of the longest case.
    span: float = 10.0
    # The calendar time at which the training log ends (see `Cases`), or None without dates.
    origin: float | None = None
    # Calendar times in the week after `origin`, spread over it as the training cases' starts were.
    starts: tuple[float, ...] = ()
    # Whether the dates came with times of day.
    hours: bool = False
    attributes: tuple[Attribute, ...] = ()
    # The options of `read_log` that a new log needs in order to be read as the training log was.
    reading: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def fitted(self) -> bool:
        """Whether these were found in a log."""
        return self.cases > 0

    @property
    def dated(self) -> bool:
        """Whether the training log's times were dates."""
        return self.origin is not None

    def seen(self, gap: Tensor, dtype: torch.dtype) -> Tensor:
        """The gap that `emit` and `update` see: half the resolution for a tie, and never 0."""
        if self.resolution:
            gap = torch.where(self.is_tie(gap), self.resolution / 2, gap)
        return gap.clamp(1e-30, 1e30).to(dtype)

    def is_tie(self, gap: Tensor) -> Tensor:
        """Whether a gap is below the resolution by more than a rounding error."""
        return gap < self.resolution * (1 - 1e-6)
