"""Train beside easy-tpp: speed and time to a likelihood on MOOC, and test likelihood on taxi.

    python -m venv peers && peers/bin/pip install easy-tpp tick numpydoc
    PPTPP_DATA=folder python benchmarks/training.py --peers peers/bin/python [speed race taxi]

All run on one thread, and are timed by the processor's clock, with a pass over the validation
cases after each epoch and without their imports. Both sides score the same events.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from paper_table import parts

import pptpp
from pptpp import learning

COMPONENTS = 16
MOST_EPOCHS = 200


def mooc(data: Path) -> list[pptpp.Log]:
    """Training and validation cases, in ticks of the clock, with each gap spread over its tick.

    Otherwise the score would reward spikes on the ticks, and easy-tpp, which raises any gap below
    1e-5 to that, would score other gaps than ours.
    """
    logs, random = parts(data, "mooc", 0)[:2], np.random.default_rng(0)
    tick, spread = logs[0].gaps.min(), []
    for log in logs:
        frame = log.to_frame()
        frame["time"] = log.gaps / tick + random.uniform(-0.5, 0.5, len(frame))
        frame["time"] = frame.groupby("case", observed=True)["time"].cumsum()
        spread.append(pptpp.read_log(frame, start=0, until="last"))
    return spread


def sequences(log: pptpp.Log, marks: tuple[str, ...]) -> dict[str, list]:
    """As easy-tpp takes them. It scores no first event, so a case without an opening gets one."""
    index = np.array([marks.index(mark) for mark in log.marks])
    columns = {"time_seqs": log.time, "time_delta_seqs": log.gaps, "type_seqs": index[log.mark]}
    openings = [[]] * 3 if log.opens_with_event else [[0.0], [0.0], [len(marks)]]
    return {
        name: [opening + case.tolist() for case in np.split(values, log.offsets[1:-1])]
        for (name, values), opening in zip(columns.items(), openings, strict=True)
    }


def theirs(python: Path, logs: Any, **job: Any) -> dict[str, float]:
    """What training_peers.py reaches, in its own environment."""
    marks, names = logs[0].marks, ("training", "validation", "test")
    job = {"model": "IntensityFree", "components": COMPONENTS, "epochs": MOST_EPOCHS} | job
    job |= {name: sequences(log, marks) for name, log in zip(names, logs, strict=False)}
    done = subprocess.run(
        [python, Path(__file__).with_name("training_peers.py")],
        input=json.dumps(job | {"marks": len(marks)}),
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        check=True,
        text=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def ours(logs: Any, kind: str, **settings: Any) -> tuple[pptpp.Model, float]:
    """The fitted model, and the seconds that the whole fit took."""
    began = time.process_time()
    model = learning.fit(logs[0], kind, validation=logs[1], progress=False, **settings)
    return model, time.process_time() - began


def alike(width: int) -> dict[str, Any]:
    """IntensityFree's sizes. Ours has a hidden layer for the mark besides."""
    sizes = dict.fromkeys(("width", "hidden", "embedding"), width)
    return {"kind": "lognormmix", "options": sizes | {"components": COMPONENTS}}


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def speed(args: argparse.Namespace) -> None:
    """Training events a second, at equal numbers of steps an epoch."""
    logs, epochs = mooc(args.data), 2
    events = len(logs[0].mark)
    heading("Width", "Cases a batch", "pptpp", "IntensityFree", "The same on sorted batches")
    for width in args.widths:
        for batch in (20, 64):
            size = round(batch * events / len(logs[0]))
            own = epochs * events / ours(logs, **alike(width), epochs=epochs, batch_events=size)[1]
            job = {"width": width, "batch": batch, "rate": 1e-3, "epochs": epochs}
            runs = [theirs(args.peers, logs, **job, sorted=helped) for helped in (False, True)]
            peers = [run["epochs"] * events / run["seconds"] for run in runs]
            row(width, batch, f"{own:,.0f}", *(f"{p:,.0f} ({own / p:.1f}×)" for p in peers))


def time_to(target: float, logs: Any, **model: Any) -> tuple[int, float] | None:
    """The epochs and seconds of the shortest fit, with default settings, that reaches `target`."""
    with tempfile.TemporaryDirectory() as folder:
        for epochs in range(1, MOST_EPOCHS):
            fitted, _ = ours(logs, **model, epochs=epochs, checkpoint=Path(folder) / "state")
            reached, loss = fitted.learning_curve[-1]
            if -loss >= target:
                fitted, seconds = ours(logs, **model, epochs=epochs)
                assert -pptpp.evaluate(fitted, logs[1]).nll_per_event >= target - 1e-5
                return epochs, seconds
            if reached < epochs:
                break
    return None


def race(args: argparse.Namespace) -> None:
    """The time to IntensityFree's best validation likelihood."""
    logs = mooc(args.data)
    heading("Width", "Its rate", "Its best", "IntensityFree", "`lognormmix`", "`tallymix`")
    for width in args.widths:
        for rate in args.rates:
            best = theirs(args.peers, logs, width=width, batch=args.batch, rate=rate)
            cells = [f"{best['seconds']:.0f} s, {best['epochs']} epochs"]
            for model in (alike(width), {"kind": "tallymix"}):
                found = time_to(best["validation"], logs, **model)
                cells.append(f"{found[1]:.1f} s, {found[0]} epochs" if found else "never")
            row(width, rate, f"{best['validation']:.4f}", *cells)


def after_openings(model: pptpp.Model, log: pptpp.Log) -> float:
    """The log-likelihood per event, less the event that opens each case, as easy-tpp has it."""
    whole, openings = pptpp.evaluate(model, log), pptpp.evaluate(model, log.cut(0.0))
    return (openings.nll - whole.nll) / (log.lengths.mean() - 1)


def taxi(args: argparse.Namespace) -> None:
    """Log-likelihood per event. A peer's learning rate is chosen on the validation cases."""
    logs = parts(args.data, "taxi", 0)
    heading("Model", "Validation", "Test", "Seconds")
    model, seconds = ours(logs, "tallymix")
    scores = [f"{after_openings(model, log):.4f}" for log in logs[1:]]
    row("`tallymix`", *scores, f"{seconds:.0f}")
    for name in ("IntensityFree", "NHP"):
        job = {"model": name, "width": 64, "batch": args.batch}
        runs = {rate: theirs(args.peers, logs, **job, rate=rate) for rate in args.rates}
        rate, best = max(runs.items(), key=lambda run: run[1]["validation"])
        scores = [f"{best[part]:.4f}" for part in ("validation", "test")]
        row(f"{name}, rate {rate}, {best['epochs']} epochs", *scores, f"{best['seconds']:.0f}")


def main() -> None:
    tables = {table.__name__: table for table in (speed, race, taxi)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(tables)}; by default all")
    parser.add_argument("--peers", type=Path, required=True, help="the python that has easy-tpp")
    parser.add_argument("--data", type=Path, default=os.environ.get("PPTPP_DATA"))
    parser.add_argument("--widths", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--rates", type=float, nargs="+", default=[1e-3, 1e-2], help="the peer's")
    parser.add_argument("--batch", type=int, default=64, help="cases in a batch of the peer's")
    args = parser.parse_args()
    if args.data is None:
        parser.error("name the folder of data sets with --data or PPTPP_DATA")
    if unknown := set(args.tables) - set(tables):
        parser.error(f"there is no table {unknown.pop()}")
    torch.set_num_threads(1)
    # The first optimiser of a process imports much of torch.
    learning.fit([[(0, "a"), (1, "a")]], epochs=1)
    for name in args.tables or tables:
        tables[name](args)


if __name__ == "__main__":
    main()
