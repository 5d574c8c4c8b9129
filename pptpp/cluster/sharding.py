"""A log as shards of whole cases that lie on the workers."""

import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from dask import delayed

from pptpp.cluster.partitions import Gather, Partitions
from pptpp.events import Log
from pptpp.events.read.formats import format_of, name_of
from pptpp.events.read.formats.files import File
from pptpp.learning.reading import as_log
from pptpp.protocol import Model

EVENTS_A_SHARD = 500_000


def shard(
    client: Any, gather: Gather, model: Model, source: Any, given: Mapping[str, Any], least: int
) -> list[Any]:
    """Tasks that give `source` in about `least` shards, or more if it is large; none is empty.

    It is read here, so that what was watched is settled once. Only Parquet that is too large for
    that is read by the workers.
    """
    partitions = Partitions.of(source, model, given) if _is_parquet(source) else None
    if partitions is None:
        whole = as_log(model, source, **given)
        count = _count(_size(whole), least)
        shards = [
            delayed(_part(whole, at, count), traverse=False, pure=False) for at in range(count)
        ]
        dropped = 0 if isinstance(source, Log) else whole.dropped
    else:
        logs, dropped = partitions.read(client, gather)
        shards = []
        for log, size in zip(logs, gather([delayed(_size)(log) for log in logs]), strict=True):
            count = _count(size, math.ceil(least / len(logs)))
            shards += [delayed(_part)(log, at, count) for at in range(count)]
    if dropped:
        warnings.warn(f"{name_of(source)}: bad rows left out: {dropped:,}.", stacklevel=2)
    return shards


def _is_parquet(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source).expanduser()
    return path.exists() and not File(path).compressed and format_of(path) == "parquet"


def _size(log: Log) -> tuple[int, int]:
    return len(log), len(log.mark)


def _count(size: tuple[int, int], least: int) -> int:
    cases, events = size
    return min(max(least, math.ceil(events / EVENTS_A_SHARD)), cases)


def _part(log: Log, number: int, count: int) -> Log:
    return log.take(np.arange(number, len(log), count))
