"""A model with a prior and one with a hidden regime, each with its closed form."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam, PyroSample

import pptpp

SHAPE, RATE = 3.0, 2.0


class GammaPoisson(pptpp.Model):
    """A Poisson process whose rate has a Gamma prior. It counts the rows that `emit` sees."""

    def __init__(self):
        super().__init__(["a"])
        self.rate = PyroSample(dist.Gamma(SHAPE, RATE))
        self.emitted = 0

    def start(self, cases):
        return torch.zeros(len(cases))

    def emit(self, state):
        self.emitted += len(state)
        pyro.sample("gap", dist.Exponential(self.rate.expand(len(state))))
        pyro.sample("mark", dist.Categorical(torch.ones(1)))

    def update(self, state, event):
        return state


def event_within(time, shape, rate):
    """The mean and standard deviation of 1 - exp(-λ time) for λ ~ Gamma(shape, rate)."""
    none, twice = ((rate / (rate + each * time)) ** shape for each in (1, 2))
    return 1 - none, np.sqrt(twice - none**2)


FIRST = np.array([0.7, 0.3])
SWITCH = np.array([[0.9, 0.1], [0.25, 0.75]])
RATES = np.array([0.5, 3.0])
MARKS = np.array([[0.8, 0.2], [0.15, 0.85]])


class Regimes(pptpp.Model):
    """A hidden regime, which may switch at each event, sets the rate and the marks' chances."""

    def __init__(self, rates=RATES, switch=SWITCH):
        super().__init__(["a", "b"])
        self.rates = PyroParam(torch.tensor(rates).float(), dist.constraints.positive)
        self.switch = PyroParam(torch.tensor(switch).float(), dist.constraints.simplex)
        self.emitted = 0

    def start(self, cases):
        return pyro.sample("regime", dist.Categorical(torch.tensor(FIRST)))

    def emit(self, state):
        self.emitted += len(state)
        pyro.sample("gap", dist.Exponential(self.rates[state]))
        pyro.sample("mark", dist.Categorical(torch.tensor(MARKS)[state]))

    def update(self, state, event):
        return pyro.sample("regime", dist.Categorical(self.switch[state]))


def forward(history, now, rates=RATES, switch=SWITCH):
    """The forward algorithm: the chance of each regime `now`, and the log-likelihood."""
    joint, last = FIRST, 0.0
    for time, mark in history:
        joint = (
            joint * rates * np.exp(-rates * (time - last)) * MARKS[:, "ab".index(mark)]
        ) @ switch
        last = time
    joint = joint * np.exp(-rates * (now - last))
    return joint / joint.sum(), np.log(joint.sum())
