"""What an engine is: a rule that selects which children live on."""

from typing import ClassVar

import torch
from torch import Tensor

from pptpp.engines.children import Children, Kept
from pptpp.errors import Error
from pptpp.protocol import Sites


class Engine:
    """Extend this and write `select`; the loop does the rest, error bars included.

    >>> class Flatter(Engine):
    ...     def select(self, children):
    ...         return children.draw(children.weight.sqrt())
    >>> Flatter().name
    'flatter'
    """

    # Whether decided probability is banked exactly, and gaps cut to the deadline, or all is drawn.
    _restricts: ClassVar[bool] = True
    # Whether the children left out are made up for by the weights of the rest, or are undecided.
    _unbiased: ClassVar[bool] = True
    # Whether `select` fills the width on offer itself; otherwise the loop thins what it returns.
    _paces: ClassVar[bool] = False
    # Whether a search shares its budget among the steps, or lets any one step take it all.
    _spreads: ClassVar[bool] = True
    # Whether it wants `Children.score`, stratified gaps and the look-ahead's control variate.
    _steers: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """What an answer's `engine` field says."""
        return type(self).__name__.lower()

    def select(self, children: Children) -> Kept:
        """Choose among `children`, with `children.draw` or `children.sample`."""
        raise Error(f"The engine {type(self).__name__} has no select(self, children) method.")

    def _layout(self, size: Tensor, sites: Sites, guided: bool) -> tuple[Tensor, Tensor]:
        """How to lay out about `size` paths of each case: (runs, first rows in each run).

        Error bars come from the spread between runs. With one run of many first rows they come
        from the spread between those, and with one of one from the sampling within it.
        """
        return torch.ones_like(size), size
