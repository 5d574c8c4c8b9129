"""Priors: a Poisson process with a Gamma prior, where everything has a closed form."""

import math
import warnings
from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer.autoguide import AutoDelta, AutoNormal
from pyro.nn import PyroSample
from scipy import special, stats

import pptpp
from pptpp import learning
from tests.bayesian import RATE, SHAPE, GammaPoisson, Regimes, event_within

COUNTS = np.array([1, 4, 2, 0, 3, 5, 2, 3])
LOG = pptpp.read_log([[(0.3 * (i + 1), "a") for i in range(n)] for n in COUNTS], start=0, until=2)
AFTER = SHAPE + COUNTS.sum(), RATE + 2 * len(COUNTS)
TRUTH = stats.gamma(AFTER[0], scale=1 / AFTER[1])
# The 400 draws of NUTS are worth more than this many independent ones.
EFFECTIVE = 100


@pytest.fixture(scope="module", params=["svi", "nuts"])
def model(request):
    return pptpp.fit(LOG, GammaPoisson(), method=request.param, draws=400, warmup=50)


def test_the_posterior_is_the_conjugate_one(model):
    draws = model.posterior["rate"]
    assert draws.shape == (400,)
    assert abs(draws.mean() - TRUTH.mean()) < 4 * TRUTH.std() / math.sqrt(EFFECTIVE)
    assert abs(draws.std() / TRUTH.std() - 1) < 4 / math.sqrt(2 * EFFECTIVE)


def test_an_answer_and_its_doubt(model, tmp_path):
    pptpp.save(model, tmp_path / "model")
    loaded = pptpp.load(tmp_path / "model", into=GammaPoisson)
    assert torch.equal(loaded.posterior["rate"], model.posterior["rate"])
    torch.testing.assert_close(loaded.sample_stats, model.sample_stats)
    answer = pptpp.ask(loaded, "T(a) <= 1t", seed=0, budget=50_000)
    value, doubt = event_within(1, *AFTER)
    assert abs(answer.value - value) < 4 * math.hypot(answer.stderr, doubt / math.sqrt(EFFECTIVE))
    assert abs(answer.doubt / doubt - 1) < 4 / math.sqrt(EFFECTIVE)
    assert answer.stderr < answer.doubt / 5


def marginal(events, shape, rate):
    """The log-likelihood of a window of 2 with so many events, for a rate ~ Gamma(shape, rate)."""
    gammas = special.gammaln(shape + events) - special.gammaln(shape)
    return gammas + shape * np.log(rate) - (shape + events) * np.log(rate + 2)


def test_evaluate_averages_each_case_over_the_posterior(model):
    scores = pptpp.evaluate(model, LOG)
    np.testing.assert_allclose(-scores.per_case.sum(axis=1), marginal(COUNTS, *AFTER), atol=0.2)
    rates = model.posterior["rate"][::2].double().numpy()[:, None]
    exact = special.logsumexp(COUNTS * np.log(rates) - 2 * rates, axis=0, b=1 / len(rates))
    np.testing.assert_allclose(-scores.per_case.sum(axis=1), exact, atol=1e-4)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_summarises_compares_and_checks(model):
    import arviz

    data = pptpp.to_arviz(model, LOG)
    summary = arviz.summary(data)
    assert float(summary.loc["rate", "mean"]) == pytest.approx(TRUTH.mean(), abs=0.11)
    loo = arviz.loo(data)
    left_out = marginal(COUNTS, AFTER[0] - COUNTS, AFTER[1] - 2).sum()
    assert (loo.elpd_loo if hasattr(loo, "elpd_loo") else loo.elpd) == pytest.approx(
        left_out, abs=0.5
    )
    assert data.observed_data["events"].values.tolist() == COUNTS.tolist()
    replicas, rates = data.posterior_predictive["events"].values, data.posterior["rate"].values
    assert replicas.shape == (4, 100, 8)
    # Given the rate of its own draw, a replica's total is Poisson.
    misses = (replicas.sum(-1) - 16 * rates) ** 2 / (16 * rates)
    assert misses.mean() == pytest.approx(1, abs=4 * math.sqrt(2 / 400))
    assert float(data.prior["rate"].mean()) == pytest.approx(1.5, abs=4 * math.sqrt(0.75 / 400))
    names = {"lp", "diverging", "step_size"} if model.stopped == "sampled" else {"pareto_k"}
    assert set(data.sample_stats) == names
    if arviz.__version__.startswith("0."):
        pit = arviz.loo_pit(data, y="last_event")
        assert pit[COUNTS.argmin()] < 0.2 < 0.4 < pit[COUNTS.argmax()]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_one_long_sequence_is_left_out_event_by_event(model):
    gaps = np.random.default_rng(0).exponential(0.8, 200)
    log = pptpp.read_log([[(t, "a") for t in gaps.cumsum()]], start=0, until=gaps.sum() + 30)
    data = pptpp.to_arviz(model, log, draws=40)
    rates = data.posterior["rate"].values
    assert np.array_equal(rates.flatten(), model.posterior["rate"][::10])
    exact = np.log(rates[..., None]) - rates[..., None] * (gaps + 30 * (np.arange(200) == 199))
    np.testing.assert_allclose(data.log_likelihood["likelihood"], exact, atol=1e-4)
    np.testing.assert_allclose(data.observed_data["gap"], gaps)
    scaled = data.posterior_predictive["gap"].values * rates[..., None]
    assert scaled.mean() == pytest.approx(1, abs=4 / math.sqrt(scaled.size))


class Gaps(GammaPoisson):
    """Independent gaps of the distribution `gaps(rate)`, whatever the `prior` of "rate" means."""

    def __init__(self, prior, gaps):
        super().__init__()
        self.rate, self.gaps = PyroSample(prior), gaps

    def emit(self, state):
        pyro.sample("gap", self.gaps(self.rate))
        pyro.sample("mark", dist.Categorical(torch.ones(1)))


def log_of(gaps):
    return pptpp.read_log([[(gap, "a")] for gap in gaps], start=0, until="last")


def assert_like(draws, grid, log_density):
    chance = special.softmax(log_density)
    mean = chance @ grid
    spread = math.sqrt(chance @ (grid - mean) ** 2)
    assert abs(draws.mean() - mean) < 4 * spread / math.sqrt(EFFECTIVE)
    assert abs(draws.std() / spread - 1) < 4 / math.sqrt(2 * EFFECTIVE)


def test_the_posterior_is_the_same_in_hours_and_minutes():
    gaps, grid = 680 * np.random.default_rng(0).lognormal(0, 0.3, 20), np.linspace(1, 1500, 3000)
    likelihood = stats.lognorm.logpdf(gaps[:, None], 0.3, scale=grid).sum(0)
    found = []
    for unit in (1.0, 60.0):
        model = Gaps(dist.Normal(500 * unit, 150 * unit), lambda m: dist.LogNormal(m.log(), 0.3))
        found.append(learning.fit(log_of(gaps * unit), model, draws=200).posterior["rate"] / unit)
        assert model.stopped == "converged"
        assert_like(found[-1], grid, likelihood + stats.norm.logpdf(grid, 500, 150))
    assert found[0].mean().item() == pytest.approx(found[1].mean().item(), rel=0.01)


def test_a_vague_prior_far_from_the_data_does_no_harm():
    gaps, grid = np.random.default_rng(0).exponential(5000, 200), np.linspace(-10, -7, 3000)
    model = Gaps(dist.Normal(0.0, 1000.0), lambda log_rate: dist.Exponential(log_rate.exp()))
    draws = learning.fit(log_of(gaps), model, method="svi", draws=200, patience=2).posterior["rate"]
    assert_like(draws, grid, 200 * grid - np.exp(grid) * gaps.sum())


def test_nuts_takes_over_from_a_guide_that_fails_its_test():
    # The log tells only the sum of two numbers, and this guide knows no correlation.
    def fitted(**options):
        model = Gaps(
            dist.Normal(torch.zeros(2), 1).to_event(1), lambda x: dist.LogNormal(x.sum(), 1)
        )
        options |= {"guide": AutoNormal, "chains": 2, "draws": 200, "warmup": 40, "patience": 1}
        return learning.fit(log_of(np.ones(50)), model, **options)

    with pytest.warns(UserWarning, match='far from the posterior.*method="nuts"'):
        assert fitted(method="svi").posterior["rate"][:, 0].std() < 0.3
    with warnings.catch_warnings(action="ignore"):
        model = fitted()
    assert model.stopped == "sampled" and model.sample_stats["lp"].shape == (2, 100)
    # Along the ridge, these 200 draws are worth about 40 independent ones.
    spread = model.posterior["rate"][:, 0].std()
    assert spread == pytest.approx(math.sqrt(51 / 101), rel=4 / math.sqrt(2 * 40))


def test_cases_that_stand_for_missing_ones_are_weighted_once():
    log = log_of([1.0] * 20 + [4.0] * 20)
    log = replace(log, watch=replace(log.watch, weight=np.repeat([1.0, 3.0], 20)))
    # Weights of 1 and 3 are worth 32 cases: 8 short gaps and 24 long ones.
    draws = learning.fit(log, GammaPoisson(), draws=200).posterior["rate"]
    grid = np.linspace(0.01, 1, 3000)
    assert_like(draws, grid, stats.gamma.logpdf(grid, SHAPE + 32, scale=1 / (RATE + 104)))


def test_chains_that_never_move_are_reported_in_few_digits():
    stuck = Gaps(dist.Normal(0.0, 1.0), lambda x: dist.Exponential(1 + 0 * (x - x).sqrt()))
    with pytest.warns(UserWarning, match="R-hat of up to inf,"):
        learning.fit(log_of([1.0]), stuck, method="nuts", draws=16, warmup=1)


@pytest.mark.parametrize("engine", ["naive", "importance", "auto"])
def test_a_prior_learns_from_the_history_and_the_silence(engine):
    model, history = GammaPoisson(), [(0.5, "a"), (0.7, "a")]
    answer = pptpp.ask(model, "T(a) <= 1t", history, now=4, engine=engine, seed=0, budget=40_000)
    value, doubt = event_within(1, SHAPE + 2, RATE + 4)
    assert abs(answer.value - value) < 4 * answer.stderr < 0.12
    assert answer.doubt == pytest.approx(doubt, rel=0.4)
    assert answer.calls == model.emitted <= 40_000


def test_simulating_from_a_prior_learns_from_the_history():
    log = pptpp.simulate(GammaPoisson(), 4000, history=[(0.5, "a")], now=4, until=6, seed=0)
    # Cases share 1,024 draws of the rate, which are worth about 400 of its posterior's.
    error = math.sqrt(16 / 9 / 4000 + 4 / 9 / 400)
    assert abs(log.lengths.mean() - 1 - 2 * (SHAPE + 1) / (RATE + 4)) < 4 * error


class Marked(GammaPoisson):
    """Has a vector with a prior, a prior on a module's attribute, and a plain weight."""

    def __init__(self):
        super().__init__()
        self.marks = ("a", "b", "c")
        self.part = pyro.nn.PyroModule()
        self.part.chances = PyroSample(dist.Dirichlet(torch.ones(3)))
        self.end = torch.nn.Parameter(torch.tensor(0.0))

    def emit(self, state):
        pyro.sample("end", dist.Bernoulli(logits=self.end))
        pyro.sample("gap", dist.Exponential(self.rate))
        pyro.sample("mark", dist.Categorical(self.part.chances))


@pytest.mark.parametrize("method", ["svi", "nuts"])
@pytest.mark.filterwarnings("ignore:NUTS had")
def test_vectors_nested_priors_and_plain_weights(method):
    log = pptpp.read_log([[(1, "a"), (2, "a"), (3, "b")]] * 20, start=0)
    model = learning.fit(log, Marked(), method=method, draws=100, warmup=30, chains=1, patience=2)
    mean = model.posterior["part.chances"].mean(0)
    np.testing.assert_allclose(mean, np.array([41, 21, 1]) / 63, atol=0.04)
    assert model.end.sigmoid().item() == pytest.approx(0.25, abs=0.01)


def test_refusals_name_the_cause():
    with pytest.raises(pptpp.Error, match="Fit it first"):
        pptpp.evaluate(GammaPoisson(), LOG)
    with pytest.raises(pptpp.Error, match='"svi" or "nuts"'):
        pptpp.fit(LOG, GammaPoisson(), method="gibbs")
    for guide, message in [("normal", "autoguides"), (AutoDelta, "a single point")]:
        with pytest.raises(pptpp.Error, match=message):
            pptpp.fit(LOG, GammaPoisson(), guide=guide)
    with pytest.raises(pptpp.Error, match="PyroSample"):
        pptpp.fit(LOG, "poisson", method="nuts")
    with pytest.raises(pptpp.Error, match="checkpoint"):
        pptpp.fit(LOG, GammaPoisson(), validation=0.2)
    model = Regimes()
    model.unused = PyroSample(dist.Normal(0.0, 1.0))
    with pytest.raises(pptpp.Error, match="too noisy for NUTS"):
        pptpp.fit(LOG, model, method="nuts")
    model.unused = PyroSample(dist.Bernoulli(0.5))
    with pytest.raises(pptpp.Error, match="discrete"):
        pptpp.fit(LOG, model)


def test_a_prior_that_is_replaced_by_a_value_is_not_drawn():
    model = GammaPoisson()
    model.rate = torch.tensor(0.1)
    answer = pptpp.ask(model, "T(a) <= 1t", budget=200, seed=0)
    assert answer.value == pytest.approx(1 - math.exp(-0.1), rel=1e-5)
