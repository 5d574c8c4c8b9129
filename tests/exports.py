"""One known process, and the exports that would show it.

Tickets open at a steady rate, are assigned after an exponential wait with a mean of 5 days, and
close after another of 15 days. So P(T(close) > t) = (15 exp(−t/15) − 5 exp(−t/5)) / 10.
"""

import math

import numpy as np
import pandas as pd

FIRST, DAYS = pd.Timestamp("2025-03-01"), 60


def open_after(days):
    return (15 * math.exp(-days / 15) - 5 * math.exp(-days / 5)) / 10


def tickets(a_day=50, seed=0):
    """Every event of the tickets from 200 days before the window to its end, with `day`, and the
    days on which each ticket `opens` and `closes`.
    """
    rng = np.random.default_rng(seed)
    cases = a_day * (200 + DAYS)
    waits = [rng.uniform(-200, DAYS, cases), *(rng.exponential(mean, cases) for mean in (5, 15))]
    days = np.cumsum(waits, axis=0)
    columns = {"case": np.tile(np.arange(cases), 3), "day": days.ravel()}
    columns |= {"opens": np.tile(days[0], 3), "closes": np.tile(days[2], 3)}
    frame = pd.DataFrame(columns | {"mark": np.repeat(["open", "assign", "close"], cases)})
    return frame.assign(time=(FIRST + pd.to_timedelta(frame["day"], "D")).dt.round("s"))


KEPT = {
    "whole cases": "opens >= 0",
    "still open": "opens >= 0 and day <= 60",
    "events between two dates": "0 <= day <= 60",
    "active between two dates": "closes >= 0 and day <= 60",
    "opened and closed between two dates": "opens >= 0 and closes <= 60",
    "closed between two dates": "0 <= closes <= 60",
}


def export(kind, **sizes):
    return tickets(**sizes).query(KEPT[kind])[["case", "time", "mark"]].reset_index(drop=True)


def with_dropouts(**sizes):
    """Whole cases, each watched for an exponential time: up to its row "lost", or its `seen`."""
    frame = tickets(**sizes).query("opens >= 0")
    watch = np.random.default_rng(1).exponential(30, frame["case"].max() + 1)[frame["case"]]
    frame = frame.assign(seen=(FIRST + pd.to_timedelta(frame["opens"] + watch, "D")).dt.round("s"))
    lost = frame[(frame["mark"] == "close") & (frame["time"] > frame["seen"])]
    lost = lost.assign(time=lost["seen"], mark="lost")
    rows = pd.concat([frame[frame["time"] <= frame["seen"]], lost])
    return rows[["case", "time", "mark", "seen"]]
