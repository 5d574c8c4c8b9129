"""Reproduce Table 1 of Bosser and Ben Taieb (2023), with the default model beside theirs.

    PPTPP_DATA=folder python benchmarks/paper_table.py [--jobs 8] [--splits 5] [--models NAME ...]

Each fit leaves one JSON file in benchmarks/runs/, and is not repeated while that file is there.
With --time-limit, unfinished fits stop at a checkpoint, from which the same command resumes them.
"""

import argparse
import json
import math
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache
from itertools import product
from pathlib import Path

import pandas as pd
import torch

import pptpp
from pptpp import learning
from pptpp.models import MODELS
from pptpp.writing import replacing

SETS = ("lastfm", "mooc", "reddit", "stack_overflow")
WANTED = ("tallymix", "condlognormmix-paper", "lognormmix-paper", "hawkes", "sa-mc")
# Their Table 1, in the order of SETS.
PUBLISHED = {
    "nll_mark": {
        "lognormmix-paper": (690.4, 88.32, 44.52, 106.41),
        "condlognormmix-paper": (670.37, 77.76, 42.24, 103.03),
        "hawkes": (514.13, 112.14, 59.07, 114.99),
        "sa-mc": (844.95, 95.06, 48.3, 105.31),
    },
    "nll_time": {
        "lognormmix-paper": (-1330.37, -308.49, -96.31, -91.05),
        "condlognormmix-paper": (-1323.98, -308.27, -96.27, -90.99),
        "hawkes": (-1189.48, -235.9, -75.6, -83.18),
        "sa-mc": (-1026.48, -239.7, -87.32, -87.12),
    },
    "f1": {
        "lognormmix-paper": (0.20, 0.40, 0.81, 0.33),
        "condlognormmix-paper": (0.22, 0.51, 0.81, 0.35),
        "hawkes": (0.30, 0.29, 0.81, 0.32),
        "sa-mc": (0.02, 0.33, 0.80, 0.34),
    },
    "ece_paper": {
        "lognormmix-paper": (0.17, 0.08, 0.03, 0.08),
        "condlognormmix-paper": (0.07, 0.03, 0.03, 0.02),
        "hawkes": (0.03, 0.14, 0.05, 0.09),
        "sa-mc": (0.46, 0.12, 0.06, 0.02),
    },
    "ece": {},
}


@cache
def parts(data: Path, name: str, split: int) -> tuple[pptpp.Log, ...]:
    """Training, validation and test logs: at random, or for taxi as EasyTPP split them."""
    path = data / "benchmarks" / f"{name}.csv.gz"
    if name != "taxi":
        return pptpp.read_log(path, start=0, until="last").split((0.6, 0.2, 0.2), seed=split)
    log = pptpp.read_log(path, until="last")
    part = pd.read_csv(path, dtype=str).groupby("sequence")["split"].first()[log.ids].to_numpy()
    return tuple(log.take(part == each) for each in ("train", "dev", "test"))


def run(args: argparse.Namespace, name: str, kind: str, split: int, deadline: float) -> str:
    """Fit and test one model on one split, unless time is up."""
    torch.set_num_threads(1)
    result = args.runs / f"{name}-{kind}-{split}.json"
    checkpoint = result.with_suffix(".checkpoint")
    training, validation, test = parts(args.data, name, split)
    began, working = time.time(), time.process_time()
    if began >= deadline:
        return "not started"
    model = learning.fit(
        training,
        kind,
        seed=split,
        validation=validation,
        device=args.device,
        checkpoint=checkpoint,
        epochs=args.epochs,
        time_limit=deadline - began,
        progress=False,
    )
    seconds, epochs = time.process_time() - working, model.learning_curve[-1][0]
    if time.time() >= deadline:
        return "stopped at a checkpoint"
    scores = pptpp.evaluate(model, test)
    row = {"set": name, "model": kind, "split": split, **scores.to_dict(), "seconds": seconds}
    row |= {"epochs": epochs, "cut_short": epochs >= args.epochs}
    if name == "taxi":
        # EasyTPP does not score the event that opens a sequence, not even its mark.
        openings = pptpp.evaluate(model, test.cut(0.0))
        row["log_likelihood"] = (openings.nll - scores.nll) / (scores.events / scores.cases - 1)
    with replacing(result) as file:
        file.write(json.dumps(row).encode())
    checkpoint.unlink(missing_ok=True)
    return f"{seconds:.0f} s, {row['epochs']:.0f} epochs, NLL-M {scores.nll_mark:.2f}"


def cell(values: pd.Series, published: float | None = None) -> str:
    """The mean over splits, its standard error, and the published figure."""
    if values.empty:
        return ""
    digits = 3 if values.abs().max() < 10 else 1
    error = f" ± {values.sem():.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{error}" + ("" if published is None else f" ({published:g})")


def show(results: pd.DataFrame, models: list[str]) -> None:
    """Print Markdown tables."""

    def of(kind: str, name: str) -> pd.DataFrame:
        return results[(results["model"] == kind) & (results["set"] == name)]

    def table(title: str, columns: tuple[str, ...], rows: dict[str, list[str]]) -> None:
        print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
        for kind, cells in rows.items():
            print(f"| {kind} | {' | '.join(cells)} |")

    print("\nMean ± standard error over splits, with the published figure in brackets.")
    for score, published in PUBLISHED.items():
        rows = {}
        for kind in models:
            theirs = zip(SETS, published.get(kind, [None] * len(SETS)), strict=True)
            rows[kind] = [cell(of(kind, name)[score], figure) for name, figure in theirs]
        table(score, SETS, rows)
    runs = {kind: [of(kind, name) for name in SETS] for kind in models}
    rows = {k: [f"{len(r)} ({r['cut_short'].sum()})" for r in row] for k, row in runs.items()}
    table("splits (of them cut short by --epochs)", SETS, rows)
    if "log_likelihood" in results:
        rows = {kind: [cell(of(kind, "taxi")["log_likelihood"])] for kind in models}
        table("log-likelihood per event", ("taxi",), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("PPTPP_DATA"))
    parser.add_argument("--runs", type=Path, default=Path(__file__).parent / "runs")
    parser.add_argument("--sets", nargs="+", choices=[*SETS, "taxi"], default=[*SETS, "taxi"])
    known = [kind for kind in WANTED if kind in MODELS]
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=known)
    parser.add_argument("--splits", type=int, default=5, help="for taxi, seeds on its one split")
    parser.add_argument("--jobs", type=int, default=1, help="fits at once, on a thread each")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=float, default=500, help="the most for one fit")
    parser.add_argument("--time-limit", type=float, default=math.inf, help="seconds for all")
    args = parser.parse_args()
    if args.data is None:
        parser.error("name the folder of data sets with --data or PPTPP_DATA")
    args.runs.mkdir(parents=True, exist_ok=True)
    deadline = time.time() + args.time_limit
    jobs = [
        (name, kind, split)
        for split, kind, name in product(range(args.splits), args.models, args.sets)
        if not (args.runs / f"{name}-{kind}-{split}.json").exists()
    ]
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        futures = {pool.submit(run, args, *job, deadline): job for job in jobs}
        for future in as_completed(futures):
            print(*futures[future], future.exception() or future.result(), flush=True)
    results = [json.loads(path.read_text()) for path in sorted(args.runs.glob("*-*-*.json"))]
    if results:
        show(pd.DataFrame(results).query("split < @args.splits"), args.models)


if __name__ == "__main__":
    main()
