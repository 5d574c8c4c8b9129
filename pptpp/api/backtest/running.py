"""`backtest`, from its arguments to its report."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pptpp.api.arguments import check_count, check_seed, sites_of
from pptpp.api.backtest import scores
from pptpp.api.backtest.baseline import baseline_forecasts
from pptpp.api.backtest.censoring import weighed
from pptpp.api.backtest.forecasts import forecast_all, level_of
from pptpp.api.backtest.moments import Moments
from pptpp.api.backtest.outcomes import Question, Shards
from pptpp.api.backtest.report import Backtest
from pptpp.api.backtest.totals import backtest_total
from pptpp.api.calendars import attributes_read
from pptpp.api.compile import compile_for
from pptpp.api.totals.asking import are_totals
from pptpp.api.totals.drawing import Options
from pptpp.engines import Engine
from pptpp.errors import Error, quoted
from pptpp.events import Log
from pptpp.learning.fingerprints import fingerprints, watched_until
from pptpp.learning.reading import as_log, as_seen
from pptpp.protocol import Model
from pptpp.query import Compiled, Contrast, named_queries, single

CUTS = 2000


def backtest(
    model: Model,
    log: Any,
    query: Any,
    *,
    now: Any = None,
    age: Any = None,
    cuts: int | None = CUTS,
    train: Any = None,
    baseline: Any = None,
    top: int | None = None,
    scope: str | None = None,
    engine: str | Engine = "auto",
    budget: int | None = None,
    seed: int | None = None,
    arrivals: Any = None,
    widen: float | None = None,
    calendar: Any = None,
) -> Backtest:
    """Cut the cases of `log` at past moments, ask `query`, and compare with what happened.

    Args:
        log: a log, or anything that `read_log` reads. Cuts whose outcome the model was fitted on
            are left out.
        now: cut at this time of the log's clock, at each of a list, or by a Series by case.
        age: cut this long after each case's start, as in "4h", or at each of a list. With neither
            `now` nor `age`, cases are cut just after each event.
        cuts: forecast at about this many of the moments, at random; None keeps all.
        train: the log from which the baseline learns. By default it learns from the log before
            `now`, or with no `now` for each case from the others.
        baseline: another model, or your own scores: a Series by case, or a table with the columns
            `case`, `now` and `value`.
        top: also score the share that came true among so many highest forecasts at each moment.
            All cuts are then kept.
        scope, engine, budget, seed, calendar: as for `ask`. The budget is for each cut.
        arrivals, widen: for a total, as for `ask`. It is scored at the dates `now`, or else at up
            to 52 last ones, and without `widen` each is widened as the earlier dates teach.

    >>> import pptpp
    >>> from pptpp.models.helpdesk import Helpdesk
    >>> log = pptpp.simulate(Helpdesk(), 100, seed=0)
    >>> result = backtest(Helpdesk(), log, "T(close) <= 4h", budget=200, seed=0)
    >>> list(result.scores.index), result.counts["settled"]  # a closed ticket needs no forecast
    (['brier', 'log_loss', 'auc', 'bias'], 100)
    """
    compiled = _the_query(model, query, scope, calendar)
    if are_totals([compiled], {"arrivals": arrivals, "widen": widen}):
        for name, given in {"age": age, "train": train, "baseline": baseline, "top": top}.items():
            if given is not None:
                raise Error(f"The backtest of a total takes no {name}= (--{name}).")
        options = Options(check_seed(seed), engine, budget, arrivals, widen=widen)
        read = as_log(model, log, needed=attributes_read(query))
        return backtest_total(model, read, compiled, now, cuts, options)

    def whole(source: Any) -> Shards:
        read = as_log(model, source, needed=attributes_read(query))
        return lambda work: [work(read)]

    choices = {"now": now, "age": age, "cuts": cuts, "train": train, "scope": scope, "seed": seed}
    choices |= {"baseline": baseline, "top": top, "calendar": calendar}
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
    baseline: Any = None,
    top: Any = None,
    scope: Any = None,
    seed: Any = None,
    **options: Any,
) -> Backtest:
    """`backtest` on logs that `shard` reads in parts. `options` are for `ask`."""
    most = None if cuts is None else check_count(cuts, "cuts")
    compiled = single(_the_query(model, query, scope, options.get("calendar")), "backtest")
    question = Question.of(model, compiled, Moments.of(now, age, model.unit), check_seed(seed))
    if top is not None:
        top, most = check_count(top, "top"), None
        if question.measure != "truth" or (now is None and age is None):
            raise Error("top ranks the cases at each now or age by a probability, and needs both.")
    shards, training = shard(log), None if train is None else shard(train)
    learnt = [
        (np.frombuffer(each.conventions.fingerprints, "<u8"), each.conventions.watched_until)
        for each in (model, baseline)
        if isinstance(each, Model)
    ]
    if training is not None:
        prints, ends = zip(*training(partial(_learnt, model)), strict=True)
        learnt.append((np.concatenate(prints), None if None in ends else max(ends)))
    table, weights = weighed(shards, replace(question, learnt=tuple(learnt)), most)
    # The baseline comes first, so that a fault in it costs no model calls.
    plain, about = baseline_forecasts(question, shards, training, table, baseline, most, options)
    said = forecast_all(question, shards, table, options)
    failed = said["error"].dropna()
    if len(failed) == len(said):
        raise Error(f"No cut could be answered. The first: {failed.iloc[0]}")
    table.loc[failed.index, ["status", "weight"]] = "error", 0.0
    scored = table[table["status"] == "scored"]
    scored = scored.assign(unit=scores.independent_units(scored))
    ours = said.loc[scored.index].drop(columns=["undecided", "error"])
    notes = [*weights.notes, *about, *_troubles(table, said)]
    if (count := scored["unit"].nunique()) > scored["case"].nunique():
        notes.append(f"The errors treat {count} stretches of time as independent.")
    plain = plain.reindex(scored.index, columns=ours.columns.union(plain.columns))
    compared, remarks = _compare(question, scored, ours, plain, top)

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
        scored["unit"],
    )


def _the_query(model: Model, query: Any, scope: Any, calendar: Any) -> Compiled | Contrast:
    sites = sites_of(model)
    first, *others = (named_queries(query) or {"": query}).values()
    if others:
        raise Error(f"A backtest takes one query, and these are {1 + len(others)}.")
    return compile_for(model, sites, first, scope, calendar)


def _learnt(model: Model, log: Log) -> tuple[np.ndarray, float | None]:
    return fingerprints(as_seen(model, log)), watched_until(log)


def _troubles(cuts: pd.DataFrame, said: pd.DataFrame) -> list[str]:
    notes = []
    if len(failed := said["error"].dropna()):
        case = quoted(cuts["case"][failed.index[0]])
        notes.append(f"The first error, in case {case}: {failed.iloc[0]}")
    if (left := said["undecided"].mean()) > 0.01:
        notes.append(f"Forecasts left {left:.0%} of the probability open. Raise the budget.")
    return notes


def _compare(
    question: Question, cuts: pd.DataFrame, ours: pd.DataFrame, plain: pd.DataFrame, top: int | None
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
                f"At {unbounded:,} of the cuts the model's interval has no upper end: over 5% of "
                "the probability lay on never, or was still open when the budget ended."
            )
        if never.any():
            notes.append(
                f"At {never.sum():,} of the cuts the outcome or a forecast is never, and errors "
                "and widths leave those out. To score them all, cap the term with min(…)."
            )
    first, second = (score(said, outcome, weight) for said in (ours, plain))
    if question.measure == "truth":
        moment = cuts["number"].to_numpy()
        for found, said in ((first, ours), (second, plain)) if top else ():
            ranks = said["forecast"].to_numpy(float)
            found["top_precision"] = scores.precision(ranks, outcome, weight, moment, top or 0)
        if "fold" in plain:
            # A fold's rates are low where its own outcomes are high, so folds are ranked apart.
            ranks, fold = plain["forecast"].to_numpy(), plain["fold"].to_numpy()
            second["auc"] = scores.auc_within(ranks, outcome, weight, fold)
    return scores.beside(first, second, cuts["unit"]), notes
