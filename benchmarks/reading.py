"""Time `read_log` on a large CSV file beside the bare reads of Arrow and pandas.

    python benchmarks/reading.py [--events 10000000] [--repeats 3]

Each read runs in a fresh process on one thread, with its imports left out of the time. All of
them give ids and marks as text and times as datetimes. The best of the repeats is shown.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from pptpp.events import read_log

_TEXT = pyarrow.csv.ConvertOptions(column_types={"case": pa.string(), "mark": pa.string()})
READERS: dict[str, Callable[[Path], Any]] = {
    "pyarrow.csv.read_csv": lambda path: pyarrow.csv.read_csv(path, convert_options=_TEXT),
    "pandas.read_csv": lambda path: pd.read_csv(
        path, dtype={"case": str, "mark": str}, parse_dates=["time"]
    ),
    "pptpp.read_log": read_log,
}


def write(path: Path, events: int, order: str) -> None:
    """Cases of 10 events and 20 marks, which start over a year and last some days."""
    random = np.random.default_rng(0)
    cases = events // 10
    starts = np.sort(random.integers(0, 365 * 86400, cases))
    seconds = (starts[:, None] + random.integers(0, 86400, (cases, 10)).cumsum(axis=1)).ravel()
    rows = np.argsort(seconds, kind="stable") if order == "time" else np.arange(len(seconds))
    table = {
        "case": pa.array([f"T{number}" for number in range(cases)]).take(rows // 10),
        "time": np.datetime64("2024-01-01T00:00:00") + seconds[rows],
        "mark": pa.array([f"step {k}" for k in range(20)]).take(random.integers(0, 20, len(rows))),
    }
    pyarrow.csv.write_csv(pa.table(table), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def measure(reader: str, path: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds, and the process's peak memory in GB."""
    pa.set_cpu_count(1)
    wall, cpu = time.perf_counter(), time.process_time()
    READERS[reader](path)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return wall, cpu, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print("| Rows sorted by | Reader | Wall s | CPU s | Peak GB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events.csv"
        for order in ("case", "time"):
            alone(write, path, args.events, order)
            for reader in READERS:
                runs = [alone(measure, reader, path) for _ in range(args.repeats)]
                figures = " | ".join(f"{best:.2f}" for best in np.min(runs, axis=0))
                print(f"| {order} | `{reader}` | {figures} |", flush=True)


if __name__ == "__main__":
    main()
