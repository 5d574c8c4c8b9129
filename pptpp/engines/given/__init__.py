"""Whole futures, drawn given that a formula holds, however rare it is.

This is sequential Monte Carlo that keeps its family tree. Paths are *steered*: every way to go
that the formula tells apart gets a share of them, whatever its chance (`steering`), and a path's
weight makes up for that. Those that fail are dropped, and the others branch to take their place
(`growing`). Cases are then picked by weight among the paths on which the formula held, and traced
back to the start (`drawing`).
"""

from pptpp.engines.given.drawing import Sample, draw_given

__all__ = ["Sample", "draw_given"]
