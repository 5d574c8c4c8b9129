"""Small logs and hand-written models for the tests of likelihoods, models and fitting."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch

import pptpp


class Rates(pptpp.Model):
    """Independent Poisson processes, with the site "end" if `end` is a probability."""

    def __init__(self, rates=(2.0,), end=None, unit=None):
        super().__init__(marks=list("abc")[: len(rates)], unit=unit)
        self.log_rates = torch.nn.Parameter(torch.tensor(rates).log())
        self.end = end

    def start(self, cases):
        return torch.zeros(len(cases), device=cases.device)

    def gaps(self):
        return dist.Exponential(self.log_rates.exp().sum())

    def emit(self, state):
        if self.end is not None:
            pyro.sample("end", dist.Bernoulli(state + self.end))
        pyro.sample("gap", self.gaps())
        pyro.sample("mark", dist.Categorical(logits=self.log_rates))

    def update(self, state, event):
        return state


def window(*cases, until):
    """Cases watched from 0 to `until`; a bare time is an event of the mark a."""
    events = [[each if isinstance(each, tuple) else (each, "a") for each in case] for case in cases]
    return pptpp.read_log(events, start=0, until=until)


def tickets(cases=60, seed=0):
    """Dated cases with ties and attributes. A long gap, or a high priority, escalates."""
    random = np.random.default_rng(seed)
    rows = []
    for case in range(cases):
        time = pd.Timestamp("2025-03-03") + pd.Timedelta(minutes=int(random.integers(40_000)))
        about = {"priority": random.choice(["high", "low"]), "age": float(random.integers(20, 80))}
        rows.append({"case": case, "time": time, "mark": "open", **about})
        while rows[-1]["mark"] != "close":
            minutes = 0 if random.random() < 0.2 else 1 + int(60 * random.lognormal())
            time += pd.Timedelta(minutes=minutes)
            late = minutes > 60 or about["priority"] == "high"
            mark = "close" if random.random() < 0.3 else "escalate" if late else "reply"
            rows.append({"case": case, "time": time, "mark": mark, **about})
    return pd.DataFrame(rows)


def plain(frame, factor=1.0):
    """The same events, timed in minutes times `factor`."""
    minutes = (frame["time"] - frame["time"].min()) / pd.Timedelta(minutes=1)
    return pptpp.read_log(frame.assign(time=minutes * factor), time_format="number")


def with_values(frame):
    """`frame` with a `cost` on most events, its running `total`, and a `team` on some."""
    cost = (frame.index.to_series() * 1.37 % 5).round(2).where(frame.index % 4 > 0)
    team = np.array(["north", "south", None])[frame.index // 2 % 3]
    return frame.assign(cost=cost, team=team, total=cost.groupby(frame["case"]).cumsum().round(2))


def suited(log, kind):
    """`log`, with a number as its one field if the built-in model `kind` takes just one."""
    if kind not in ("etas", "pareto-nbd"):
        return log
    sizes = (np.arange(len(log.mark)) * 1.37 % 5).round(2)
    sizes[3::7] = np.nan
    return replace(log, fields={"size": sizes}, field_kinds={"size": float})
