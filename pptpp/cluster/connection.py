"""A connection to Dask workers, and the work that can be sent to them."""

from __future__ import annotations

import logging
import pickle
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pptpp.api.arguments import check_seed, sites_of
from pptpp.api.ask import ask
from pptpp.api.backtest import Backtest
from pptpp.api.backtest.running import backtest_shards
from pptpp.api.calendars import attributes_read
from pptpp.api.read_log import with_formula
from pptpp.api.situations import still_open
from pptpp.api.totals.asking import asks_total
from pptpp.display.progress import share_bar
from pptpp.errors import Error, import_extra
from pptpp.events import Log
from pptpp.events.read.ordering import sort_ids
from pptpp.events.values.table import to_arrow
from pptpp.output import folders
from pptpp.protocol import Model
from pptpp.query import named_queries
from pptpp.writing import FilePath, check_output

# More shards than workers even out the work, and a lost worker loses less.
_SHARDS_A_WORKER = 4


class Cluster:
    """Starts `workers` processes on this machine, or joins the Dask `scheduler` at an address.

    Use it in a `with` block. Leaving the block stops the processes that it started, and leaves a
    cluster that it joined running.
    """

    def __init__(self, workers: int | None = None, *, scheduler: str | None = None) -> None:
        if (workers is None) == (scheduler is None):
            raise Error("Give a number of workers to start, or a scheduler to join, and not both.")
        if scheduler is None and not (isinstance(workers, Integral) and 1 <= workers <= 1024):
            raise Error(f"workers is a whole number from 1 to 1,024, not {workers!r}.")
        self._dask = import_extra("distributed", "dask")
        with ExitStack() as stack:
            address = scheduler
            if workers is not None:
                address = stack.enter_context(self._start(int(workers)))
            try:
                client = self._dask.Client(address, set_as_default=False)
            except (OSError, ValueError, TypeError) as fault:
                raise Error(f"Cannot join a Dask scheduler at {scheduler}: {fault}") from None
            stack.callback(client.close)
            self._client, self._stack = client, stack.pop_all()

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def ask(
        self,
        model: Model,
        query: Any,
        log: Any,
        *,
        output: FilePath | None = None,
        force: bool = False,
        only_open: bool = False,
        reading: Mapping[str, Any] | None = None,
        now: Any = None,
        seed: int | None = None,
        **options: Any,
    ) -> pd.DataFrame | None:
        """`pptpp.ask` for every case of `log`, which is read with the keywords in `reading`.

        `only_open` leaves out the cases that have finished or not started.

        Returns the table. With `output`, the workers write it as Parquet files to that folder,
        which must be new or empty. With `force` it need not be, and earlier answers are replaced.
        """
        sites_of(model)
        _refuse_totals(query)
        if output is not None:
            source = log.provenance.source if isinstance(log, Log) and log.provenance else log
            check_output(output, folders.FOLDER, inputs=[source], force=force)
        sharded = self._shard(model, reading, query, options.get("attributes"), log)
        named, options["seed"] = named_queries(query), check_seed(seed)
        answer = partial(_answer, model, query if named is None else named, now, options, only_open)
        if output is None:
            frames = self._map(sharded, answer)
            frame = pd.concat([each for each in frames if len(each)] or frames, ignore_index=True)
            return frame.take(sort_ids(to_arrow(frame["case"]))).reset_index(drop=True)
        with folders.filling(output) as draft:
            parts = self._map(
                sharded, lambda log: folders.write_part(answer(log), draft, log.ids[0])
            )
            folders.settle(draft, parts)
        return None

    def backtest(
        self,
        model: Model,
        log: Any,
        query: Any,
        *,
        reading: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Backtest:
        """`pptpp.backtest`, with `log` and any `train` read with the keywords in `reading`."""
        _refuse_totals(query)

        def shards(source: Any) -> Any:
            return partial(self._map, self._shard(model, reading, query, None, source))

        return backtest_shards(shards, model, log, query, **options)

    def _start(self, workers: int) -> Any:
        return self._dask.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            # Without a dashboard the scheduler still serves HTTP, by default on a fixed port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        )

    def _shard(
        self, model: Model, reading: Mapping[str, Any] | None, query: Any, known: Any, source: Any
    ) -> list[Any]:
        from pptpp.cluster.sharding import shard  # needs the extra, as the imports in `_map` do

        least = _SHARDS_A_WORKER * max(len(self._client.nthreads()), 1)
        needed = [name for name in attributes_read(query) if name not in (known or ())]
        given = with_formula(dict(reading or {})) | {"needed": needed}
        return shard(self._client, self._gather, model, source, given, least)

    def _map(self, sharded: list[Any], work: Callable[[Log], Any]) -> list[Any]:
        import cloudpickle
        from dask import delayed

        # As one task, the model travels once to each worker, and is sent again if that is lost.
        packed = delayed(cloudpickle.dumps(work), pure=False)
        cases = sum(self._gather([delayed(len)(log) for log in sharded]))
        tasks = [delayed(_run)(packed, log) for log in sharded]
        return self._gather(tasks, f"Working on {cases:,} cases")

    def _gather(self, tasks: list[Any], what: str = "Reading") -> list[Any]:
        futures = self._client.compute(tasks)
        try:
            with share_bar(what, len(futures)) as bar:
                for future in self._dask.as_completed(futures, loop=self._client.loop):
                    if future.status == "error":
                        break
                    bar.update()
            return self._client.gather(futures)
        except self._dask.KilledWorker:
            raise Error(
                "One part of the work stopped every worker that tried it. They may lack the "
                "memory, or this release of pptpp."
            ) from None


def _refuse_totals(query: Any) -> None:
    if asks_total(query):
        raise Error("A total is drawn in one process. Ask for it without a cluster or --workers.")


def _run(packed: bytes, log: Log) -> Any:
    return pickle.loads(packed)(log)


def _answer(
    model: Model, query: Any, now: Any, options: dict[str, Any], only_open: bool, log: Log
) -> pd.DataFrame:
    if only_open:
        log = log.take(still_open(model, log, now))
    frame = ask(model, query, log, now=now, **options)
    if log.time is not None:
        # Each shard would otherwise choose its own offset, and its own type where all are missing.
        kind: Any = np.float64
        if log.dated and not log.epoch:
            kind = "datetime64[us]" if log.utc_offset is None else "datetime64[us, UTC]"
        frame["now"] = frame["now"].astype(object).astype(kind)
    return frame
