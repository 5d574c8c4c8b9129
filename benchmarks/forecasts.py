"""One fitted model against a gradient-boosted model for each question, on the same cuts.

    PPTPP_DATA=... python benchmarks/forecasts.py [--split test] [LOG ...]

Cases are dealt 65/15/20 into training, validation and test. Scores are on validation unless
`--split test` is given, and then everything learns from the first two parts. Finished work is kept
in benchmarks/runs/forecasts/SPLIT/; after a change to the model, delete `model` there.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from forecast_questions import LOGS, QUESTIONS
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import pptpp
from pptpp.api.backtest import scores
from pptpp.api.backtest.censoring import weighed
from pptpp.api.backtest.like_cuts import from_like_cuts
from pptpp.api.backtest.moments import Moments, coins
from pptpp.api.backtest.outcomes import Question
from pptpp.events.zones import local_origin
from pptpp.query import compile_query

TRAINING_CUTS = 100_000


def prefix_features(log):
    """A row for each event, from its case up to and including it."""
    case, marks = log.case, pd.Series(log.mark)
    local = pd.DatetimeIndex(
        local_origin(log, None)[case] + pd.to_timedelta(log.time, "h").to_numpy()
    )
    columns = {
        "events": np.arange(len(case)) - log.offsets[case] + 1,
        "elapsed": log.time,
        "gap": log.gaps,
        "hour": local.hour + local.minute / 60,
        "weekday": local.day_of_week,
        "month": local.month,
    }
    for back in range(3):
        columns[f"mark {back}"] = pd.Categorical(marks.groupby(case).shift(back))
    for name, values in log.attributes.items():
        columns[name] = pd.Categorical(values[case]) if values.dtype == object else values[case]
    counts = pd.get_dummies(marks, prefix="count", dtype=int).groupby(case).cumsum()
    features = pd.DataFrame(columns).join(counts)
    return features.set_axis(pd.MultiIndex.from_arrays([log.ids[case], columns["events"]]))


def boosted(features, known, cuts, measure):
    """The best of some gradient-boosted models on held-out training cases, which also stop them.

    Boosting for absolute error stalls where most counts are equal, and is slow on a heavy tail.
    So a count is also tried as classes, and a time on a log scale; both then give a median.
    """
    x, new = (
        features.reindex(pd.MultiIndex.from_frame(each[["case", "number"]]))
        for each in (known, cuts)
    )
    y, held = known["outcome"].to_numpy(), coins(known["case"].to_numpy(), 0, 7) < 0.15
    options = {"learning_rate": 0.05, "max_iter": 500, "early_stopping": True, "random_state": 0}

    def fitted(kind, target, **more):
        peer = kind(**options | more)
        return peer.fit(x[~held], target[~held], X_val=x[held], y_val=target[held])

    def classes(**size):
        capped = np.minimum(y, max(np.quantile(y, 0.97).round(), 1))
        peer = fitted(HistGradientBoostingClassifier, capped, **size)
        if measure == "truth":
            return lambda rows: peer.predict_proba(rows)[:, 1]
        return lambda rows: peer.classes_[(peer.predict_proba(rows).cumsum(1) < 0.5).sum(1)]

    def amounts(forth=np.positive, back=np.positive, **size):
        peer = fitted(HistGradientBoostingRegressor, forth(y), loss="absolute_error", **size)
        return lambda rows: back(peer.predict(rows))

    small = {"max_leaf_nodes": 6, "min_samples_leaf": 100}
    if measure == "truth":
        peers = [classes(), classes(**small)]
    elif measure == "number":
        peers = [amounts(), classes(**small, learning_rate=0.1)]
    else:
        peers = [amounts(), amounts(**small), amounts(np.log1p, np.expm1)]
    return min(peers, key=lambda peer: loss(peer(x[held]), y[held], measure).mean())(new)


def loss(forecast, outcome, measure):
    """The Brier score of a probability, and the absolute error of anything else."""
    return abs(forecast - outcome) ** (2 if measure == "truth" else 1)


def rivals(model, train, held, features, query, cuts):
    """The cuts that a backtest of `held` scores, with what boosting and the baseline say."""
    compiled = compile_query(query, model.marks, unit=model.unit, timed=True, ends=True)
    question = Question.of(model, compiled, Moments(), seed=0)
    known, _ = weighed(lambda work: [work(train)], question, TRAINING_CUTS)
    asked, _ = weighed(lambda work: [work(held)], question, cuts)
    known, asked = (each[each["status"] == "scored"] for each in (known, asked))
    return asked.assign(
        measure=compiled.measure,
        boosting=boosted(features, known, asked, compiled.measure),
        baseline=from_like_cuts(question, known.assign(events=0, silence=0), asked)["forecast"],
    )


def forecasts(model, held, query, cuts, budget):
    started = time.process_time()
    said = pptpp.backtest(model, held, query, cuts=cuts, budget=budget, seed=0).cuts
    return said.assign(seconds=time.process_time() - started)


def compare(cuts, said):
    """A row of the table. A cut that the model left unanswered gets the baseline's forecast."""
    said, measure = said.loc[cuts.index], cuts["measure"].iloc[0]
    answered = said["status"] == "scored"
    cuts = cuts.assign(model=said["forecast"].where(answered, cuts["baseline"]))
    losses = {
        who: scores.mean(loss(cuts[who], cuts["outcome"], measure), np.ones(len(cuts)))
        for who in ("model", "boosting", "baseline")
    }
    row = {"cuts": len(cuts), "unanswered": (~answered).sum(), "seconds": said["seconds"].iloc[0]}
    row |= {who: score.value for who, score in losses.items()}
    for who in ("boosting", "baseline"):
        row[f"over {who}"] = row["model"] / row[who]
        row[f"± {who}"] = (losses["model"] - losses[who]).stderr(cuts["case"]) / row[who]
    if measure != "truth":
        row["coverage"] = cuts["outcome"].between(said["low"], said["high"]).mean()
    return row


def kept(path, make, *arguments):
    """The table `make(*arguments)`, made only if `path` does not hold it yet."""
    if not path.exists():
        make(*arguments).to_parquet(path)
    return pd.read_parquet(path)


def rows_for(name, args):
    file, reading = LOGS[name]
    log = pptpp.read_log(Path(os.environ["PPTPP_DATA"], "logs", file), **reading)
    train, held, test = log.split((0.65, 0.15, 0.2), seed=0)
    if args.split == "test":
        train, held = log.select([*train.ids, *held.ids]), test
    ours, theirs = args.runs / args.split / "model", args.runs / args.split / "rivals"
    for folder in (ours, theirs):
        folder.mkdir(parents=True, exist_ok=True)
    path = ours / f"{name}.pptpp"
    if not path.exists():
        started = time.process_time()
        pptpp.save(pptpp.fit(train, seed=0), path)
        print(f"Fitted {name} in {time.process_time() - started:.0f} CPU seconds.", flush=True)
    model, features = pptpp.load(path), prefix_features(log)
    for kind, query in QUESTIONS[name].items():
        stem, asked = f"{name}-{kind}-{args.cuts}", (query, args.cuts)
        cuts = kept(theirs / f"{stem}.parquet", rivals, model, train, held, features, *asked)
        path = ours / f"{stem}-{args.budget}.parquet"
        said = kept(path, forecasts, model, held, *asked, args.budget)
        yield {"log": name, "question": kind} | compare(cuts, said)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=list(LOGS), metavar="LOG")
    parser.add_argument("--split", choices=["validation", "test"], default="validation")
    parser.add_argument("--cuts", type=int, default=1500)
    parser.add_argument("--budget", type=int, default=2000)
    parser.add_argument("--runs", type=Path, default=Path(__file__).parent / "runs" / "forecasts")
    args = parser.parse_args()
    table = pd.DataFrame(row for name in args.logs for row in rows_for(name, args))
    print(table.to_string(index=False, float_format="{:.4g}".format))
    close, better = (table["over boosting"] <= 1.05).sum(), (table["over baseline"] < 1).sum()
    print(f"Of {len(table)}: {close} within 5% of boosting or better; {better} beat the baseline.")


if __name__ == "__main__":
    main()
