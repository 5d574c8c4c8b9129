"""An engine is three parts: a proposal, a selection and an allocation."""

from dataclasses import dataclass, field

from torch import Tensor

from pptpp.engines.budget.allocation import Allocation
from pptpp.engines.children import Children, Kept
from pptpp.engines.population import Population
from pptpp.errors import Error
from pptpp.protocol.transition import NextGap


@dataclass(frozen=True)
class Proposal:
    """How each particle's next gap is drawn; by default, from the model.

    If it `restricts`, gaps are cut to the deadline, and the probability of every ending and mark
    that decides the query is banked exactly. Otherwise one whole event is drawn for each particle.
    """

    restricts: bool = True

    def draw(self, particles: Population, gap: NextGap) -> tuple[Tensor, Tensor | float]:
        """A gap for each particle, and the ratio of the model's density there to this one's."""
        return gap.draw(particles.uniforms("gap")), 1.0


class Selection:
    """Which children live on; by default, one of each particle, drawn by its weight."""

    # Whether the weights of the kept children make up for the rest, or the rest are undecided.
    unbiased = True
    # Whether to work out `Children.score` by the look-ahead, which is then a control variate too.
    looks_ahead = False

    def select(self, children: Children) -> Kept:
        """Choose among `children`, by one of its methods."""
        return children.draw()


@dataclass(frozen=True, kw_only=True)
class Engine:
    """Its `name`, which answers show, is by default that of its selection's class."""

    proposal: Proposal = field(default_factory=Proposal)
    selection: Selection = field(default_factory=Selection)
    allocation: Allocation = field(default_factory=Allocation)
    name: str = ""

    def __post_init__(self) -> None:
        if hasattr(self, "select"):
            raise Error(
                f"{type(self).__name__}.select would never be called. Move it to a subclass of "
                "pptpp.engines.Selection, and pass Engine(selection=…) an instance of that."
            )
        parts = {"proposal": Proposal, "selection": Selection, "allocation": Allocation}
        for part, kind in parts.items():
            if not isinstance(given := getattr(self, part), kind):
                raise Error(f"An engine's {part} is an instance of {kind.__name__}, not {given!r}.")
        object.__setattr__(self, "name", self.name or type(self.selection).__name__.lower())
