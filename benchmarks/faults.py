"""Does `critique` find each of ten faults planted in a known model, and leave the true one alone?

    python benchmarks/faults.py [--cases N] [--runs N] [--true N] [--budget N]

Orders open at random over 120 days, and the log is exported on the last, so some are open. Each run
draws a new log from the true model. A fault counts as found only if a query about that very fault
is a miss.
"""

import argparse
import time

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch

import pptpp
from pptpp.protocol import Conventions

MARKS = ["order", "rush", "check", "pack", "remind", "pay", "ship", "cancel"]
ORDER, RUSH, CHECK, PACK, REMIND, PAY, SHIP, CANCEL = range(8)
# What is wrong with the model, and a pattern for the queries that are about it.
FAULTS = {
    "reminders": ("reminders have twice the odds", r"N\(remind\)|τ\(remind\)"),
    "slow": ("shipping takes 1.5 times as long", r"T\(ship after pay\)|T\(\* after pay\)"),
    "spread": ("shipping's log time varies by 0.65, not 1", r"T\((ship|\*) after pay\)"),
    "twice": ("2% of payments are made again", r"N\(pay\)|pay then pay"),
    "skipped": ("2% of orders are never checked", r"N\(check\)|preceded by check"),
    "order": ("checking comes first in 50% of orders, not 65%", r"τ\(check\) < τ\(pack\)"),
    "dropped": ("5% of paid orders end without shipping", r"T\((end|ship|{cancel, ship})\)"),
    "amounts": ("amounts are 25% too large", r"amount"),
    "forgets": (
        "rush orders are cancelled as often as others",
        r"cancel.*rush|rush.*cancel",
    ),
    "silence": ("a long wait makes a reminder no likelier", r"T\((remind|pay) after \w+\)"),
}


class Orders(pptpp.Model):
    """An order may be rushed, and is checked and packed in either order. Then come any reminders,
    and payment and shipping or else cancellation. The state is how often each mark has come.

    A `fault` is one of `FAULTS`, made `size` times as large.
    """

    def __init__(self, fault=None, size=1):
        super().__init__(MARKS, "d", {"amount": float})
        self.conventions = Conventions(opens_with_event=True, closing=("ship", "cancel"))
        self.fault, self.size = fault, size

    def unless(self, fault, true, faulty):
        return true + self.size * (faulty - true) * (self.fault == fault)

    def start(self, cases):
        return torch.zeros(len(cases), len(MARKS))

    def emit(self, seen):
        has = (seen > 0).float().T
        over = has[SHIP] + has[CANCEL]
        pyro.sample("end", dist.Bernoulli(over.maximum(has[PAY] * self.unless("dropped", 0, 0.05))))
        # Without the check, a reminder or a payment shows that an order is ready.
        ready = (has[CHECK] * has[PACK]).maximum(has[REMIND]).maximum(has[PAY])
        due = ready * (1 - has[PAY])
        loc = 1.5 * due + has[PAY] * self.unless("slow", 0, np.log(1.5))
        scale = 1 - has[PAY] * self.unless("spread", 0, 0.35)
        gap = pyro.sample("gap", dist.LogNormal(loc, scale))
        late = (gap.log() - 1.5) * self.unless("silence", 1, 0)
        odds = self.unless("reminders", 0.4, 0.8) * self.unless("silence", 1, 1.18) * late.exp()
        remind = odds / (1 + odds)
        cancel = self.unless("forgets", 0.3 - 0.25 * has[RUSH], 0.3 - 0.25 * 0.3)
        rush = 0.3 * (seen.sum(1) == 1)
        fresh = has[ORDER] * (1 - has[CHECK]) * (1 - has[PACK]) * (1 - rush)
        first = self.unless("order", 0.65, 0.5)
        skips = has[PACK] * (1 - ready) * self.unless("skipped", 0, 0.02 / 0.35)
        again = has[PAY] * self.unless("twice", 0, 0.02)
        chances = [
            1 - has[ORDER],
            rush,
            fresh * first + has[PACK] * (1 - ready) - skips,
            fresh * (1 - first) + has[CHECK] * (1 - ready),
            due * remind,
            due * (1 - remind) * (1 - cancel) + again + skips,
            has[PAY] - again,
            due * (1 - remind) * cancel,
        ]
        mark = pyro.sample("mark", dist.Categorical(torch.stack(chances, 1)))
        pyro.sample("has amount", dist.Bernoulli((mark == PAY).float()))
        pyro.sample("amount", dist.LogNormal(4 + self.unless("amounts", 0, np.log(1.25)), 0.8))

    def update(self, seen, event):
        return seen + torch.nn.functional.one_hot(event.mark, len(MARKS))


def export(cases, seed, late=None, days=120):
    """The log after so many `days`. Orders of the last third follow the model `late`, if given."""
    opened = np.random.default_rng(seed).uniform(0, days, cases)
    first, frames = pd.Timestamp("2025-01-01"), []
    changed = (opened > days * 2 / 3) & (late is not None)
    for model, own in (Orders(), ~changed), (late, changed):
        if own.any():
            log = pptpp.simulate(model, cases, seed=seed)
            times = first + pd.to_timedelta(opened[log.case] + log.time, "D")
            frames.append(log.to_frame().assign(time=times)[own[log.case]])
    frame, end = pd.concat(frames), first + pd.Timedelta(days=days)
    options = {"closing": ["ship", "cancel"], "fields": ["amount"], "until": end}
    return pptpp.read_log(frame[frame["time"] <= end], **options)


def finding(fault, log, size=1, **options):
    """The worst miss that is about the fault, or None."""
    misses = pptpp.critique(Orders(fault, size), log, **options).misses
    return next(misses[misses["query"].str.match(f".*(?:{FAULTS[fault][1]})")].itertuples(), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=3, help="logs on which each fault is sought")
    parser.add_argument("--true", type=int, default=40, help="logs for the true model")
    parser.add_argument("--budget", type=int)
    args, began = parser.parse_args(), time.process_time()
    logs = [export(args.cases, seed) for seed in range(args.runs)]
    for fault, (what, _) in FAULTS.items() if logs else ():
        found = [finding(fault, log, budget=args.budget, seed=at) for at, log in enumerate(logs)]
        rows = [row for row in found if row]
        example = f"{rows[0].query}, z {rows[0].z:+.1f}" if rows else ""
        print(f"{what:50} found in {len(rows)} of {len(logs)}  {example}", flush=True)
    missed = drifted = 0
    for seed in range(args.runs, args.runs + args.true):
        result = pptpp.critique(Orders(), export(args.cases, seed), budget=args.budget, seed=seed)
        missed, drifted = missed + result["miss"].any(), drifted + bool(len(result.drift))
    print(f"The true model, in {args.true} runs: a miss in {missed}, and drift in {drifted}.")
    print(f"{time.process_time() - began:.0f} s of processor time")


if __name__ == "__main__":
    main()
