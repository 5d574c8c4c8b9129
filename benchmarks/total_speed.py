"""A total over many open cases, beside scoring the same cases, each at its default budget.

    python benchmarks/total_speed.py [--cases N]

Scoring is linear in the cases, so it is timed on 200 of them and scaled up.
"""

import argparse
import time

import numpy as np

import pptpp
from pptpp.models.helpdesk import Helpdesk

QUERY, SCORED = "T(close) <= 4h", 200


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    count, desk = parser.parse_args().cases, Helpdesk()
    opened = np.random.default_rng(0).uniform(0, 8, count)
    log = pptpp.read_log([[(at, "open"), (at + 1, "reply")] for at in opened], unit="h", until=9)
    some = log.take(np.arange(min(count, SCORED)))
    pptpp.ask(desk, QUERY, budget=100)  # so that neither pays for imports
    started = time.process_time()
    total = pptpp.ask(desk, f"total({QUERY})", log, seed=0).mean
    added = time.process_time()
    scores = pptpp.ask(desk, QUERY, some, seed=0)
    scoring = (time.process_time() - added) * count / len(some)
    print(
        f"{QUERY}: the total takes {added - started:.1f} CPU seconds and {total.calls:,} calls; "
        f"scoring takes {scoring:.0f} and {scores['calls'].mean() * count:,.0f}."
    )


if __name__ == "__main__":
    main()
