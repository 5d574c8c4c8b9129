"""A log as shards of whole cases that lie on the workers."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from dask import delayed

from pptpp.cluster.partitions import EVENTS_A_SHARD, Gather, Partitions
from pptpp.events import Log, clock
from pptpp.events.read.formats import format_of
from pptpp.events.read.formats.files import File
from pptpp.learning.reading import as_log, with_lapses
from pptpp.protocol import Model


def shard(
    client: Any, gather: Gather, model: Model, source: Any, given: Mapping[str, Any], least: int
) -> list[Any]:
    """Futures of `source` in about `least` shards, or more if it is large, none of them empty.

    Workers read Parquet themselves. Any other source is read here and sent to them.
    """
    reading = model.conventions.reading | dict(given)
    partitions = Partitions.of(source, reading) if _is_parquet(source) else None
    if partitions is None:
        whole = as_log(model, source, **given)
        count = min(max(least, math.ceil(len(whole.mark) / EVENTS_A_SHARD)), len(whole))
        parts = (whole.take(np.arange(first, len(whole), count)) for first in range(count))
        return [delayed(part, traverse=False, pure=False) for part in parts]

    count = max(least, math.ceil(partitions.rows / EVENTS_A_SHARD))
    logs = partitions.read(client, gather, count)
    times = [time for time in gather([delayed(_latest)(log) for log in logs]) if time is not None]
    latest = max(times) if times and reading.get("until") is None else None
    settle = partial(_watched_to, latest, model.conventions.lapses, model.unit)
    return client.compute([delayed(settle)(log) for log in logs])


def _is_parquet(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source).expanduser()
    return path.exists() and not File(path).compressed and format_of(path) == "parquet"


def _latest(log: Log) -> Any:
    return None if log.time is None else log.latest


def _watched_to(latest: Any, lapses: Mapping[str, float], unit: str | None, log: Log) -> Log:
    """Cases were watched up to the whole log's last event, and not only this shard's."""
    if latest is not None:
        end = np.maximum(clock.since(latest, log.origin, log.unit), log.last)
        watched = np.where(log.finished, log.last, end)
        log = replace(log, watched=watched, watch=replace(log.watch, end=end))
    return log if log.watch.lapses is None else with_lapses(log, lapses or log.watch.lapses, unit)
