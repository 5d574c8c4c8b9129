"""Plain forecasts: what followed cuts of like last mark, frequency, recency and size."""

from typing import Any

import numpy as np
import pandas as pd

from pptpp.api.backtest.forecasts import level_of, of_marks
from pptpp.api.backtest.moments import coins
from pptpp.api.backtest.outcomes import Question
from pptpp.api.backtest.scores import INTERVAL
from pptpp.protocol import FEW_CASES

FOLDS = 10
# Cuts are grouped by each of these in turn. A group's outcomes are joined by this many more cuts,
# spread like those of the wider group, so that a small one keeps near that and off 0 and 1.
_GROUPS = {"last_mark": 1.0, "events": 20.0, "silence": 20.0, "size": 20.0}
_EDGES = (0.2, 0.4, 0.6, 0.8, 0.95)


def from_like_cuts(question: Question, known: pd.DataFrame, cuts: pd.DataFrame) -> pd.DataFrame:
    """Forecasts for `cuts`, in the model's columns, from the weighted outcomes of `known` cuts
    with the same last mark, about as many events, about as long a silence, and like sizes.
    """
    codes, outcomes = pd.factorize(known["outcome"], sort=question.measure != "mark")
    edges = {name: np.unique(known[name].quantile(_EDGES)) for name in ("events", "silence")}
    edges["size"] = np.unique(known["size"].quantile(_EDGES, interpolation="lower"))
    known, cuts = (
        each.assign(**{name: edges[name].searchsorted(each[name]) for name in edges})
        for each in (known.assign(outcome=codes), cuts)
    )

    def counts(part: pd.DataFrame) -> np.ndarray:
        return np.bincount(part["outcome"], part["weight"], len(outcomes))

    rows: dict[int, dict[str, Any]] = {}

    def narrow(known: pd.DataFrame, cuts: pd.DataFrame, wider: np.ndarray, by: list[str]) -> None:
        if by:
            for key, own in cuts.groupby(by[0]):
                alike = known[known[by[0]] == key]
                if len(alike) < len(known):
                    total = counts(alike) + _GROUPS[by[0]] * wider
                    narrow(alike, own, total / total.sum(), by[1:])
                else:
                    narrow(alike, own, wider, by[1:])
        elif question.measure == "mark":
            chances = pd.Series(wider, outcomes)
            rows.update({cut: of_marks(chances, seen) for cut, seen in cuts["outcome"].items()})
        else:
            rows.update(dict.fromkeys(cuts.index, _summary(question, outcomes.to_numpy(), wider)))

    # In a few long streams, the number of events so far and their mean only tell the date.
    by = list(_GROUPS) if known["case"].nunique() >= FEW_CASES else ["last_mark", "silence"]
    narrow(known, cuts, counts(known) / known["weight"].sum(), by)
    return pd.DataFrame.from_dict(rows, orient="index")


def cross_fitted(question: Question, cuts: pd.DataFrame) -> pd.DataFrame:
    """`from_like_cuts`, learnt for each `fold` of the cases from the others. There must be two."""
    draws = coins(cuts["case"].to_numpy(), 0, question.seed ^ 2)
    fold = np.unique(draws, return_inverse=True)[1] % FOLDS
    return pd.concat(
        from_like_cuts(question, cuts[fold != each], cuts[fold == each]).assign(fold=each)
        for each in np.unique(fold)
    )


def _summary(question: Question, values: np.ndarray, chances: np.ndarray) -> dict[str, float]:
    finite = np.isfinite(values)
    mean = np.average(values[finite], weights=chances[finite]) if finite.any() else np.inf
    if question.measure == "truth":
        return {"forecast": mean}
    level = level_of(question.query)
    levels = np.array([level or 0.5, *INTERVAL])
    middle, low, high = values[chances.cumsum().searchsorted(levels - 1e-12)]
    return {"forecast": middle if level else mean, "low": low, "high": high}
