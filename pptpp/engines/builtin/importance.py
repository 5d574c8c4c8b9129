"""Importance sampling with the query-restricted model as proposal (Boyd et al. 2022)."""

from pptpp.engines.children import Children, Kept
from pptpp.engines.engine import Engine


class Importance(Engine):
    """Draws one of each path's live marks; the weight carries what was cut."""

    def select(self, children: Children) -> Kept:
        return children.draw()
