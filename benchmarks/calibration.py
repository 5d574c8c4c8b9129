"""Bias and error bars of each sampling engine on queries with known answers.

    python -m benchmarks.calibration [--seeds 50] [--budget 5000] [--jobs N]

Each line is asked of a log that holds its history once for each seed. A case's random stream
depends on its id, so those are independent runs.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
import torch
from scipy import stats

import pptpp
from benchmarks import known_answers
from benchmarks.subjects import repeated

ENGINES = ["naive", "importance", "hybrid", "tree", "tree, unprepared"]


@cache
def models(prepared):
    torch.set_num_threads(1)
    found = known_answers.models()
    if prepared:
        for model in found.values():
            pptpp.prepare(model, budget=100_000)
    return found


def measure(job, seeds, budget):
    engine, number, line = job
    table = pptpp.ask(
        models(prepared=engine == "tree")[line.model],
        line.query,
        repeated(line.history, seeds),
        now=line.now,
        engine=engine.split(",")[0],
        budget=budget,
        seed=number,
    )
    assert table["error"].isna().all(), table["error"].dropna().iloc[0]
    truth, spread = line.value, table["value"].std()
    # The models round their tables to float32.
    doubt = 1e-6 * truth
    value = table["value"]
    low, high = (
        np.hypot(table[end] - value, 1.96 * doubt) for end in ("interval_low", "interval_high")
    )
    # Hits are enough to tell where the runs spread evenly, and by more than rounding.
    telling = 1e-5 * truth < spread < 0.25 * truth and not table["notes"].str.len().any()
    width = (table["interval_high"] - table["interval_low"]).median()
    return {
        "engine": engine,
        "line": f"{line.model}, {len(line.history)} events, now {line.now}: {line.query}",
        "sampled": spread > doubt,
        "z": (value.mean() - truth) / np.hypot(spread / seeds**0.5, doubt)
        if spread < 0.5 * truth and value.min() > 0
        else np.nan,
        "coverage": ((value - low <= truth) & (truth <= value + high)).mean(),
        "width": width / (2 * 1.96 * spread) if telling else np.nan,
        "relative error": np.sqrt(((value / truth - 1) ** 2).mean()),
        "worst error": (value / truth - 1).abs().max(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--budget", type=int, default=5000)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--engines", nargs="+", default=ENGINES)
    parser.add_argument(
        "--only", default="", help="only lines whose model or query holds this text"
    )
    parser.add_argument("--csv", help="write every line's figures here")
    args = parser.parse_args()
    lines = enumerate(known_answers.lines())
    chosen = [(at, line) for at, line in lines if args.only in f"{line.model} {line.query}"]
    print(f"{len(chosen)} queries, {args.seeds} seeds each, {args.budget:,} calls a run")
    jobs = [(engine, at, line) for engine in args.engines for at, line in chosen]
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        work = partial(measure, seeds=args.seeds, budget=args.budget)
        table = pd.DataFrame(pool.map(work, jobs))
    if args.csv:
        table.to_csv(args.csv, index=False)
    by_engine = table.assign(size=table["z"].abs()).groupby("engine", sort=False)
    summary = {
        "lines with z": by_engine["z"].count(),
        "rms z": by_engine["z"].agg(lambda z: np.sqrt((z**2).mean())),
        "largest |z|": by_engine["size"].max(),
        "coverage": by_engine["coverage"].mean(),
        "lines sampled": by_engine["sampled"].sum(),
        "their coverage": table[table["sampled"]].groupby("engine")["coverage"].mean(),
        "worst line": by_engine["coverage"].min(),
        "median width": by_engine["width"].median(),
        "lines over 1.5": by_engine["width"].agg(
            lambda width: f"{(width > 1.5).sum()}/{width.count()}"
        ),
        "widest": by_engine["width"].max(),
    }
    print(pd.DataFrame(summary).round(3).to_string())
    chance = stats.t.isf(0.025 / table["z"].count(), args.seeds - 1)
    print(f"By chance, the largest of all these |z| stays below {chance:.2f} in 95% of studies.")
    flagged = (table["z"].abs() > 3.3) | (table["coverage"] < 0.87) | (table["width"] > 1.5)
    print(table[flagged].to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
