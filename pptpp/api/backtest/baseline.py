"""The plain baseline: what usually follows the last mark."""

from typing import Any

import numpy as np
import pandas as pd

from pptpp.api.backtest.forecasts import level_of, of_marks
from pptpp.api.backtest.moments import coins
from pptpp.api.backtest.outcomes import Question
from pptpp.api.backtest.scores import INTERVAL

FOLDS = 10


def by_last_mark(question: Question, known: pd.DataFrame, cuts: pd.DataFrame) -> pd.DataFrame:
    """Forecasts for `cuts`, in the model's columns, from the weighted outcomes of `known`."""
    seen = known.groupby(["last_mark", "outcome"], sort=False)["weight"].sum()
    overall = seen.groupby(level=1, sort=False).sum() / seen.sum()
    groups = {mark: own.droplevel(0) for mark, own in seen.groupby(level=0)}
    rows: dict[int, dict[str, Any]] = {}
    for mark, own in cuts.groupby("last_mark")["outcome"]:
        # One more cut, spread like all of them, keeps a rare mark from a forecast of 0 or 1.
        chances = overall + groups.get(mark, overall).reindex(overall.index, fill_value=0.0)
        chances /= chances.sum()
        if question.measure == "mark":
            rows |= {cut: of_marks(chances, outcome) for cut, outcome in own.items()}
        else:
            rows |= dict.fromkeys(own.index, _summary(question, chances.sort_index()))
    return pd.DataFrame.from_dict(rows, orient="index")


def cross_fitted(question: Question, cuts: pd.DataFrame) -> pd.DataFrame:
    """`by_last_mark`, learnt for each case from other cases. There must be two or more."""
    draws = coins(cuts["case"].to_numpy(), 0, question.seed ^ 2)
    fold = np.unique(draws, return_inverse=True)[1] % FOLDS
    return pd.concat(
        by_last_mark(question, cuts[fold != each], cuts[fold == each]) for each in np.unique(fold)
    )


def _summary(question: Question, chances: pd.Series) -> dict[str, float]:
    values, weights = chances.index.to_numpy(float), chances.to_numpy()
    finite = np.isfinite(values)
    mean = np.average(values[finite], weights=weights[finite]) if finite.any() else np.inf
    if question.measure == "truth":
        return {"forecast": mean}
    level = level_of(question.query)
    levels = np.array([level or 0.5, *INTERVAL])
    middle, low, high = values[weights.cumsum().searchsorted(levels - 1e-12)]
    return {"forecast": middle if level else mean, "low": low, "high": high}
