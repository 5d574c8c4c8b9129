"""Time `simulate` beside easy-tpp's NHP and tick's Hawkes simulator.

    python -m venv peers && peers/bin/pip install easy-tpp tick numpydoc
    python benchmarks/simulation.py --peers peers/bin/python [--cases 20000] [--repeats 3]

All run on one thread, and are timed by the processor's clock without their imports. The best of
the repeats is shown. The neural models have random weights, of one width and number of marks.
"""

import argparse
import json
import os
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

import pptpp
from pptpp.models import CondLogNormMix, Hawkes

EVENTS_A_CASE = 50
Run = Callable[[], tuple[int, float]]


def ours(model: pptpp.Model, cases: int, until: float) -> tuple[int, float]:
    """The events drawn, up to a finished log, and the seconds taken."""
    began = time.process_time()
    log = pptpp.simulate(model, cases, until=until, seed=0)
    return len(log.mark), time.process_time() - began


def theirs(python: Path, **job: object) -> tuple[int, float]:
    """The same for a peer, in its own environment."""
    command = [python, Path(__file__).with_name("simulation_peers.py"), json.dumps(job)]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=one_thread, stdout=subprocess.PIPE, check=True, text=True)
    events, seconds = json.loads(done.stdout.splitlines()[-1])
    return events, seconds


def compare(title: str, own: Run, peer: Run | None, repeats: int) -> None:
    """Print one row of the table."""
    runs = [[run() for run in (own, peer) if run] for _ in range(repeats)]
    speeds = np.max([[events / seconds for events, seconds in pair] for pair in runs], 0)
    cells = [f"{speed:,.0f}" for speed in speeds]
    cells += [f"{speeds[0] / speeds[1]:.3g}×"] if peer else ["", ""]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", type=Path, help="the python of the peers' environment")
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    print("| Model | pptpp, events/s | peer, events/s | ratio |\n|---|---|---|---|")
    for width in (16, 64):
        model = CondLogNormMix(list("abcdefghij"), width=width, hidden=width)
        until = 100 * EVENTS_A_CASE / pptpp.simulate(model, 200, until=100, seed=0).lengths.mean()
        job = {"marks": 10, "width": width, "cases": 128, "steps": EVENTS_A_CASE, "proposals": 500}
        peer = args.peers and partial(theirs, args.peers, peer="nhp", **job)
        own = partial(ours, model, args.cases, until)
        compare(f"CondLogNormMix and NHP, width {width}", own, peer, args.repeats)
    for marks in (1, 3, 10):
        branching = random.random((marks, marks))
        branching *= 0.6 / branching.sum(0)
        baseline, decay = np.full(marks, 0.4 / marks), random.uniform(1, 5, (marks, marks))
        model = Hawkes(range(marks), baseline=baseline, branching=branching, decay=decay)
        tables = {"baseline": baseline, "adjacency": branching, "decays": decay}
        job = {name: table.tolist() for name, table in tables.items()}
        job |= {"cases": args.cases // 4, "until": EVENTS_A_CASE}
        peer = args.peers and partial(theirs, args.peers, peer="tick", **job)
        own = partial(ours, model, args.cases, EVENTS_A_CASE)
        compare(f"Hawkes and tick, {marks} marks", own, peer, args.repeats)


if __name__ == "__main__":
    main()
