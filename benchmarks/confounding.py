"""What a plan says when staff act most on the cases that look worst.

    python -m benchmarks.confounding [--cases 5000] [--seeds 3]

Half of the customers open a ticket angry, and half calm. A ticket ends at 0.1 an hour, in "leave"
or "stay". Staff call an angry customer 12 times as readily as a calm one, and a call takes 0.2 off
the chance of leaving. The default model is fitted on the log alone: with the mood as the first
event's mark, as its field, and hidden.
"""

import argparse

import numpy as np
import pandas as pd

import pptpp

QUERY = "P(τ(leave) < never | do(call at 1h if N(call) = 0)) - P(τ(leave) < never)"
# By mood, calm and then angry.
CALLING, LEAVING = np.array([0.025, 0.3]), np.array([0.25, 0.9])
ENDING, GAIN = 0.1, 0.2
# The plan changes the tickets that are open and uncalled after an hour, and would have stayed so.
TRUTH = -GAIN * np.mean(np.exp(-CALLING - ENDING) * ENDING / (CALLING + ENDING))


def tickets(cases, seed):
    """A row for each event, with the customer's mood on the first."""
    random = np.random.default_rng(seed)
    case, angry = np.arange(cases), random.integers(2, size=cases)
    call, end = random.exponential(1 / CALLING[angry]), random.exponential(1 / ENDING, cases)
    leaves = random.random(cases) < LEAVING[angry] - GAIN * (call < end)
    rows = [
        {"time": 0.0, "mark": "open", "mood": np.where(angry, "angry", "calm")},
        {"time": np.where(call < end, call, np.nan), "mark": "call"},
        {"time": end, "mark": np.where(leaves, "leave", "stay")},
    ]
    return pd.concat(pd.DataFrame({"case": case} | each) for each in rows).dropna(subset="time")


def plain_comparison(frame):
    """The share who left among those who were called, less that among the others."""
    had = pd.crosstab(frame["case"], frame["mark"]) > 0
    return had.groupby("call")["leave"].mean().diff().iloc[1]


def effect(frame, mood, seed):
    """The default model's answer, with the `mood` as a "mark", as a "field" or "hidden"."""
    if mood == "mark":
        frame = frame.assign(mark=frame["mood"].fillna(frame["mark"]))
    fields = ["mood"] * (mood == "field")
    log = pptpp.read_log(frame, unit="h", closing=["leave", "stay"], fields=fields)
    return pptpp.ask(pptpp.fit(log, seed=seed), QUERY, seed=seed).value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    print(f"{QUERY}\nThe truth is {TRUTH:.4f}.")
    for seed in range(args.seeds):
        frame = tickets(args.cases, seed)
        found = {"plain comparison": plain_comparison(frame)}
        found |= {mood: effect(frame, mood, seed) for mood in ("mark", "field", "hidden")}
        print(f"seed {seed}:", ", ".join(f"{k} {v:+.4f}" for k, v in found.items()), flush=True)


if __name__ == "__main__":
    main()
