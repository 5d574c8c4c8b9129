"""What a model is compared with. No baseline learns from an outcome that it is scored on."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
from torch import Tensor

from pptpp.api.backtest.censoring import weighed
from pptpp.api.backtest.forecasts import forecast_all
from pptpp.api.backtest.like_cuts import cross_fitted, from_like_cuts
from pptpp.api.backtest.moments import Moments
from pptpp.api.backtest.outcomes import Question, Shards
from pptpp.api.fit import fit
from pptpp.errors import Error, quoted
from pptpp.events import Log
from pptpp.events.values.table import as_text, to_arrow
from pptpp.learning.reading import as_seen
from pptpp.models.fields import marginals
from pptpp.models.fields.histogram import Histogram
from pptpp.models.hawkes import Hawkes
from pptpp.protocol import FEW_CASES, Model

# Like cuts cost no model calls, so more of them are learnt from than are scored.
_MORE_TO_LEARN = 10
_AGES = 50
# Like cuts will not do if more than this share of the scored ones have an unusually long silence.
_UNLIKE = 0.2
# A Hawkes process has few weights, which this many events and epochs settle.
_EVENTS, _EPOCHS = 20_000, 100


def baseline_forecasts(
    question: Question,
    shards: Shards,
    training: Shards | None,
    table: pd.DataFrame,
    given: Any,
    most: int | None,
    options: Mapping[str, Any],
) -> tuple[pd.DataFrame, list[str]]:
    """The baseline's forecasts for the cuts of `table` that are to be scored, and any notes."""
    scored, nows = table[table["status"] == "scored"], question.moments.nows
    if isinstance(given, Model):
        return forecast_all(replace(question, model=given), shards, table, options), []
    if given is not None:
        if question.measure == "mark":
            raise Error("Scores cannot stand for the chances of marks. Give a model as baseline.")
        return given_scores(given, scored), []
    if training is None and nows and not isinstance(nows[0], pd.Series | Mapping):
        training = partial(_on_the_past, shards, nows)
    elif training is None and all(shards(_has_history)):
        training = partial(_on_the_past, shards, ())
    if training is None:
        if scored["case"].nunique() > 1:
            return cross_fitted(question, scored), []
        note = "One case gives no baseline. Give train=, or the later part of log.split_at(time)."
        return pd.DataFrame(), [note]
    with suppress(Error):
        known = _training_cuts(training, question, most, scored["entry"].max())
        # A short past shows the outcome only for young cases, which are unlike those scored.
        if (scored["silence"] > 1.5 * known["silence"].quantile(0.95)).mean() <= _UNLIKE:
            return from_like_cuts(question, known, scored), []
    note = "The past has too few cuts like these with a known outcome"
    try:
        hawkes = replace(question, model=_hawkes(question, training))
        said = forecast_all(hawkes, shards, table, options)
    except Error:
        return pd.DataFrame(), [f"{note}, so there is no baseline. Give train= or baseline=."]
    # Where it gives no number, its usual one will do.
    said = said.fillna(said.median(numeric_only=True))
    return said, [f"{note}, so the baseline is a Hawkes process that was fitted on it."]


def _has_history(log: Log) -> bool:
    """Whether `log` is of streams whose first stretch is not scored."""
    return log.watch.unbroken and bool(log.watch.begin.any())


def _on_the_past(shards: Shards, nows: tuple[Any, ...], work: Callable[[Log], Any]) -> list[Any]:
    return shards(partial(_before, nows, work))


def _before(nows: tuple[Any, ...], work: Callable[[Log], Any], log: Log) -> Any:
    """`work` on the log up to the first of `nows`, or without any on a stream's history."""
    ends = [*map(log.elapsed, nows)] or [log.watch.begin]
    elapsed = np.min([*ends, log.watch.end], axis=0)
    past = log.take(elapsed >= 0).cut(elapsed[elapsed >= 0])
    if _has_history(log):
        past = replace(past, watch=replace(past.watch, begin=0 * past.watch.begin))
    return work(replace(past, until=log.until if isinstance(log.until, str) else None))


class _HawkesWithFields(Hawkes):
    """Each field is drawn as it was in the training log's events of the same mark."""

    def __init__(self, like: Model) -> None:
        super().__init__(like.marks, like.unit)
        self.fields = like.fields

    def sample_gap_and_mark(self, state: Any) -> tuple[Tensor, Tensor]:
        gap, mark = super().sample_gap_and_mark(state)
        self.emit_fields(state, gap, mark)
        return gap, mark

    def emit_fields(self, state: Any, gap: Tensor, mark: Tensor) -> None:
        for seen in self.conventions.fields:
            has = marginals.has_logits(seen, self.marks)[mark]
            pyro.sample(f"has {seen.name}", dist.Bernoulli(logits=has))
            chances = marginals.smoothed(seen)[marginals.rows_of(seen, self.marks)[mark]]
            edges = chances.new_tensor(seen.edges)
            if len(edges):
                pyro.sample(seen.name, Histogram(chances.log(), edges, seen.step, chances[:, :0]))
            else:
                pyro.sample(seen.name, dist.Categorical(chances))


def _hawkes(question: Question, training: Shards) -> Model:
    """Its rate is high after many events and after recent ones, whatever the question."""
    log = as_seen(question.model, max(training(_sample), key=len))
    with warnings.catch_warnings(action="ignore"):
        model = _HawkesWithFields(question.model)
        return fit(replace(log, attributes={}), model, epochs=_EPOCHS, progress=False)


def _sample(log: Log) -> Log:
    return log.take(np.arange(0, len(log), 1 + len(log.mark) // _EVENTS))


def _training_cuts(
    shards: Shards, question: Question, most: int | None, oldest: float, count: int = _AGES
) -> pd.DataFrame:
    """The scorable cuts of a training log. No case was cut at a greater age than `oldest`."""
    asked = question
    if question.moments.nows:
        # A training log lies at other dates, and a date finds a case at any of its ages alike.
        ages = (np.arange(count) + 0.5) / count * oldest
        asked = replace(question, moments=Moments(ages=tuple(np.unique(ages))))
    cuts, _ = weighed(shards, asked, most and most * _MORE_TO_LEARN)
    if question.moments.nows and count == _AGES and cuts["case"].nunique() < FEW_CASES:
        return _training_cuts(shards, question, most, oldest, FEW_CASES * _AGES)
    return cuts[cuts["status"] == "scored"]


def given_scores(scores: Any, cuts: pd.DataFrame) -> pd.DataFrame:
    """A user's `scores` for `cuts`: a Series by case, or a table of `case`, `value` and `now`."""
    if isinstance(scores, pd.Series | Mapping):
        scores = pd.Series(scores).rename("value").rename_axis("case").reset_index()
    if not isinstance(scores, pd.DataFrame) or not {"case", "value"} <= set(scores):
        raise Error(
            "baseline is a model, a Series of scores by case, or a table with the columns case and "
            "value, and now if a case has several."
        )
    keys = {"case": as_text(to_arrow(scores["case"])).to_pylist()}
    try:
        values = pd.to_numeric(scores["value"]).to_numpy(float)
        if "now" in scores and cuts["now"].notna().any():
            keys["now"] = _like(scores["now"], cuts["now"])
    except (TypeError, ValueError) as fault:
        raise Error(f"The baseline's value or now cannot be read: {fault}") from None
    given = pd.DataFrame(keys | {"forecast": values})
    for case in given["case"][given.duplicated(list(keys))][:1]:
        raise Error(f"The baseline has two scores for case {quoted(case)}. Add a column now.")
    found = cuts[list(keys)].merge(given, how="left").set_axis(cuts.index)
    for _, cut in cuts[found["forecast"].isna()][:1].iterrows():
        when = f" at {cut['now']}" if "now" in keys else ""
        raise Error(f"The baseline has no score for case {quoted(cut['case'])}{when}.")
    return found[["forecast"]].assign(low=np.nan, high=np.nan)


def _like(given: pd.Series, nows: pd.Series) -> Any:
    if nows.dtype.kind == "M":
        given = pd.to_datetime(given, utc=nows.dt.tz is not None, format="ISO8601")
    return given.astype(nows.dtype).array
