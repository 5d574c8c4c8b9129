"""Time compiling queries, expanding a lazy graph, and `observe`.

    python benchmarks/compile.py [--repeats 5]

Each line is the best processor time of the repeats, after the grammar has been loaded once.
`observe` is shown beside a pandas expression written by hand for the same question.
"""

import argparse
import time
import timeit
from functools import partial

import numpy as np

import pptpp
from pptpp.query import Graph, compile_query, parse

TEN = [
    "τ(m0) < τ(m1)",
    "T(m2) <= 48h",
    "N(m3, 10) >= 2",
    "X[3] != m4",
    "τ(m5 after m6) <= 20",
    "N(m7, 24h) <= 3",
    "T(m9 after m8) - T(m8) <= 2h",
    "τ(m10 then m11) = never",
    "N(m12, before m13) >= 1",
    "T(end) > 1h",
]
FIELDS = {"amount": float, "article": tuple(map(str, range(50_000)))}
QUERIES = {
    "τ(a) < τ(b)": ("τ(m0) < τ(m1)", 20),
    "N(a, 100) = 50": ("N(m0, 100) = 50", 50_000),
    "X[10]": ("X[10]", 50_000),
    "N(a) > N(b)": ("N(m0) > N(m1)", 20),
    "filters and sums": ("sum(m0[article in {7, 8}].amount, 30d) > max(*[amount < 50].amount)", 20),
    "ten conditions": (" and ".join(TEN), 20),
}


def graph_of(text: str, marks: list[str]) -> Graph:
    return compile_query(text, marks, unit="h", timed=True, ends=True, fields=FIELDS).graph


def by_hand(frame):
    first = frame[frame["mark"].isin(["m0", "m1"])].groupby("case", sort=False)["mark"].first()
    return (first == "m0").reindex(frame["case"].unique(), fill_value=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    best = partial(
        timeit.repeat, timer=time.process_time, number=1, repeat=parser.parse_args().repeats
    )
    once = partial(timeit.timeit, timer=time.process_time, number=1)
    print(f"load the grammar: {once(partial(parse, 'X[1]')):.3f} s")

    for name, (text, vocabulary) in QUERIES.items():
        marks = [f"m{i}" for i in range(vocabulary)]
        graph = graph_of(text, marks)
        seconds = min(best(partial(graph_of, text, marks)))
        shape = f"{graph.size:,} nodes" if graph.complete else "lazy"
        print(f"{name:16} {vocabulary:7,} marks  {shape:12} {seconds:.3f} s")

    frontier = np.flatnonzero(graph.next[:, 0] < 0)[:2000]
    seconds = once(partial(graph.expand, frontier))
    print(f"expand ten conditions: {len(frontier) / seconds:,.0f} nodes a second")

    random = np.random.default_rng(0)
    times = random.exponential(size=(13_000, 20)).cumsum(axis=1).ravel()
    log = pptpp.Log.from_arrays(
        [20] * 13_000, random.integers(20, size=len(times)), marks, times, unit="h"
    )
    frame = log.to_frame()
    assert by_hand(frame).tolist() == pptpp.observe(log, TEN[0]).tolist()
    for name, run in {
        "pandas by hand, τ(a) < τ(b)": partial(by_hand, frame),
        "observe, τ(a) < τ(b)": partial(pptpp.observe, log, TEN[0]),
        "observe, ten conditions": partial(pptpp.observe, log, " and ".join(TEN)),
    }.items():
        print(f"{name:28} {len(log):,} cases  {min(best(run)):.3f} s")


if __name__ == "__main__":
    main()
