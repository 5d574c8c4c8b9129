"""A temperature changes the marks' chances, and nothing else."""

import copy

import pytest
import torch

import pptpp
from pptpp import learning
from pptpp.models import tempered
from tests.bayesian import GammaPoisson
from tests.known import NONE, random_chain, random_desk
from tests.models.test_intensity import tied_cases


@pytest.mark.parametrize("temperature", [0.1, 1, 30])
def test_logits_are_divided_and_zeros_stay(temperature):
    model = random_chain()
    model.probs[..., 0] = 0
    twin, powers = (
        tempered(model, temperature),
        model.probs[NONE, NONE].numpy() ** (1 / temperature),
    )
    for each in (twin, copy.deepcopy(twin)):
        assert pptpp.ask(each, "X[1] = b").value == pytest.approx(
            powers[1] / powers.sum(), rel=1e-4
        )
    assert pptpp.ask(twin, "X[1] = a").value == 0


def test_the_original_and_its_gaps_are_untouched():
    model = pptpp.prepare(random_desk(), budget=500)
    before = pptpp.ask(model, "X[1] = a", seed=0, budget=100).value
    twin = tempered(model, 3)
    assert model.prepared and not twin.prepared
    assert pptpp.ask(model, "X[1] = a", seed=0, budget=100).value == before
    chance = -torch.expm1(-model.rate[NONE]).item()
    assert pptpp.ask(twin, "T(*) <= 1h", seed=0, budget=100).value == pytest.approx(chance)


def test_saved_with_its_temperature(tmp_path):
    log = tied_cases()
    model = learning.fit(log, "semi-markov", epochs=5)
    twin = tempered(model, 0.2)
    pptpp.save(twin, tmp_path / "model")
    plain, cold, loaded = (
        pptpp.evaluate(m, log) for m in (model, twin, pptpp.load(tmp_path / "model"))
    )
    assert loaded.nll_mark == cold.nll_mark != plain.nll_mark
    assert loaded.nll_time == plain.nll_time


def test_a_posterior_is_kept():
    model = GammaPoisson()
    model.posterior = {"rate": torch.tensor([2.0])}
    answer = pptpp.ask(tempered(model, 2), "T(a) <= 1t", seed=0, budget=100)
    assert answer.value == pytest.approx(0.8647, abs=1e-4)


@pytest.mark.parametrize("temperature", [0, -1, float("nan"), "hot"])
def test_a_bad_temperature(temperature):
    with pytest.raises(pptpp.Error, match="positive number"):
        tempered(random_chain(), temperature)
