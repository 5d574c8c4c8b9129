"""Large logs from file to answer: many cases, one long case, and thousands of marks.

    python benchmarks/training_scale.py [--logs NAME ...] [--model tallymix]

Each log runs in a fresh process on one thread, timed by the processor's clock. Beside each time
stands the process's peak memory so far. Fitting is one pass over the log, with its validation and
`prepare`.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from reading import alone

import pptpp
from pptpp import learning

# Cases, events in each, and marks.
LOGS = {
    "cases-100k": (2_000, 50, 20),
    "cases-1m": (20_000, 50, 20),
    "stream-100k": (1, 100_000, 20),
    "stream-1m": (1, 1_000_000, 20),
    "marks-5000": (2_000, 50, 5_000),
}
STEPS = ("read", "fit", "evaluate", "ask", "simulate")


def write(path: Path, cases: int, length: int, marks: int) -> None:
    """Each mark is a little past the one before it, and sets the size of its gap."""
    random = np.random.default_rng(0)
    mark = random.geometric(0.5, cases * length).cumsum() % marks
    times = random.lognormal(mark % 3).reshape(cases, length).cumsum(1).ravel()
    table = {"case": np.arange(cases).repeat(length), "time": times, "mark": mark}
    pd.DataFrame(table).to_csv(path, index=False)


def measure(path: Path, kind: str) -> list[str]:
    """The table's cells. The question follows the whole first case, as do 10 simulated futures."""
    torch.set_num_threads(1)
    learning.fit([[(0, "a"), (1, "a")]], epochs=1)  # imports much of torch
    cells = []

    def timed(step: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        began, result = time.process_time(), step(*arguments, **options)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak /= 1e9 if sys.platform == "darwin" else 1e9 / 1024
        cells.append(f"{time.process_time() - began:.2f} s, {peak:.1f} GB")
        return result

    log = timed(pptpp.read_log, path, until="last")
    model = timed(pptpp.fit, log, kind, epochs=1, progress=False)
    timed(pptpp.evaluate, model, log)
    first = log.take([0])
    answers = timed(pptpp.ask, model, 'τ("7") <= 5', first, budget=10_000, seed=0)
    assert answers["value"].notna().all()
    timed(pptpp.simulate, model, 10, history=first, until=first.last[0] + 500, seed=0)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logs", nargs="+", choices=list(LOGS), default=list(LOGS))
    parser.add_argument("--model", default="tallymix")
    args = parser.parse_args()
    print(f"| Log | {' | '.join(STEPS)} |\n|{'---|' * (len(STEPS) + 1)}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events.csv"
        for name in args.logs:
            write(path, *LOGS[name])
            print(f"| {name} | {' | '.join(alone(measure, path, args.model))} |", flush=True)


if __name__ == "__main__":
    main()
