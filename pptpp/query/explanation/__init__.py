"""What a query means: in English, by example, as product sets and as a graph."""

from pptpp.query.explanation.report import Explanation

__all__ = ["Explanation"]
