"""The speed of answers, each beside its limit or its peer in the same run.

    PPTPP_DATA=... python -m benchmarks.speed [PART ...] [--device cuda]

Figures are the best of a few runs, in seconds of wall time on one thread.
"""

import argparse
import json
import math
import resource
import time
from pathlib import Path

import numpy as np
import pyro
import torch

import pptpp
from benchmarks.subjects import model_of, parts, repeated, samples
from pptpp import learning
from pptpp.protocol import Event, running
from pptpp.query import compile_query, read_queries

RELEASES = ", ".join(f'"Release {letter}"' for letter in "ABCDE")
ICU_FIRST = f'τ("Admission IC") < τ({{{RELEASES}}})'
CATALOGUE = Path(__file__).parents[1] / "queries" / "sepsis.pq"


def best(work, runs=3):
    """The least time that `work` took, and its result."""
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        result = work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return min(times), result


def forward(model, calls, steps=8):
    """`update` and `emit` on `calls` rows, with every site fixed so that nothing is drawn."""
    rows = calls // steps
    gap = torch.full((rows,), model.conventions.opening_gap, device=model.device)
    mark = torch.arange(rows, device=model.device) % len(model.marks)
    fixed = pyro.condition(model.emit, {"end": gap * 0, "gap": gap, "mark": mark})
    with running(model, 0):
        state = model.start(model.blank_cases(rows))
        for step in range(steps):
            state = model.update(state, Event(gap=gap, mark=mark, time=gap.double() * (step + 1)))
            fixed(state)


def answers(device):
    """A default answer on the default model of the sepsis log."""
    model = model_of("sepsis", device)
    for query in (ICU_FIRST, 'τ("Return ER") < never', 'T("IV Antibiotics") <= 1h', "X[5]"):
        seconds, answer = best(lambda query=query: pptpp.ask(model, query, seed=0))
        print(f"{seconds:6.2f} s  {answer.calls / seconds:9,.0f} calls/s  {query[:60]}")
    print(f"bare forward pass: {100_000 / best(lambda: forward(model, 100_000))[0]:,.0f} calls/s")


def engines(device):
    """Each engine's time over that of the bare forward pass on as many rows."""
    for budget in [100_000] + [10_000_000] * (device != "cpu"):
        for name in ("shakespeare", "mooc-timed", "sepsis"):
            model = model_of(name, device)
            sample = None if name == "sepsis" else samples(name, 24)[0]
            query = f"τ({json.dumps(sample.marks[7] if sample else 'CRP')}) = 8"
            bare = best(lambda model=model, budget=budget: forward(model, budget))[0] / budget
            line = f"{name:12} {budget:>10,} calls: bare {1 / bare:11,.0f} calls/s;"
            for engine in ("naive", "importance", "beam", "hybrid", "tree"):
                asked = {"engine": engine, "budget": budget, "seed": 0}
                history = sample and sample.history
                seconds, answer = best(
                    lambda a=(model, query, history), k=asked: pptpp.ask(*a, **k)
                )
                line += f" {engine} {seconds / answer.calls / bare:.1f}×"
            print(line)


def precision(device):
    """Time to a standard error of 1%, over the catalogue's queries on the sepsis model."""
    model, ratios = model_of("sepsis", device), []
    for name, query in read_queries(CATALOGUE).items():
        kind = compile_query(query, model.marks, unit="h", timed=True, ends=True).kind
        if kind not in ("probability", "mean"):
            continue
        seconds, naive = best(lambda q=query: pptpp.ask(model, q, engine="naive", seed=0), 1)
        if not (0 < naive.value < math.inf and naive.stderr):
            continue
        needed = seconds * (naive.stderr / naive.value / 0.01) ** 2
        times = []
        for seed in range(3):
            options = {"rtol": 0.0196, "budget": 3_000_000, "seed": seed}
            seconds, answer = best(lambda q=query, k=options: pptpp.ask(model, q, **k), 1)
            assert answer.stopped == "precision"
            times.append(seconds)
        seconds = np.median(times)
        ratios.append(seconds / needed)
        print(f"{name:28} {answer.value:8.3g}  naive {needed:7.2f} s  auto {seconds:6.2f} s")
    print(f"auto / naive: median {np.median(ratios):.2f}, worst {max(ratios):.2f}")


def cases(device):
    """Calls a second on 10,000 open cases, beside one large query."""
    model, held = model_of("sepsis", device), parts("sepsis")[1]
    rows = np.arange(10_000) % len(held)
    log = held.take(rows).cut(np.random.default_rng(0).uniform(0, 24, len(rows)))
    fields = {"unit": "h", "ids": [str(at) for at in range(len(rows))]}
    log = pptpp.Log.from_arrays(log.lengths, log.mark, log.marks, log.time, **fields)
    query = 'T("Release A") <= 3d'
    seconds, one = best(lambda: pptpp.ask(model, query, budget=1_000_000, seed=0), 2)
    many, table = best(lambda: pptpp.ask(model, query, log, now=24, budget=1000, seed=0), 1)
    rate, large = table["calls"].sum() / many, one.calls / seconds
    print(f"one query: {large:,.0f} calls/s")
    print(f"10,000 cases at 1,000 calls each: {rate:,.0f} calls/s ({rate / large:.0%})")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{len(log) / many:,.0f} cases/s; peak memory {peak:.1f} GB")


def growth(device):
    """How many times longer ten times the work takes."""
    model, sample = model_of("mooc", device), samples("mooc", 24)[0]
    mark = json.dumps(sample.marks[7])

    def seconds(budget=20_000, horizon=8, history=1, count=1):
        log = repeated(sample.history * history, count)
        return best(lambda: pptpp.ask(model, f"τ({mark}) = {horizon}", log, budget=budget), 2)[0]

    pairs = {
        "budget": ({"budget": 20_000}, {"budget": 200_000}),
        "horizon, with the budget": ({"horizon": 20}, {"horizon": 200, "budget": 200_000}),
        "history": ({"history": 100, "budget": 100}, {"history": 1000, "budget": 100}),
        "cases": ({"count": 30, "budget": 1000}, {"count": 300, "budget": 1000}),
    }
    for what, (small, large) in pairs.items():
        print(f"{what:26} {seconds(**large) / seconds(**small):.1f}×")


def fitting(device):
    """Events a second in training the default model on MOOC, with validation."""
    log = parts("mooc-timed")[0]
    for size in (1024, 32_768):
        options = {"device": device, "batch_events": size, "epochs": 1, "progress": False}
        seconds = best(lambda options=options: learning.fit(log, **options), 2)[0]
        print(f"{size:6,} events a batch: {len(log.mark) / seconds:9,.0f} events/s")


def main():
    parts = {part.__name__: part for part in (answers, engines, precision, cases, growth, fitting)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in args.parts:
        print(f"\n{parts[name].__doc__}", flush=True)
        parts[name](args.device)


if __name__ == "__main__":
    main()
