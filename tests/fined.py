"""A known process with fields: fines, which a clerk sends out and which are often paid in full.

A fine opens with an `amount` and a `clerk`. It is then sent, for a `fee` of 0 (30%) or else one in
cents, by the same clerk (80%) or by any. Fines of over 60 are then paid with the chance 0.3, and
others with 0.8. A payment is the amount plus the fee (70%); otherwise a part is `paid` first, and
then the rest. `total` is the sum of payments so far.
"""

import numpy as np
import pandas as pd

import pptpp

FIELDS = ["amount", "fee", "paid", "total", "clerk"]


def fines(cases, seed=0, clerks=30):
    random, rows = np.random.default_rng(seed), []
    for case in range(cases):
        amount, clerk = round(random.lognormal(4, 0.7), 2), f"c{random.integers(clerks)}"
        fee = round(random.uniform(5, 15), 2) * (random.random() > 0.3)
        sender = clerk if random.random() < 0.8 else f"c{random.integers(clerks)}"
        events = [
            ("open", {"amount": amount, "clerk": clerk}),
            ("send", {"fee": fee, "clerk": sender}),
        ]
        if random.random() < (0.3 if amount > 60 else 0.8):
            due = round(amount + fee, 2)
            part = 0 if random.random() < 0.7 else round(due * random.uniform(0.2, 0.8), 2)
            events += [("pay", {"paid": part, "total": part})] * (part > 0)
            events.append(("pay", {"paid": round(due - part, 2), "total": due}))
        events.append(("close", {}))
        times = random.exponential(size=len(events)).cumsum()
        rows += [
            {"case": case, "time": time, "mark": mark, **values}
            for time, (mark, values) in zip(times, events, strict=True)
        ]
    return pd.DataFrame(rows)


def fines_log(cases, seed=0, fields=FIELDS):
    return pptpp.read_log(fines(cases, seed), unit="d", closing="close", fields=fields)
