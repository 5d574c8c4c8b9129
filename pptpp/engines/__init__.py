"""Engines: sequential Monte Carlo over the futures of a model, through a query's graph.

A particle is one future so far. Each `step` emits for the live particles, banks the probability
of the children that decide the query, selects the children that live on, and updates those.
`reference` is the same algorithm in plain loops: read it first.

An engine is a proposal, a selection and an allocation:

>>> class Flatter(Selection):
...     def select(self, children):
...         return children.draw(children.weight.sqrt())
>>> Engine(selection=Flatter(), allocation=Independent()).name
'flatter'
"""

from pptpp.engines.budget.allocation import Allocation, Independent
from pptpp.engines.builtin.beam import Beam
from pptpp.engines.children import Children, Kept
from pptpp.engines.engine import Engine, Proposal, Selection
from pptpp.engines.population import Population
from pptpp.protocol.transition import NextGap

__all__ = [
    "Allocation",
    "Beam",
    "Children",
    "Engine",
    "Independent",
    "Kept",
    "NextGap",
    "Population",
    "Proposal",
    "Selection",
]
