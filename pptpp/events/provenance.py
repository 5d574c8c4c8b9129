"""Where a log came from, and how it was written there."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Provenance:
    """What `read_log` understood of its source, for `inspect` to show."""

    source: str
    columns: Mapping[str, str | None]
    time_format: str | None
    notes: tuple[str, ...] = ()
