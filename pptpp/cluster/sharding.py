"""A log as shards of whole cases that lie on the workers."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from dask import delayed

from pptpp.cluster.partitions import EVENTS_A_SHARD, Gather, Partitions
from pptpp.events import Log, clock, read_log
from pptpp.events.read.formats import format_of
from pptpp.events.read.formats.files import File


@dataclass(frozen=True)
class Sharded:
    """Futures of logs, none empty; their number of `cases`; and the time of their last event."""

    logs: list[Any]
    cases: int
    latest: Any


def shard(
    client: Any, gather: Gather, source: Any, reading: Mapping[str, Any], least: int
) -> Sharded:
    """`source` in about `least` shards, or more if it is large.

    Workers read Parquet themselves. Any other source is read here and sent to them.
    """
    partitions = Partitions.of(source, reading) if _is_parquet(source) else None
    if partitions is None:
        whole = source if isinstance(source, Log) else read_log(source, **reading)
        count = min(max(least, math.ceil(len(whole.mark) / EVENTS_A_SHARD)), len(whole))
        parts = (whole.take(np.arange(first, len(whole), count)) for first in range(count))
        logs = [delayed(part, traverse=False, pure=False) for part in parts]
        return Sharded(logs, len(whole), _latest(whole))

    count = max(least, math.ceil(partitions.rows / EVENTS_A_SHARD))
    logs = partitions.read(client, gather, count)
    times = [time for time in gather([delayed(_latest)(log) for log in logs]) if time is not None]
    latest = max(times, default=None)
    if reading.get("closing") and reading.get("until") is None and times:
        logs = client.compute([delayed(_watched_to)(log, latest) for log in logs])
    return Sharded(logs, sum(gather([delayed(len)(log) for log in logs])), latest)


def _is_parquet(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source).expanduser()
    return path.exists() and not File(path).compressed and format_of(path) == "parquet"


def _latest(log: Log) -> Any:
    if log.time is None:
        return None
    latest = clock.at(log, np.arange(len(log)), log.last).max()
    # Adding and then subtracting an origin may round to just before the last event.
    while not log.dated and (latest - log.origin < log.last).any():
        latest = np.nextafter(latest, np.inf)
    return latest


def _watched_to(log: Log, latest: Any) -> Log:
    """Open cases were watched up to the whole log's last event, and not only this shard's."""
    watched = clock.since(latest, log.origin, log.unit)
    return replace(log, watched=np.where(log.finished, log.last, watched))
