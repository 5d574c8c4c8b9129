"""Efficiency per model call over naive sampling, on CondLogNormMix fitted to MOOC.

    PPTPP_DATA=... [PPTPP_DEVICE=cuda] python -m benchmarks.study_timed [--jobs N]

Efficiency is the ratio of variance × calls. An engine's variance is that between its seeds; naive's
is its own binomial one. "a" is the mark that really came eighth, "t" is when, and "b" is the next
other mark.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
import torch

import pptpp
from benchmarks.subjects import model_of, repeated, samples

QUERIES = {
    "τ(a) = 8": "τ({a}) = 8",
    "τ(a) < τ(b)": "τ({a}) < τ({b})",
    "T(a) <= t": "T({a}) <= {t:.9f}t",
}


def measure(job, args):
    torch.set_num_threads(1)
    name, label, number = job
    sample = samples(name, args.histories)[number]
    a = sample.marks[7]
    b = next((mark for mark in sample.marks[8:] + sample.marks if mark != a), "0")
    query = QUERIES[label].format(a=json.dumps(a), b=json.dumps(b), t=sample.times[7])

    def ask(engine, seeds):
        log = repeated(sample.history, seeds)
        return pptpp.ask(model_of(name), query, log, engine=engine, budget=args.budget, seed=number)

    naive, row = ask("naive", 2), {"model": name, "query": label}
    for engine in ("importance", "auto"):
        table = ask(engine, args.seeds)
        chance = table["value"].mean()
        paths = (naive["value"] * (1 - naive["value"]) / naive["stderr"] ** 2).mean()
        # Naive's own variance at the better estimate of the probability, which it may not have hit.
        base = chance * (1 - chance) / paths if naive["notes"].eq("").all() else np.nan
        row[engine] = base * naive["calls"].mean() / (table["value"].var() * table["calls"].mean())
    row["error bar / spread"] = np.sqrt((table["stderr"] ** 2).mean()) / table["value"].std()
    row["undecided"] = table["undecided"].mean()
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["mooc-timed", "mooc-endless"])
    parser.add_argument("--histories", type=int, default=24)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--budget", type=int, default=50_000)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    for name in args.models:
        model_of(name)
    jobs = [(m, q, at) for m in args.models for q in QUERIES for at in range(args.histories)]
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        table = pd.DataFrame(pool.map(partial(measure, args=args), jobs))
    groups = table.groupby(["model", "query"], sort=False)
    summary = groups.median().assign(
        **{
            "auto, lower quartile": groups["auto"].quantile(0.25),
            "histories": groups["auto"].count(),
        }
    )
    print("Medians over the histories on which naive had hits enough")
    print(summary.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
