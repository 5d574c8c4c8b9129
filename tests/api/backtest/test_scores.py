import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from pptpp.api.backtest.scores import auc, mean


def clustered(rng, cases=150, cuts=6):
    """The cuts of a case share their outcome, and most of their forecast."""
    case = np.repeat(np.arange(cases), cuts)
    chance = rng.uniform(size=cases)
    outcome = 1.0 * (rng.uniform(size=cases) < chance)[case]
    forecast = (chance[case] + rng.normal(0, 0.05, len(case))).round(1)
    return case, forecast, outcome, rng.uniform(1, 3, len(case))


def test_weighted_auc_with_ties_is_that_of_scikit_learn():
    _, forecast, outcome, weight = clustered(np.random.default_rng(0))
    expected = roc_auc_score(outcome, forecast, sample_weight=weight)
    assert auc(forecast, outcome, weight).value == pytest.approx(expected)


@pytest.mark.parametrize("score", [auc, lambda said, outcome, w: mean((said - outcome) ** 2, w)])
def test_standard_errors_match_the_spread_over_fresh_logs(score):
    rng, runs = np.random.default_rng(0), 500
    found = [(score(*rest), case) for case, *rest in (clustered(rng) for _ in range(runs))]
    spread = np.std([each.value for each, _ in found])
    claimed = np.mean([each.stderr(case) for each, case in found])
    assert claimed == pytest.approx(spread, rel=4 / np.sqrt(2 * runs))
