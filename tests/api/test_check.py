"""`check` accepts what is valid, and explains each kind of broken model."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

import pptpp
from pptpp import learning
from pptpp.models import MODELS, tempered
from pptpp.models.registry import build
from tests.bayesian import GammaPoisson, Regimes
from tests.known import random_chain, random_desk
from tests.learning.samples import suited
from tests.models.test_intensity import ClosedTides, Fading, Tides, tied_cases


class Tally(pptpp.Model):
    """A valid model: marks that have come are likelier, and make gaps shorter."""

    def __init__(self):
        super().__init__(["a", "b", "c"])

    def start(self, cases):
        return torch.zeros(len(cases), 3)

    def gaps(self, state):
        return dist.Exponential(1 + state.sum(1))

    def logits(self, state):
        return state

    def emit(self, state):
        pyro.sample("gap", self.gaps(state))
        pyro.sample("mark", dist.Categorical(logits=self.logits(state)))

    def update(self, state, event):
        return state + torch.eye(3)[event.mark]


@dataclass
class Lists:
    marks: list


class Opaque(Tally):
    def start(self, cases):
        return Lists([[] for _ in range(len(cases))])

    def emit(self, state):
        counts = [np.bincount(row, minlength=3) if row else np.zeros(3) for row in state.marks]
        super().emit(torch.tensor(np.array(counts)).float())

    def update(self, state, event):
        return Lists([[*row, m] for row, m in zip(state.marks, event.mark.tolist(), strict=True)])

    def select(self, state, rows):
        return Lists([state.marks[row] for row in rows.tolist()])

    def join(self, states):
        return Lists([row for state in states for row in state.marks])


def variant(kind=Tally, **methods):
    return type("Mine", (kind,), methods)()


def with_gaps(make):
    return variant(gaps=lambda self, state: make(1 + state.sum(1)))


class Own(dist.TorchDistribution):
    """An exponential whose density and cdf are multiplied by factors."""

    support = dist.constraints.positive

    def __init__(self, rate, density=1.0, total=1.0):
        self.rate, self.density, self.total = rate, density, total
        super().__init__(rate.shape, validate_args=False)

    def log_prob(self, value):
        return (self.density * self.rate).log() - self.rate * value

    def cdf(self, value):
        return -self.total * (-self.rate * value).expm1()


class Inverted(Own):
    def invert_survival(self, log_survival):
        return -2 * log_survival / self.rate


def modes(rate):
    parts = dist.LogNormal(torch.tensor([-9.0, 9.0]), 0.01)
    return dist.MixtureSameFamily(dist.Categorical(torch.ones(2)), parts)


VALID = {
    "plain": Tally,
    "opaque": Opaque,
    "no time": random_chain,
    "endings": random_desk,
    "latent": Regimes,
    "prior": GammaPoisson,
    "tempered": lambda: tempered(Opaque(), 0.5),
    "quadrature": Tides,
    "compensator": ClosedTides,
    "fading": Fading,
    "own": lambda: with_gaps(Own),
    "mass at infinity": lambda: with_gaps(lambda rate: Own(rate, 0.5, 0.5)),
    "uniform": lambda: with_gaps(lambda rate: dist.Uniform(rate, 2 * rate)),
    "pareto": lambda: with_gaps(lambda rate: dist.Pareto(rate, 0.5)),
    "shifted": lambda: with_gaps(
        lambda rate: dist.TransformedDistribution(
            dist.Exponential(rate), dist.transforms.AffineTransform(1.0, 1.0)
        )
    ),
    "half normal": lambda: with_gaps(dist.HalfNormal),
    "steep gamma": lambda: with_gaps(lambda rate: dist.Gamma(0.05, rate)),
    "far modes": lambda: with_gaps(modes),
    "no rate": lambda: with_gaps(lambda rate: dist.Exponential(rate - 1)),
    "float64": lambda: with_gaps(lambda rate: dist.Weibull(rate.double(), 2.0)),
}


@pytest.mark.parametrize("name", VALID)
def test_valid_models_pass(name):
    before = torch.get_rng_state()
    assert pptpp.check(VALID[name]()) is None
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("name", MODELS)
def test_built_in_models_pass(name):
    log = suited(tied_cases(), name)
    assert pptpp.check(build(name, list("abc"), None, {}, log.field_kinds)) is None
    assert pptpp.check(learning.fit(log, name, epochs=3)) is None


def test_attributes_come_from_a_log():
    model = variant(start=lambda self, cases: cases.attributes["age"][:, None] * torch.eye(3)[0])
    with pytest.raises(pptpp.Error, match="age"):
        pptpp.check(model)
    frame = pd.DataFrame({"case": [1, 2], "time": [0, 1], "mark": ["a", "b"], "age": [0.5, 2.5]})
    assert pptpp.check(model, pptpp.read_log(frame, attributes=["age"])) is None


def sampling(*names):
    def emit(self, state):
        for name in names:
            fn = dist.Categorical(logits=state) if name == "mark" else self.gaps(state)
            pyro.sample(name, fn)

    return variant(emit=emit)


def sometimes_ends(self, state):
    if state.sum() > 0:
        pyro.sample("end", dist.Bernoulli(0.1))
    Tally.emit(self, state)


def appending(self, state, event):
    for row, mark in zip(state.marks, event.mark.tolist(), strict=True):
        row.append(mark)
    return Lists(list(state.marks))


def counted(self, histories):
    return torch.eye(3)[histories.events.mark].sum(1)


def peeking(self, histories, case, position):
    return Tally.unroll(self, histories, case, (position + 1).minimum(histories.length[case]))


BROKEN = {
    "Mine.start returns a tensor of shape .3.": lambda: variant(start=lambda s, c: torch.zeros(3)),
    "Mine.update returns None": lambda: variant(update=lambda s, state, event: None),
    "holds a Lists": lambda: variant(start=Opaque.start),
    "2 classes for 3 marks": lambda: variant(logits=lambda s, state: state[:, :2]),
    '"gap" has shape': lambda: with_gaps(lambda rate: dist.Exponential(rate[:, None])),
    '"time" is out of place': lambda: sampling("time", "mark"),
    '"gap" is out of place': lambda: sampling("mark", "gap"),
    '"mark" is never sampled': lambda: sampling("gap"),
    "in one state and": lambda: variant(emit=sometimes_ends),
    "belongs in emit": lambda: variant(start=lambda s, c: pyro.sample("gap", dist.Exponential(1))),
    "to_event": lambda: variant(
        start=lambda s, c: pyro.sample("z", dist.Exponential(torch.ones(len(c), 3)))
    ),
    "rows affect each other": lambda: variant(logits=lambda s, state: state - state.mean(0)),
    "in a batch of 3|fails on a batch of 7": lambda: variant(logits=lambda s, x: x * x.sum(1)),
    "update changes .* in place": lambda: variant(update=lambda s, state, event: state.add_(1)),
    "emit changes .* in place": lambda: variant(logits=lambda s, state: state.add_(1)),
    "Mine.update changes": lambda: variant(Opaque, update=appending),
    "update gives another result": lambda: variant(update=lambda s, x, e: torch.rand_like(x)),
    "emit gives another result": lambda: variant(logits=lambda s, x: torch.rand_like(x)),
    "Mine.select": lambda: variant(select=lambda s, state, rows: state[rows.sort()[0]]),
    "Mine.join": lambda: variant(join=lambda s, states: torch.cat(states[::-1])),
    "absorb differs from the loop": lambda: variant(absorb=counted),
    "unroll differs from the loop": lambda: variant(unroll=peeking),
    "can be negative": lambda: with_gaps(lambda rate: dist.Normal(rate, 1.0)),
    "not normalised.* 2 times": lambda: with_gaps(lambda rate: Own(rate, density=2.0)),
    "not normalised.*reaches 2": lambda: with_gaps(lambda rate: Own(rate, 2.0, 2.0)),
    "not normalised.* 0.[0-9]* times": lambda: variant(Tides, compensator=lambda s, x, g: 9 * g),
    "does not undo": lambda: with_gaps(Inverted),
    "neither log_survival nor cdf": lambda: with_gaps(lambda rate: dist.Beta(rate, rate)),
    '"mark" has a probability that is NaN': lambda: variant(logits=lambda s, x: x / x),
    '"gap" gave NaN': lambda: with_gaps(lambda rate: dist.LogNormal(rate * math.nan, 1.0)),
    "log_prob is NaN": lambda: with_gaps(lambda rate: Own(rate, density=-1.0)),
    "update fails on a batch of 1: AttributeError": lambda: variant(update=lambda s, x, e: e.kind),
    "got a class": lambda: Tally,
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_model_is_explained(words):
    with pytest.raises(pptpp.Error, match=words):
        pptpp.check(BROKEN[words]())
