"""What a model is: a Pyro program of three methods, and the handler that steps it.

>>> import pyro, pyro.distributions as dist, torch
>>> class Coin(Model):
...     def __init__(self):
...         super().__init__(marks=["heads", "tails"])
...     def start(self, cases):
...         return torch.zeros(len(cases))
...     def emit(self, state):
...         pyro.sample("mark", dist.Categorical(torch.tensor([0.25, 0.75])))
...     def update(self, state, event):
...         return state
>>> coin = Coin()
>>> emit(coin, coin.start(Cases(1)), rows=1).marks
tensor([[0.2500, 0.7500]], dtype=torch.float64)
"""

from pptpp.protocol.conventions import FEW_CASES, Attribute, Conventions, Export
from pptpp.protocol.gaps import Gap, gap_of
from pptpp.protocol.isolation import isolated, outer_handlers, running
from pptpp.protocol.mixture import LogNormalMixture
from pptpp.protocol.model import Model
from pptpp.protocol.priors import draw_priors, hold, priors
from pptpp.protocol.probing import probe
from pptpp.protocol.records import (
    Cases,
    Event,
    Histories,
    Record,
)
from pptpp.protocol.sites import Emission, Sites, emit
from pptpp.protocol.states import State

__all__ = [
    "FEW_CASES",
    "Attribute",
    "Cases",
    "Conventions",
    "Emission",
    "Event",
    "Export",
    "Gap",
    "Histories",
    "LogNormalMixture",
    "Model",
    "Record",
    "Sites",
    "State",
    "draw_priors",
    "emit",
    "gap_of",
    "hold",
    "isolated",
    "outer_handlers",
    "priors",
    "probe",
    "running",
]
