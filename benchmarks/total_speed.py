"""A total over many open cases, beside scoring the same cases, each at its default budget.

python benchmarks/total_speed.py [--cases N]
"""

import argparse
import time

import numpy as np

import pptpp
from pptpp.models.helpdesk import Helpdesk

QUERIES = ("T(close) <= 4h", "N(reply, 7d)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    count, desk = parser.parse_args().cases, Helpdesk()
    opened = np.random.default_rng(0).uniform(0, 8, count)
    log = pptpp.read_log([[(at, "open"), (at + 1, "reply")] for at in opened], unit="h", until=9)
    for query, each in zip(QUERIES, ("P({})", "E[{}]"), strict=True):
        started = time.process_time()
        total = pptpp.ask(desk, f"total({query})", log, seed=0).mean
        added = time.process_time()
        scores = pptpp.ask(desk, each.format(query), log, seed=0)["value"]
        print(
            f"{query}: the total takes {added - started:.1f} CPU seconds, and scoring "
            f"{time.process_time() - added:.1f}. Its mean is {total.value:,.1f} ± "
            f"{total.stderr:.1f}, and the scores add up to {scores.sum():,.1f}."
        )


if __name__ == "__main__":
    main()
