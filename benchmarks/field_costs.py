"""What fields cost the default model, in CPU seconds.

    PPTPP_DATA=... python benchmarks/field_costs.py [--cases N] [LOG ...]
    PPTPP_DATA=... python benchmarks/field_costs.py --whole [--time-limit 200] [--budget 200]

Each log is fitted and asked with three fields and with none. `--whole` instead takes all the fines
from their file to a ranking of the open cases, with a limit on the fit and a small budget.
"""

import argparse
import os
import resource
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd

import pptpp

LOGS = {
    "sepsis": ("sepsis.csv", ["CRP", "Leucocytes", "LacticAcid"], "E[N(CRP, 3d)]"),
    "fines": ("fines.xes.gz", ["amount", "expense", "paymentAmount"], "T(Payment) <= 180d"),
}


def timed(call, *arguments, **options):
    began = time.process_time()
    return call(*arguments, **options), time.process_time() - began


def read(name, **options):
    file, fields, _ = LOGS[name]
    return pptpp.read_log(Path(os.environ["PPTPP_DATA"], "logs", file), fields=fields, **options)


def paired(name, cases):
    log = read(name)
    log = log.take(range(0, len(log), -(-len(log) // cases)))
    # The first fit of a process also imports torch's optimisers.
    pptpp.fit(log.take(range(30)), epochs=1)
    rows = {}
    for label, each in (("none", replace(log, fields={}, field_kinds={})), ("three", log)):
        model, fitting = timed(pptpp.fit, each, seed=0)
        young = each.take(range(0, len(each), len(each) // 100))
        young = young.cut(young.last / 3)
        _, answering = timed(pptpp.ask, model, LOGS[name][2], young, budget=2000, seed=0)
        rows[label] = {"epochs": model.learning_curve[-1][0], "fit": fitting, "answer": answering}
    table = pd.DataFrame(rows)
    print(f"{name}: {log}\n{table.assign(ratio=table['three'] / table['none']).round(2)}")


def whole(time_limit, budget):
    paid = "sum(*.paymentAmount) >= last(*.amount) + sum(*.expense)"
    log, reading = timed(read, "fines", closing="Send for Credit Collection", finished=paid)
    print(f"Read {log} in {reading:.0f} s.", flush=True)
    model, fitting = timed(pptpp.fit, log, seed=0, time_limit=time_limit)
    print(f"Fitted in {fitting:.0f} s and {model.learning_curve[-1][0]:.1f} epochs.", flush=True)
    query = "E[sum(Payment.paymentAmount, 365d)]"
    table, answering = timed(
        pptpp.ask, model, query, log.take(~log.finished), budget=budget, seed=0
    )
    print(table.sort_values("value", ascending=False)[["case", "value", "stderr"]].head())
    print(f"Ranked {len(table):,} open cases in {answering:.0f} s, {table['calls'].sum():,} calls.")
    print(f"{table['value'].isna().sum():,} have no value.", table[["value", "stderr"]].describe())
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"In all {time.process_time():.0f} s and {memory:.1f} GB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logs", nargs="*", default=list(LOGS), metavar="LOG")
    parser.add_argument("--cases", type=int, default=4000, help="a larger log is sampled")
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--time-limit", type=float, default=200, help="of the fit, with --whole")
    parser.add_argument("--budget", type=int, default=200, help="for each case, with --whole")
    args = parser.parse_args()
    if args.whole:
        whole(args.time_limit, args.budget)
    else:
        for name in args.logs:
            paired(name, args.cases)


if __name__ == "__main__":
    main()
