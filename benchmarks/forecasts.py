"""One fitted model against a gradient-boosted model for each question, on the same cuts.

    PPTPP_DATA=... python benchmarks/forecasts.py [--split test] [--fields] [LOG ...]

Cases are dealt 65/15/20 into training, validation and test. Scores are on validation unless
`--split test` is given, and then everything learns from the first two parts. Finished work is kept
in benchmarks/runs/forecasts/SPLIT/; after a change to the model, delete `model` there. `--fields`
asks twelve other questions, half of them about values, of logs that are read with every column.
"""

import argparse
import os
import time
from pathlib import Path

import field_questions
import forecast_questions
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import pptpp
from pptpp.api.backtest import scores
from pptpp.api.backtest.censoring import weighed
from pptpp.api.backtest.like_cuts import from_like_cuts
from pptpp.api.backtest.moments import Moments, coins
from pptpp.api.backtest.outcomes import Question
from pptpp.api.compile import compile_for
from pptpp.events.fields import as_column
from pptpp.events.zones import local_origin
from pptpp.protocol import probe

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
    for name, kind in log.field_kinds.items():
        columns |= field_features(name, pd.Series(as_column(log.fields[name], kind)), case)
    counts = pd.get_dummies(marks, prefix="count", dtype=int).groupby(case).cumsum()
    features = pd.DataFrame(columns).join(counts)
    return features.set_axis(pd.MultiIndex.from_arrays([log.ids[case], columns["events"]]))


def field_features(name, values, case):
    """A field's first and last values so far, and for a number its sum, mean and extremes."""

    def carried(column):
        return column.groupby(case).ffill()

    known = values.dropna()
    count = values.notna().groupby(case).cumsum()
    found = {
        "last": carried(values),
        "before": carried(known.groupby(case[known.index]).shift().reindex(values.index)),
        "first": carried(values.where(count == 1)),
    }
    if values.dtype == float:
        for kind in ("sum", "max", "min"):
            found[kind] = carried(values.groupby(case).transform(f"cum{kind}"))
        found["mean"] = found["sum"] / count
    return {f"{kind} {name}": each for kind, each in found.items() if each.notna().any()}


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

    def amounts(forth=np.positive, back=np.positive, loss="absolute_error", **size):
        peer = fitted(HistGradientBoostingRegressor, forth(y), loss=loss, **size)
        return lambda rows: back(peer.predict(rows))

    small = {"max_leaf_nodes": 6, "min_samples_leaf": 100}
    if measure == "truth":
        peers = [classes(), classes(**small)]
    elif measure == "mean":
        peers = [amounts(loss="squared_error"), amounts(loss="squared_error", **small)]
        peers.append(amounts(loss="poisson", **small))
    elif measure == "number":
        peers = [amounts(), classes(**small, learning_rate=0.1)]
    else:
        peers = [amounts(), amounts(**small), amounts(np.log1p, np.expm1)]
    return min(peers, key=lambda peer: loss(peer(x[held]), y[held], measure).mean())(new)


def loss(forecast, outcome, measure):
    """The Brier score of a probability, the squared error of a mean, or else the absolute one."""
    return abs(forecast - outcome) ** (2 if measure in ("truth", "mean") else 1)


def rivals(model, train, held, features, query, cuts):
    """The cuts that a backtest of `held` scores, with what boosting and the baseline say."""
    compiled = compile_for(model, probe(model), query)
    question = Question.of(model, compiled, Moments(), seed=0)
    known, _ = weighed(lambda work: [work(train)], question, TRAINING_CUTS)
    asked, _ = weighed(lambda work: [work(held)], question, cuts)
    known, asked = (each[each["status"] == "scored"] for each in (known, asked))
    measure = "mean" if compiled.kind == "mean" else compiled.measure
    return asked.assign(
        measure=measure,
        boosting=boosted(features, known, asked, measure),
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


def rows_for(name, study, args):
    file, reading = study.LOGS[name]
    log = pptpp.read_log(Path(os.environ["PPTPP_DATA"], "logs", file), **reading)
    if len(log) > args.cases:
        log = log.split((args.cases / len(log), 1 - args.cases / len(log)), seed=0)[0]
    train, held, test = log.split((0.65, 0.15, 0.2), seed=0)
    if args.split == "test":
        train, held = log.select([*train.ids, *held.ids]), test
    runs = args.runs / args.split / (f"fields-{args.cases}" if args.fields else "")
    ours, theirs = runs / "model", runs / "rivals"
    for folder in (ours, theirs):
        folder.mkdir(parents=True, exist_ok=True)
    path = ours / f"{name}.pptpp"
    if not path.exists():
        started = time.process_time()
        pptpp.save(pptpp.fit(train, seed=0), path)
        print(f"Fitted {name} in {time.process_time() - started:.0f} CPU seconds.", flush=True)
    model, features = pptpp.load(path), prefix_features(log)
    for kind, query in study.QUESTIONS[name].items():
        stem, asked = f"{name}-{kind}-{args.cuts}", (query, args.cuts)
        cuts = kept(theirs / f"{stem}.parquet", rivals, model, train, held, features, *asked)
        path = ours / f"{stem}-{args.budget}.parquet"
        said = kept(path, forecasts, model, held, *asked, args.budget)
        yield {"log": name, "question": kind} | compare(cuts, said)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", metavar="LOG")
    parser.add_argument("--fields", action="store_true")
    parser.add_argument("--cases", type=int, default=25_000, help="a larger log is sampled")
    parser.add_argument("--split", choices=["validation", "test"], default="validation")
    parser.add_argument("--cuts", type=int, default=1500)
    parser.add_argument("--budget", type=int, default=2000)
    parser.add_argument("--runs", type=Path, default=Path(__file__).parent / "runs" / "forecasts")
    args = parser.parse_args()
    study, margin = (field_questions, 0.02) if args.fields else (forecast_questions, 0.05)
    logs = args.logs or study.LOGS
    table = pd.DataFrame(row for name in logs for row in rows_for(name, study, args))
    print(table.to_string(index=False, float_format="{:.4g}".format))
    close, ahead = ((table["over boosting"] < bound).sum() for bound in (1 + margin, 1))
    print(
        f"Of {len(table)}: {close} within {margin:.0%} of boosting or better, {ahead} ahead of it; "
        f"{(table['over baseline'] < 1).sum()} beat the baseline."
    )


if __name__ == "__main__":
    main()
