"""The records that pass between pptpp and a model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pptpp.errors import Error, quoted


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


@dataclass(frozen=True, kw_only=True)
class Event:
    """One event a row: its `mark` (an index), its `gap`, and its `time` from the case's start.

    `gap` is always positive (see `Conventions.seen`) and `time` is float64. For a model without
    time, gaps are 1 and times count the events. `fields` maps a name to float64 numbers, with NaN
    where an event lacks the value, or to the indices of levels, with -1.
    """

    gap: Tensor
    mark: Tensor
    time: Tensor
    fields: dict[str, Tensor] = field(default_factory=dict)

    def take(self, index: Any) -> "Event":
        """The events at `index`."""
        return map_events(lambda values: values[index], self)


def map_events(function: Callable[..., Tensor], *events: Event) -> Event:
    """Apply `function` to each tensor of one batch of events, or to the like ones of several."""
    return Event(
        gap=function(*(each.gap for each in events)),
        mark=function(*(each.mark for each in events)),
        time=function(*(each.time for each in events)),
        fields={
            name: function(*(each.fields[name] for each in events)) for name in events[0].fields
        },
    )


@dataclass(frozen=True)
class Histories:
    """The events so far of a batch of cases, padded on the right.

    The tensors of `events` are [cases, longest], and hold what `update` sees; the padding has
    gap 1, mark 0 and no fields. `length` is [cases].
    """

    cases: Cases
    events: Event
    length: Tensor

    def take(self, rows: Tensor) -> "Histories":
        """The histories at the indices `rows`, which may repeat."""
        return Histories(self.cases.take(rows), self.events.take(rows), self.length[rows])

    def event(self, rows: Tensor | slice, position: int) -> Event:
        """Event number `position`, from 0, of the cases `rows`."""
        return self.events.take((rows, position))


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
