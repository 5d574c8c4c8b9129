"""The adapter from an intensity to the sites, and the two built-in models that use it."""

import math

import numpy as np
import pytest
import torch

import pptpp
from pptpp import learning
from pptpp.models import IntensityModel
from pptpp.protocol import emit, gap_of


class Tides(IntensityModel):
    """Independent Poisson processes with the intensities 1 + sin t and 2."""

    def __init__(self):
        super().__init__(["flood", "ebb"])
        self.log_rate = torch.nn.Parameter(torch.tensor(2.0).log())

    def start(self, cases):
        return torch.zeros(len(cases))

    def update(self, state, event):
        return event.time.float()

    def intensity(self, state, gap):
        flood = 1 + (state[:, None] + gap).sin()
        return torch.stack([flood, self.log_rate.exp().expand_as(flood)], -1)


class ClosedTides(Tides):
    def compensator(self, state, gap):
        swell = 2 * (state + gap / 2).sin() * (gap / 2).sin()
        return (1 + self.log_rate.exp()) * gap + swell


class Fading(Tides):
    def intensity(self, state, gap):
        return (-gap).exp()[..., None] * torch.tensor([0.25, 0.75])


@pytest.mark.parametrize("kind", [Tides, ClosedTides])
def test_likelihood_and_answers_match_the_closed_form(kind):
    log = pptpp.read_log([[(1, "flood"), (2.5, "ebb")]], start=0, until=10)
    truth = math.log(1 + math.sin(1)) + math.log(2) - (31 - math.cos(10))
    assert -pptpp.evaluate(kind(), log).nll == pytest.approx(truth, abs=1e-4)
    answer = pptpp.ask(kind(), "T(flood) <= 1t", [(1, "ebb")], now=3.5, budget=5000, seed=0)
    truth = 1 - math.exp(-(1 + math.cos(3.5) - math.cos(4.5)))
    assert abs(answer.value - truth) < 4 * answer.stderr < 0.02


def test_an_intensity_that_fades_leaves_mass_at_infinity():
    answer = pptpp.ask(Fading(), "X[1] = ebb", budget=500, seed=0)
    assert answer.value == pytest.approx(0.75 * (1 - math.exp(-1)), rel=1e-4)


def test_the_monte_carlo_integral_is_unbiased_and_trains():
    model, gap = Tides().train(), torch.full((20_000,), 5.0)
    torch.manual_seed(0)
    drawn = emit(model, torch.zeros(20_000), 20_000).gap.log_prob(gap).detach()
    truth = math.log(3 + math.sin(5)) - (16 - math.cos(5))
    assert 0 < abs(drawn.mean() - truth) < 4 * drawn.std() / math.sqrt(20_000)
    log = pptpp.simulate(ClosedTides(), 60, until=10, seed=0)
    model.log_rate.data.zero_()
    rate = learning.fit(log, model, epochs=150).log_rate.exp().item()
    assert rate == pytest.approx((log.mark == log.marks.index("ebb")).sum() / 600, rel=0.02)


@pytest.mark.parametrize(
    ("rates", "words"),
    [(lambda gap: gap, r"\[rows, points, marks\]"), (lambda gap: -gap[..., None], "negative")],
)
def test_a_wrong_intensity_is_explained(rates, words):
    model = type("Wrong", (Tides,), {"intensity": lambda self, state, gap: rates(gap)})()
    with pytest.raises(pptpp.Error, match=words):
        pptpp.ask(model, "X[1] = ebb")


def tied_cases(factor=1.0):
    random = np.random.default_rng(0)
    times = [np.floor(random.exponential(3, random.integers(2, 9)).cumsum()) for _ in range(40)]
    return pptpp.read_log([[(t * factor, random.choice(list("abc"))) for t in c] for c in times])


@pytest.fixture(scope="module", params=["hawkes", "sa-mc"])
def fitted(request):
    return request.param, learning.fit(tied_cases(), request.param, epochs=20)


def test_survival_and_its_inverse_agree(fitted):
    model = fitted[1]
    state = model.absorb(learning.encode(model, tied_cases()))
    with torch.no_grad():
        gaps = gap_of(emit(model, state, 40).gap)
        uniform = torch.linspace(1e-6, 1 - 1e-6, 40, dtype=torch.float64)
        back = gaps.log_survival(gaps.draw(uniform, None, None))
    torch.testing.assert_close(back, (-uniform).log1p(), rtol=1e-4, atol=1e-9)


def test_the_fit_is_the_same_in_any_unit(fitted):
    name, model = fitted
    log, scaled = tied_cases(), tied_cases(1e4)
    plain = pptpp.evaluate(model, log)
    other = pptpp.evaluate(learning.fit(scaled, name, epochs=20), scaled)
    shift = len(log.scored_gaps) / len(log) * math.log(1e4)
    assert other.nll - shift == pytest.approx(plain.nll, abs=0.01)


def test_saved_simulated_and_asked(fitted, tmp_path):
    pptpp.save(fitted[1], tmp_path / "model")
    model = pptpp.load(tmp_path / "model")
    assert pptpp.evaluate(model, tied_cases()).nll == pptpp.evaluate(fitted[1], tied_cases()).nll
    log, query = pptpp.simulate(model, 2000, seed=0), "T(a) <= 5t"
    assert log.finished.all() and log.resolution > 0
    share = pptpp.observe(log, query).mean()
    for engine in ("naive", "importance", "hybrid", "tree"):
        answer = pptpp.ask(model, query, engine=engine, budget=3000, seed=0)
        assert abs(answer.value - share) < 4 * math.hypot(answer.stderr, 0.5 / math.sqrt(2000))
