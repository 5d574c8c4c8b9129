import math

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoDelta
from pyro.nn import PyroSample
from scipy import stats

import pptpp
from pptpp.learning import record
from pptpp.protocol import Conventions, LogNormalMixture
from tests.learning.samples import Rates, window


@pytest.fixture(autouse=True)
def own_parameters():
    with pyro.get_param_store().scope():
        yield


def log_likelihood(model, log):
    """By the plain loop, after checking that the one-call path and `evaluate` agree with it."""
    data = record(model, log)
    loop, once = (
        poutine.trace(model).get_trace(data, unrolled=each).log_prob_sum() for each in (False, True)
    )
    assert once.item() == pytest.approx(loop.item(), abs=1e-5)
    assert -pptpp.evaluate(model, log).nll * len(log) == pytest.approx(loop.item(), abs=1e-5)
    return loop


def near(value):
    return pytest.approx(value, rel=1e-5, abs=1e-5)


def test_a_window_scores_the_silence_after_its_last_event():
    assert log_likelihood(Rates(), window([1, 2], until=10)).item() == near(2 * math.log(2) - 20)


def test_an_event_scores_its_own_marks_rate():
    assert log_likelihood(Rates([1.0, 3.0]), window([0.4], until=1)).item() == near(-4)


def test_a_case_with_no_event_scores_its_silence():
    assert log_likelihood(Rates(), window([], [1], until=3)).item() == near(math.log(2) - 12)


@pytest.mark.parametrize(
    ("options", "last"),
    [({}, 0.25), ({"until": 3.5}, 0.25 + 0.75 * math.exp(-3)), ({"until": "last"}, 1.0)],
)
def test_a_case_ends_or_is_silent_or_just_stops(options, last):
    log = pptpp.read_log([[(1, "a"), (2, "a")]], start=0, **options)
    event = math.log(0.75 * 2) - 2
    assert log_likelihood(Rates(end=0.25), log).item() == near(2 * event + math.log(last))


def test_an_opening_event_scores_only_its_mark():
    model = Rates([1.0, 3.0], end=0.25)
    model.conventions = Conventions(opens_with_event=True)
    log = pptpp.read_log([[(5, "b"), (6, "a")]])
    assert log_likelihood(model, log).item() == near(math.log(0.75 * 0.75 * 0.25) - 4)


def test_a_tie_scores_a_gap_below_the_resolution_and_a_brief_silence_lasts_that_long():
    model = Rates()
    model.conventions = Conventions(resolution=0.5)
    expected = math.log(2) - 2 + math.log(1 - math.exp(-1)) - 1
    assert log_likelihood(model, window([1, 1], until=1.1)).item() == near(expected)


def test_a_tie_is_not_scored_in_silence_by_a_model_that_knows_of_none():
    with pytest.warns(UserWarning, match="equal timestamps.*0.25"):
        value = log_likelihood(Rates(), window([0.25, 0.25], until=0.25))
    assert value.item() == near(math.log(2) - 0.5 + math.log(1 - math.exp(-0.5)))


@pytest.mark.parametrize("mixture", [False, True])
def test_a_very_long_silence_and_a_very_unlikely_tie_keep_their_value_and_gradient(mixture):
    class Wide(Rates):
        def gaps(self):
            if mixture:
                return LogNormalMixture(torch.zeros(1), self.log_rates, torch.ones(1))
            return dist.LogNormal(self.log_rates[0], 1.0)

    model = Wide([1.0])
    model.conventions = Conventions(resolution=math.exp(-10))
    value = log_likelihood(model, window([0], until=math.exp(10)))
    assert value.item() == near(2 * stats.norm.logsf(10))
    silence = log_likelihood(model, window([], [], [1.0], until=math.exp(10)))
    (slope,) = torch.autograd.grad(silence, model.log_rates)
    assert slope.item() == pytest.approx(3 * stats.norm.pdf(10) / stats.norm.sf(10), rel=1e-4)


def test_mass_at_infinity_counts_as_ending():
    class Defective(dist.Exponential):
        def log_survival(self, gap):
            return (0.5 + 0.5 * (-self.rate * gap).exp()).log()

        def log_prob(self, gap):
            return super().log_prob(gap) + math.log(0.5)

    class Fading(Rates):
        def gaps(self):
            return Defective(self.log_rates.exp().sum())

    log = pptpp.read_log([[(1, "a")]], start=0)
    expected = math.log(0.8) - 2 + math.log(0.2 + 0.8 * 0.5)
    assert log_likelihood(Fading(end=0.2), log).item() == near(expected)


def test_a_probability_of_zero_is_exact_and_is_located():
    model, log = Rates(end=0.0), pptpp.read_log([[(1, "a")]], start=0)
    assert poutine.trace(model).get_trace(record(model, log)).log_prob_sum() == -math.inf
    with pytest.raises(pptpp.Error, match=r'probability 0 to the ending after event 1 of case "0"'):
        pptpp.evaluate(model, log)


class Uncertain(Rates):
    """A Poisson process whose rate has a Gamma(2, 1) prior."""

    def __init__(self):
        super().__init__()
        self.rate = PyroSample(dist.Gamma(2.0, 1.0))

    def gaps(self):
        return dist.Exponential(self.rate)


def test_svi_and_nuts_find_the_conjugate_posterior():
    model = Uncertain()
    data = record(model, window([0.5, 1.0], [1.5], until=2))
    pyro.set_rng_seed(0)
    guide = AutoDelta(model)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), Trace_ELBO())
    for _ in range(120):
        svi.step(data)
    assert guide.median()["rate"].item() == pytest.approx(4 / 5, abs=0.01)  # Gamma(5, 5)'s mode
    mcmc = MCMC(NUTS(model), num_samples=100, warmup_steps=30, disable_progbar=True)
    mcmc.run(data, unrolled=True)
    # Four standard errors, if a quarter of the draws are effective.
    assert mcmc.get_samples()["rate"].mean().item() == pytest.approx(1, abs=4 * 5**-0.5 / 5)


def test_predictive_draws_steps_under_one_draw_of_a_prior():
    model = Uncertain()
    pyro.set_rng_seed(0)
    rates = {"rate": torch.tensor([0.5, 8.0])}
    draws = Predictive(model, rates)(model.blank_cases(2500), steps=2)
    assert set(draws) == {"gap_0", "mark_0", "gap_1", "mark_1"}
    assert draws["gap_1"].mean(1).tolist() == pytest.approx([2, 1 / 8], rel=4 / 50)


def test_the_programs_graph_shows_what_depends_on_the_prior():
    model = Uncertain()
    relations = pyro.infer.inspect.get_model_relations(
        model, (record(model, window([1], until=2)),)
    )
    assert relations["sample_sample"]["gap_0"] == ["rate"]
    assert {"gap_0", "mark_0", "gap_1"} <= set(relations["plate_sample"]["cases"])


def test_latent_sites_are_numbered_and_padding_adds_nothing():
    class Noisy(Rates):
        def update(self, state, event):
            return pyro.sample("noise", dist.Normal(state, 1.0))

    model = Noisy()
    trace = poutine.trace(model).get_trace(record(model, window([1], [1, 2], until=2)))
    trace.compute_log_prob()
    assert (trace.nodes["noise_1"]["log_prob"] == 0).tolist() == [True, False]


@pytest.mark.parametrize("shifted", [False, True])
def test_a_gap_outside_the_support_is_impossible(shifted):
    class Bounded(Rates):
        def gaps(self):
            if not shifted:
                return dist.Pareto(self.log_rates.exp()[0], 1.0)
            return dist.TransformedDistribution(
                dist.Exponential(1.0), dist.transforms.AffineTransform(2.0, 1.0)
            )

    inside = pptpp.read_log([[(4, "a")]], start=0, until="last")
    assert log_likelihood(Bounded(), inside).item() == near(-2 if shifted else math.log(2 / 16))
    with pytest.raises(pptpp.Error, match=r'probability 0 to event 2 .* site "gap"'):
        pptpp.evaluate(Bounded(), pptpp.read_log([[(4, "a"), (5, "a")]], start=0, until="last"))
