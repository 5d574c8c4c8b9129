"""Weekly totals with arrivals on three real logs, against "the same as the last 8 weeks".

    PPTPP_DATA=... python benchmarks/totals.py [--early] [LOG ...]

The default model is fitted once, on what was known at the first date. The early dates served to
choose pptpp's settings, and the later ones are the test; `--early` scores the early ones alone.
Each date is widened as the dates before it teach. Models are kept in benchmarks/runs/totals/.
"""

import argparse
import math
import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import pptpp


@dataclass(frozen=True)
class Subject:
    """A log and its dates, `days` apart from the `first`: some `early` ones, then the `later`.

    The model learns from a `share` of the cases of so many last `years`, and forecasts all cases.
    To save time, only a `sample` of the log's cases is used at all.
    """

    file: str
    reading: dict
    first: str
    days: int
    early: int
    later: int
    budget: int
    queries: tuple[str, ...]
    sample: float = 1.0
    years: float = math.inf
    share: float = 1.0
    epochs: int | None = None


# The first query of each log is its headline.
SUBJECTS = {
    "helpdesk": Subject(
        "helpdesk.xes.gz",
        {"closing": "Closed"},
        first="2011-07-04",
        days=7,
        early=26,
        later=52,
        budget=500,
        queries=("N(Closed, 7d)", 'N("Resolve ticket", 7d)'),
    ),
    # Cases open for only 22 weeks, so its dates are 3 days apart and their weeks overlap.
    "loans": Subject(
        "loans.xes.gz",
        {"lifecycle": "complete", "attributes": ["AMOUNT_REQ"]},
        first="2011-11-14",
        days=3,
        early=10,
        later=24,
        budget=150,
        queries=("N(A_APPROVED, 7d)",),
        sample=0.5,
    ),
    # Fines are paid sooner from year to year, so the model learns from recent ones.
    "fines": Subject(
        "fines.xes.gz",
        {
            "fields": ["amount", "expense", "paymentAmount"],
            "closing": "Send for Credit Collection",
            "finished": "sum(*.paymentAmount) >= last(*.amount) + sum(*.expense)",
        },
        first="2005-09-05 12:00",
        days=14,
        early=9,
        later=26,
        budget=100,
        queries=("sum(Payment.paymentAmount, 7d)",),
        years=2,
        share=0.3,
        epochs=20,
    ),
}


def fitted(subject, log):
    past = log.split_at(subject.first)[0]
    recent = past.elapsed() <= subject.years * 365 * 24
    past = past.take(recent & (np.random.default_rng(0).random(len(past)) < subject.share))
    return pptpp.fit(past, seed=0, epochs=subject.epochs)


def rows_for(name, args):
    subject, path = SUBJECTS[name], args.runs / f"{name}.pptpp"
    log = pptpp.read_log(Path(os.environ["PPTPP_DATA"], "logs", subject.file), **subject.reading)
    if subject.sample < 1:
        log = log.split((subject.sample, 1 - subject.sample), seed=0)[0]
    if not path.exists():
        started = time.process_time()
        pptpp.save(fitted(subject, log), path)
        print(f"Fitted {name} in {time.process_time() - started:.0f} CPU seconds.", flush=True)
    count = subject.early + subject.later * (not args.early)
    dates = pd.date_range(subject.first, periods=count, freq=f"{subject.days}D")
    for number, query in enumerate(subject.queries):
        started, options = time.process_time(), {"arrivals": "7d", "budget": subject.budget}
        found = pptpp.backtest(
            pptpp.load(path), log, f"total({query})", now=dates, seed=0, **options
        )
        found.cuts.to_csv(args.runs / f"{name}-{number}.csv", index=False)
        cuts = found.cuts if args.early else found.cuts[subject.early :]
        cuts = cuts[cuts["status"] == "scored"]
        crps, plain = cuts["crps"], cuts["baseline_crps"]
        yield {
            "log": name,
            "total": query,
            "dates": len(cuts),
            "crps": crps.mean(),
            "baseline": plain.mean(),
            "below": 1 - crps.mean() / plain.mean(),
            "unwidened": 1 - cuts["crps_unwidened"].mean() / plain.mean(),
            "covered": cuts["outcome"].between(cuts["low"], cuts["high"]).mean(),
            "widening": found.widening,
            "seconds": time.process_time() - started,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=list(SUBJECTS), metavar="LOG")
    parser.add_argument("--early", action="store_true")
    parser.add_argument("--runs", type=Path, default=Path(__file__).parent / "runs" / "totals")
    args = parser.parse_args()
    args.runs.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame(row for name in args.logs for row in rows_for(name, args))
    table["met"] = (table["below"] >= 0.2) & table["covered"].between(0.8, 0.97)
    print(table.to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
