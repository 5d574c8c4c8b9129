"""The conversion for ArviZ, which differs between its versions. It runs without torch."""

import numpy as np
import pytest
from scipy import stats

from pptpp.api.inference_data import inference_data

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def test_summary_loo_and_predictive_plot():
    import arviz
    import matplotlib

    matplotlib.use("Agg")
    random = np.random.default_rng(0)
    seen = random.normal(size=12)
    # The exact posterior of a normal's mean under a flat prior.
    mean = random.normal(seen.mean(), 12**-0.5, size=(2000, 1))
    replicas = {"last": random.normal(mean, 1, (2000, 12)), "counts": np.ones((2000, 12, 2))}
    drawn = {
        "posterior": {"part.mean": mean},
        "log_likelihood": {"likelihood": -((seen - mean) ** 2 + np.log(2 * np.pi)) / 2},
        "posterior_predictive": replicas,
    }
    observed = {"last": seen, "counts": np.ones((12, 2))}
    data = inference_data(
        drawn, observed, 4, {"case": [f"c{i}" for i in range(12)], "mark": ["a", "b"]}
    )
    assert data.posterior_predictive["counts"].dims == ("chain", "draw", "case", "mark")
    assert float(arviz.summary(data)["sd"].iloc[0]) == pytest.approx(12**-0.5, rel=0.07)
    misses, variance = seen - (seen.sum() - seen) / 11, 1 + 1 / 11
    truth = -(misses**2 / variance + np.log(2 * np.pi * variance)).sum() / 2
    loo, old = arviz.loo(data), arviz.__version__.startswith("0.")
    assert (loo.elpd_loo if old else loo.elpd) == pytest.approx(truth, abs=0.15)
    pit = arviz.loo_pit(data, y="last") if old else arviz.loo_pit(data, var_names="last")["last"]
    # Each is the mean of 2,000 weighted indicators, worth over 1,000 plain ones.
    np.testing.assert_allclose(
        pit, stats.norm.cdf(misses / variance**0.5), atol=4 * 0.5 / 1000**0.5
    )
    few = {"num_pp_samples" if old else "num_samples": 5}
    assert (arviz.plot_ppc if old else arviz.plot_ppc_dist)(
        data, var_names=["last"], **few
    ) is not None
