"""`backtest`, from its arguments to its report."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pptpp.api.arguments import check_seed, sites_of
from pptpp.api.backtest import baseline, scores
from pptpp.api.backtest.censoring import Weights, weigh
from pptpp.api.backtest.forecasts import forecast, level_of
from pptpp.api.backtest.moments import Moments
from pptpp.api.backtest.outcomes import Question, Shards, gather
from pptpp.api.backtest.report import STATUSES, Backtest
from pptpp.engines import Engine
from pptpp.errors import Error, quoted
from pptpp.events import Log
from pptpp.learning.fingerprints import fingerprints, watched_until
from pptpp.learning.reading import as_log, as_seen
from pptpp.protocol import FEW_CASES, Model
from pptpp.query import compile_query, named_queries

CUTS = 2000
# The baseline costs no model calls, so it learns from more cuts of a training log than are scored.
_MORE_TO_LEARN = 10
_AGES = 50


def backtest(
    model: Model,
    log: Any,
    query: Any,
    *,
    now: Any = None,
    age: Any = None,
    cuts: int | None = CUTS,
    train: Any = None,
    scope: str | None = None,
    engine: str | Engine = "auto",
    budget: int | None = None,
    seed: int | None = None,
) -> Backtest:
    """Cut the cases of `log` at past moments, ask `query`, and compare with what happened.

    Args:
        log: cases that the model was not fitted on, or anything that `read_log` reads.
        now: cut at this time of the log's clock, at each of a list, or by a Series by case.
        age: cut this long after each case's start, as in "4h", or at each of a list. With neither
            `now` nor `age`, cases are cut just after each event.
        cuts: keep about this many of the moments, at random; None keeps all.
        train: the log from which the baseline learns what follows each last mark. By default it
            learns for each case of `log` from the others.
        scope, engine, budget, seed: as for `ask`. The budget is for each cut.

    >>> import pptpp
    >>> from pptpp.models.helpdesk import Helpdesk
    >>> log = pptpp.simulate(Helpdesk(), 100, seed=0)
    >>> result = backtest(Helpdesk(), log, "T(close) <= 4h", budget=200, seed=0)
    >>> list(result.scores.index), result.counts["settled"]  # a closed ticket needs no forecast
    (['brier', 'log_loss', 'auc', 'bias'], 100)
    """
    sites_of(model)

    def whole(source: Any) -> Shards:
        read = as_log(model, source)
        return lambda work: [work(read)]

    choices = {"now": now, "age": age, "cuts": cuts, "train": train, "scope": scope, "seed": seed}
    return backtest_shards(whole, model, log, query, engine=engine, budget=budget, **choices)


def backtest_shards(
    shard: Callable[[Any], Shards],
    model: Model,
    log: Any,
    query: Any,
    *,
    now: Any = None,
    age: Any = None,
    cuts: Any = CUTS,
    train: Any = None,
    scope: Any = None,
    seed: Any = None,
    **options: Any,
) -> Backtest:
    """`backtest` on logs that `shard` reads in parts. `options` are for `ask`."""
    sites = sites_of(model)
    if cuts is not None and not (isinstance(cuts, int | np.integer) and cuts >= 1):
        raise Error(f"cuts is a whole number from 1 up, or None for all, not {cuts!r}.")
    most = None if cuts is None else int(cuts)
    first, *others = (named_queries(query) or {"": query}).values()
    if others:
        raise Error(f"A backtest takes one query, and these are {1 + len(others)}.")
    compiled = compile_query(
        first, model.marks, unit=model.unit, timed=sites.timed, ends=sites.ends, scope=scope
    )
    question = Question.of(model, compiled, Moments.of(now, age, model.unit), check_seed(seed))
    shards, training = shard(log), None if train is None else shard(train)
    conventions = model.conventions
    learnt = [(np.frombuffer(conventions.fingerprints, "<u8"), conventions.watched_until)]
    if training is not None:
        prints, ends = zip(*training(partial(_learnt, model)), strict=True)
        learnt.append((np.concatenate(prints), None if None in ends else max(ends)))
    table, weights = weighed(shards, replace(question, learnt=tuple(learnt)), most)
    oldest = table["entry"][~table["settled"]].max()
    known = None if training is None else _training_cuts(training, question, most, oldest)

    wanted = table.loc[table["status"] == "scored", ["case", "number", "age", "outcome"]]
    found = shards(partial(forecast, question, wanted, options))
    said = pd.concat(frame for frames in found for frame in frames).sort_index()
    failed = said["error"].dropna()
    if len(failed) == len(said):
        raise Error(f"No cut could be answered. The first: {failed.iloc[0]}")
    table.loc[failed.index, ["status", "weight"]] = "error", 0.0
    scored = table[table["status"] == "scored"]
    ours = said.loc[scored.index].drop(columns=["undecided", "error"])
    notes = [*weights.notes, *_troubles(table, said)]
    if known is not None:
        plain = baseline.by_last_mark(question, known, scored)
    elif scored["case"].nunique() > 1:
        plain = baseline.cross_fitted(question, scored)
    else:
        plain = pd.DataFrame(np.nan, ours.index, ours.columns)
        notes.append("One case gives no baseline or error. Give train=, or use log.windows(…).")
    compared, remarks = _compare(question, scored, ours, plain.loc[scored.index])

    shown = table[["case", "now", "last_mark", "status", "weight", "outcome"]]
    extras = [name for name in ("forecast", "low", "high", "confidence") if name in ours]
    shown = shown.join(ours[extras]).assign(baseline=plain["forecast"], error=said["error"])
    unit = model.unit if question.measure == "time" else None
    level = None if question.measure == "mark" else level_of(question.query)
    return Backtest(
        compiled.text,
        compared,
        shown,
        weights.method,
        unit,
        (*notes, *remarks),
        question.measure,
        level,
    )


def _learnt(model: Model, log: Log) -> tuple[np.ndarray, float | None]:
    return fingerprints(as_seen(model, log)), watched_until(log)


def weighed(shards: Shards, question: Question, most: int | None) -> tuple[pd.DataFrame, Weights]:
    """The cuts and their outcomes, each with a `status` and a `weight`."""
    outcomes = gather(shards, question, most)
    cuts = outcomes.cuts
    unused = cuts["settled"] | cuts["fitted"]
    if unused.all() and not cuts["settled"].all():
        raise Error(
            "The model, or the baseline's training log, has seen what followed every one of these "
            "cuts, so its scores would flatter it. Give cases that it was not fitted on, or fit on "
            "the past alone with log.split_at(time) (--split-at) and cut after that time."
        )
    outcomes = replace(outcomes, cuts=cuts.assign(settled=unused))
    weights = weigh(outcomes, on_calendar=bool(question.moments.nows))
    weight = weights.weight * cuts["given"].to_numpy()
    reasons = [weight > 0, cuts["settled"], cuts["fitted"], ~cuts["given"], ~cuts["decided"]]
    status = np.select(reasons, STATUSES[:5], "short watch")
    if not weight.any():
        counts = ", ".join(f"{name} {n:,}" for name, n in pd.Series(status).value_counts().items())
        raise Error(
            f"No cut can be scored ({counts}). A cut is settled if the case had closed, or the "
            "answer was known, by then. Cut at other moments, or loosen the condition."
        )
    return cuts.assign(status=status, weight=weight), weights


def _training_cuts(
    shards: Shards, question: Question, most: int | None, oldest: float, count: int = _AGES
) -> pd.DataFrame:
    """The scorable cuts of a training log. No case was cut at a greater age than `oldest`."""
    asked = question
    if question.moments.nows:
        # A training log lies at other dates, and a date finds a case at any of its ages alike.
        ages = (np.arange(count) + 0.5) / count * oldest
        asked = replace(question, moments=Moments(ages=tuple(np.unique(ages))))
    try:
        cuts, _ = weighed(shards, asked, most and most * _MORE_TO_LEARN)
    except Error as fault:
        raise Error(f"In the training log: {fault}") from None
    if question.moments.nows and count == _AGES and cuts["case"].nunique() < FEW_CASES:
        return _training_cuts(shards, question, most, oldest, FEW_CASES * _AGES)
    return cuts[cuts["status"] == "scored"]


def _troubles(cuts: pd.DataFrame, said: pd.DataFrame) -> list[str]:
    notes = []
    if len(failed := said["error"].dropna()):
        case = quoted(cuts["case"][failed.index[0]])
        notes.append(f"The first error, in case {case}: {failed.iloc[0]}")
    if (left := said["undecided"].mean()) > 0.01:
        notes.append(f"Forecasts left {left:.0%} of the probability open. Raise the budget.")
    return notes


def _compare(
    question: Question, cuts: pd.DataFrame, ours: pd.DataFrame, plain: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    outcome, weight = cuts["outcome"].to_numpy(), cuts["weight"].to_numpy()
    score: Callable[..., dict[str, scores.Score]] = scores.of_probabilities
    notes = []
    if question.measure == "mark":
        score = scores.of_labels
    elif question.measure != "truth":
        never = np.isinf(outcome) | np.isinf(ours["forecast"] + plain["forecast"].fillna(0)).values
        score = partial(scores.of_amounts, level=level_of(question.query), finite=~never)
        if unbounded := (np.isinf(ours["high"]) & ~never).sum():
            notes.append(
                f"At {unbounded:,} cuts the model's interval has no upper end: over 5% of the "
                "probability lay on never, or was still open when the budget ended."
            )
        if never.any():
            notes.append(
                f"At {never.sum():,} cuts the outcome or a forecast is never, and errors and "
                "widths leave those out. To score them all, cap the term with min(…)."
            )
    first, second = (score(said, outcome, weight) for said in (ours, plain))
    if "auc" in second:
        # A fold's rate is low where its own outcomes are high, which would rank below chance.
        rates = plain["forecast"].groupby(cuts["last_mark"], dropna=False).transform("mean")
        second["auc"] = scores.auc(rates.to_numpy(float), outcome, weight)
    return scores.beside(first, second, cuts["case"]), notes
