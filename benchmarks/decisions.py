"""Bias and coverage on known answers about fields and plans, and the gain of a shared difference.

    python -m benchmarks.decisions [--seeds 1] [--budget 20000]

The known answers are in the folder `oracles` beside PPTPP_DATA.
"""

import argparse
import math
import os
from pathlib import Path

import numpy as np
import pandas as pd

import pptpp
from tests.known import ask_line, oracles, random_desk

ENGINES = ["naive", "importance", "hybrid", "auto"]


def errors(data, seeds, budget):
    models, lines = oracles(data, "decisions.jsonl")
    for number, line in enumerate(line for line in lines if "history" in line):
        for engine in ENGINES:
            for seed in range(number * seeds, (number + 1) * seeds):
                answer = ask_line(models, line, engine=engine, budget=budget, seed=seed)
                miss, doubt = (
                    answer.value - line["value"],
                    line["stderr"] + 1e-6 * abs(line["value"]),
                )
                reach = abs(answer.interval[int(miss < 0)] - answer.value)
                yield {
                    "group": line["group"],
                    "engine": engine,
                    "query": line["query"],
                    "z": miss / math.hypot(answer.stderr, doubt),
                    "covers": abs(miss) <= math.hypot(reach, 1.96 * doubt),
                }


def variance_gain(engine, factor, budget, seeds=20):
    """The variance over seeds of two separate answers' difference, over that of a shared one."""
    desk, parts = random_desk(), [f"P(T(a) <= 3h | do(rate(a) * {factor}))", "P(T(a) <= 3h)"]

    def variance(query, calls):
        runs = [pptpp.ask(desk, query, engine=engine, budget=calls, seed=n) for n in range(seeds)]
        return np.var([answer.value for answer in runs])

    return sum(variance(part, budget // 2) for part in parts) / variance(" - ".join(parts), budget)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--budget", type=int, default=20_000)
    args = parser.parse_args()
    for engine in ("naive", "importance", "auto"):
        gains = [
            f"× {each}: {variance_gain(engine, each, args.budget):.0f}" for each in (1.02, 1.1)
        ]
        print(f"{engine}: a difference has less variance by", ", ".join(gains), flush=True)
    if "PPTPP_DATA" not in os.environ:
        return
    table = pd.DataFrame(errors(Path(os.environ["PPTPP_DATA"]).resolve(), args.seeds, args.budget))
    summary = table.groupby(["group", "engine"], sort=False).agg(
        runs=("z", "size"),
        rms_z=("z", lambda z: np.sqrt((z**2).mean())),
        largest_z=("z", lambda z: z.abs().max()),
        coverage=("covers", "mean"),
    )
    print(summary.round(2).to_string())
    print(table[~(table["z"].abs() < 3)].to_string(index=False))


if __name__ == "__main__":
    main()
