"""Parquet that is too large for one process, read by the workers as one process would read it.

A case may be spread over files, so rows are first shuffled by case, into shards that are each a
random sample of millions of events. What `read_log` settles for a whole column, such as the order
of day and month, it settles alike in every shard because each is read together with the same few
witness rows of the whole log. Its latest rows are among them, so every watch has the same end.
"""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from typing import Any

import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
from dask import delayed

from pptpp.cluster.witnesses import witnesses
from pptpp.errors import Error
from pptpp.events import Log
from pptpp.events.read.carried import Carried
from pptpp.events.read.columns import Columns, choose
from pptpp.events.read.formats.arrow import restored
from pptpp.events.read.formats.parquet import dataset_at, parquet_faults
from pptpp.events.read.lifecycles import stage_column
from pptpp.events.read.ordering import steps_within
from pptpp.events.read.rows import located
from pptpp.events.values.parts import joined_times
from pptpp.events.values.table import HEAD_ROWS, Table, distinct, encode, names_in, trimmed
from pptpp.events.values.times import read_times
from pptpp.learning.reading import as_log, fields_wanted
from pptpp.protocol import Model

# Rows, and a number for the time of each.
Timed = tuple[pa.Table, np.ndarray]
Gather = Callable[[list[Any]], list[Any]]
# One process reads this many rows in seconds, and in about 1 GB.
ROWS_A_READ = 10_000_000
# Enough to show the log's pace at its end, and so whether its latest time is a stray.
_LATEST = 200
_ROLES = ("case", "time", "mark")
# Column names of a log are trimmed, so these cannot clash with one.
_ROW, _SHARD = " row", " shard"


@dataclass(frozen=True)
class Layout:
    """How the rows of a dataset are read. `stored` gives each needed column's name in the files."""

    name: str
    schema: pa.Schema
    stored: dict[str, str]
    columns: Columns
    reading: dict[str, Any]
    read: Callable[..., Log]  # `as_log`, given all but the source

    def load(self, groups: list[Any], first: int, count: int) -> pa.Table:
        """Consecutive row groups, with each row's number in the dataset and its shard."""
        wanted = list(self.stored.values())
        with located(self.name), parquet_faults():
            table = pa.concat_tables(g.to_table(self.schema, wanted) for g in groups)
            columns = [restored(table[n], self.schema.field(n), self.schema) for n in wanted]
            table = pa.table(columns, list(self.stored))
            shard = _shard_of(trimmed(table[self.columns.case[0]]).fill_null("").to_numpy(), count)
        rows = np.arange(len(table)) + first + 1
        return table.append_column(_ROW, pa.array(rows)).append_column(_SHARD, pa.array(shard))

    def telling(self, *tables: pa.Table) -> pa.Table:
        """The witness rows among those of `tables`."""
        table = pa.concat_tables(tables)
        with located(self.name):
            rows = witnesses(table.drop_columns([_ROW, _SHARD, *self.columns.case]))
        return table.take(rows)

    def timed(self, own: pa.Table, telling: pa.Table) -> Timed:
        """A shard and the witnesses in the dataset's order, with a number for each row's time."""
        table = pa.concat_tables([own, telling])
        table = table.take(np.unique(table[_ROW].to_numpy(), return_index=True)[1])
        if not self.columns.time:
            return table, np.zeros(len(table))
        written = joined_times([table[name] for name in self.columns.time])
        spelling, decimal = self.reading.get("time_format"), self.reading.get("decimal")
        try:
            values = read_times(written, spelling, decimal=decimal, lenient=True).values
        except Error:
            # `read_log` meets the same fault, and says where it is.
            return table, np.zeros(len(table))
        return table, values.view(np.int64) if values.dtype.kind == "M" else values

    def rises(self, timed: Timed, shard: int) -> int:
        """How much oftener time rises than falls from row to row within this shard's cases."""
        table, time = timed
        case = encode(table[self.columns.case[0]])[0]
        own = (table[_SHARD].to_numpy() == shard) & (case >= 0)
        rises, falls = steps_within(case[own], time[own])
        return rises - falls

    def log(self, timed: Timed, latest: Timed, shard: int, count: int, step: int) -> Log:
        """One shard's cases. Equal times keep the dataset's order, reversed if `step` is -1."""
        table, time = _merged(timed, latest)
        log = self.whole(table.take(np.lexsort((step * table[_ROW].to_numpy(), time))))
        return log.take(_shard_of(log.ids, count) == shard)

    def whole(self, table: pa.Table) -> Log:
        """`read_log` of these rows, with errors that name the dataset and the row in it."""
        frame = _frame(table.drop_columns([_ROW, _SHARD]))
        columns = self.columns
        roles: dict[str, Any] = {
            "case": columns.case,
            "time": columns.time or False,
            "mark": columns.mark or False,
        }
        try:
            log = self.read(frame.set_axis(table[_ROW].to_numpy()), **roles)
        except Error as fault:
            raise Error(str(fault).replace("The DataFrame", self.name, 1)) from None
        assert log.provenance is not None
        return replace(log, provenance=replace(log.provenance, source=self.name))


@dataclass(frozen=True)
class Partitions:
    """A dataset of `rows` rows, in `pieces`: runs of row groups, each with its first row."""

    layout: Layout
    pieces: list[tuple[list[Any], int]]
    rows: int

    @staticmethod
    def of(
        path: str | os.PathLike[str], model: Model, given: Mapping[str, Any]
    ) -> "Partitions | None":
        """None for a log that one process should read: a small one, one stream, a case in several
        columns, or marks pooled by count. `given` are options of `as_log`.
        """
        with located(os.fspath(path)):
            with parquet_faults():
                dataset = dataset_at(Path(path).expanduser())
                groups = [g for file in dataset.get_fragments() for g in file.split_by_row_group()]
                head = dataset.head(100 * HEAD_ROWS)
            firsts = np.cumsum([0, *(group.row_groups[0].num_rows for group in groups)])
            if firsts[-1] <= ROWS_A_READ:
                return None
            table = Table.of(head, lambda row: f"row {row + 1}")
            stored = dict(zip(distinct(head.column_names), head.column_names, strict=True))
            settled = model.conventions.export.settled
            if not {name for role in _ROLES for name in names_in(settled.get(role))} <= {*stored}:
                settled = {}
            reading = {**settled, **model.conventions.reading, **given}
            fields, attributes = (
                list(Carried.of(table, role, asked).columns.values())
                for role, asked in (
                    ("field", given.get("fields", fields_wanted(model))),
                    ("attribute", reading.get("attributes")),
                )
            )
            others = [
                *fields,
                *attributes,
                *(name for name in given.get("needed", ()) if name in stored),
            ]
            stop = reading["until"].casefold() if isinstance(reading.get("until"), str) else None
            others += [name for name in stored if name.casefold() == stop]
            roles = {role: reading.get(role) for role in _ROLES}
            columns = choose(table, aside=others, fields=fields, **roles)
        if len(columns.case) != 1 or isinstance(reading.get("pool"), Integral):
            return None
        others += names_in(stage_column(table.head, [n for n in stored if n not in columns.names]))
        needed = {name: stored[name] for name in (*columns.names, *others)}
        starts = np.unique(firsts[:-1] // math.ceil(ROWS_A_READ / 10), return_index=True)[1]
        pieces = [(groups[a:b], int(firsts[a])) for a, b in pairwise([*starts, len(groups)])]
        read = partial(as_log, model, **given)
        layout = Layout(os.fspath(path), dataset.schema, needed, columns, reading, read)
        return Partitions(layout, pieces, int(firsts[-1]))

    def read(self, client: Any, gather: Gather) -> tuple[list[Any], int]:
        """Futures of the shards' logs, and the number of bad rows that were left out."""
        layout, count = self.layout, math.ceil(self.rows / ROWS_A_READ)
        tables = client.compute([delayed(layout.load)(*piece, count) for piece in self.pieces])
        telling = layout.telling(*gather([delayed(layout.telling)(table) for table in tables]))
        shards = _shuffle(tables, telling.schema, count)
        timed = client.compute([delayed(layout.timed)(own, telling) for own in shards])
        rises = gather([delayed(layout.rises)(each, at) for at, each in enumerate(timed)])
        step = -1 if sum(rises) < 0 else 1
        latest = _latest(_merged(*gather([delayed(_latest)(each) for each in timed])))
        logs = [delayed(layout.log)(each, latest, at, count, step) for at, each in enumerate(timed)]
        logs = client.compute(logs)
        dropped = sum(gather([delayed(getattr)(log, "dropped") for log in logs]))
        if dropped:
            # Every shard has counted the bad ones among the rows that all share.
            shared = _merged(layout.timed(telling, telling), latest)[0]
            dropped -= (count - 1) * layout.whole(shared).dropped
        return logs, dropped


def _latest(timed: Timed) -> Timed:
    table, time = timed
    rows = np.argsort(np.where(np.isnan(time), -np.inf, time))[-_LATEST:]
    return table.take(rows), time[rows]


def _merged(*parts: Timed) -> Timed:
    """Each row of `parts` once, in the dataset's order."""
    table = pa.concat_tables(table for table, _ in parts)
    rows = np.unique(table[_ROW].to_numpy(), return_index=True)[1]
    return table.take(rows), np.concatenate([time for _, time in parts])[rows]


def _shard_of(ids: np.ndarray, count: int) -> np.ndarray:
    return (pd.util.hash_array(ids.astype(object)) % np.uint64(count)).astype(np.int32)


def _shuffle(tables: list[Any], schema: pa.Schema, count: int) -> list[Any]:
    """From tasks that give tables of this `schema`, one task for each of `count` shards."""
    frames = [delayed(_frame)(table) for table in tables]
    with dask.config.set({"dataframe.convert-string": False}):
        rows = dask.dataframe.from_delayed(frames, meta=_frame(schema.empty_table()))
        by_shard = rows.set_index(
            _SHARD, drop=False, divisions=list(range(count + 1)), shuffle_method="tasks"
        )
        shards = by_shard.to_delayed()
    return [delayed(pa.Table.from_pandas)(each, schema, preserve_index=False) for each in shards]


def _frame(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
