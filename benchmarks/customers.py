"""CDNOW: each customer's purchases and spend in the 39 weeks after 30 September 1997.

    PPTPP_DATA=... python benchmarks/customers.py [--model NAME] [--split test] [--every N]

A customer's purchases of one day are merged. Unless `--split test` is given, the model is fitted up
to 1 July 1997 and forecasts the next 13 weeks, so that no choice rests on the test period.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

import pptpp

# The end of the training period, and the horizon.
SPLITS = {"validation": ("1997-07-01", "13w"), "test": ("1997-09-30", "39w")}
# Pareto/NBD with Gamma-Gamma in closed form, on the test period: the error, and that of the total.
REFERENCE = {"purchases": (1.726, -0.129), "spend": (92.87, -0.158)}


def purchases():
    """The log of all customers, with the field `amount`."""
    rows = pd.read_csv(Path(os.environ["PPTPP_DATA"]) / "logs" / "cdnow.txt.gz", sep=r"\s+")
    rows = rows.set_axis(["case", "time", "discs", "amount"], axis=1)
    rows["time"] = pd.to_datetime(rows["time"].astype(str), format="%Y%m%d")
    days = rows.groupby(["case", "time"], as_index=False)["amount"].sum().round({"amount": 2})
    # The file's last day is whole. A watch that ended at its start would leave counts undecided.
    return pptpp.read_log(days, fields=["amount"], until="1998-07-01")


def forecasts(model, past, queries, budget, seed):
    """A row a customer. A heavy buyer's paths are long, so the budget grows with the past."""
    size = 2 ** np.ceil(np.log2(past.lengths)).astype(int)
    table = pd.concat(
        pptpp.ask(model, queries, past.take(size == each), budget=budget * int(each), seed=seed)
        for each in np.unique(size)
    )
    said = table.pivot(index="case", columns="name", values=["value", "stderr"]).loc[past.ids]
    # At so small a budget, a few customers have too much left undecided to get a value.
    if (short := said["value"].isna().any(axis=1).to_numpy()).any() and budget < 10_000:
        said.loc[short] = forecasts(model, past.take(short), queries, 10 * budget, seed)
    return said


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="pareto-nbd", help="a built-in model, or a saved one")
    parser.add_argument("--split", choices=SPLITS, default="validation")
    parser.add_argument("--every", type=int, default=1, help="forecast only every Nth customer")
    parser.add_argument("--budget", type=int, default=200, help="calls for each past purchase")
    parser.add_argument("--save", metavar="FILE", help="keep the fitted model here")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    log, (now, horizon) = purchases(), SPLITS[args.split]
    past, began = log.split_at(now)[0], time.process_time()
    if Path(args.model).is_file():
        model = pptpp.load(args.model)
    else:
        model = pptpp.fit(past, args.model, seed=args.seed)
    if args.save:
        pptpp.save(model, args.save)
    fitted, chosen = time.process_time(), np.arange(0, len(log), args.every)
    queries = {"purchases": f"E[N(event, {horizon})]", "spend": f"E[sum(event.amount, {horizon})]"}
    said = forecasts(model, past.take(chosen), queries, args.budget, args.seed)
    print(f"{args.model} on {len(chosen):,} customers, {horizon} after {now}")
    for name, query in queries.items():
        value, truth = said["value", name], pptpp.observe(log.take(chosen), query, now=now)
        error, off = np.sqrt(np.mean((value - truth).values ** 2)), value.sum() / truth.sum() - 1
        noise = np.sqrt(np.mean(said["stderr", name] ** 2))
        print(f"  {name:<10} RMSE {error:.4g} (sampling {noise:.2g}), total {off:+.1%}", end="")
        whole = args.split == "test" and args.every == 1
        print("; reference {}, {:+.1%}".format(*REFERENCE[name]) * whole)
    if type(model).__name__ == "ParetoNBD":
        names = ("r", "alpha", "s", "beta", "p", "q", "gamma")
        found = {name: getattr(model, name).item() for name in names}
        found |= {name: found[name] / 168 for name in ("alpha", "beta")}
        print("  in weeks: " + ", ".join(f"{name} {value:.4g}" for name, value in found.items()))
    print(f"CPU seconds: fit {fitted - began:.0f}, answer {time.process_time() - fitted:.0f}")


if __name__ == "__main__":
    main()
