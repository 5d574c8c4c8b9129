"""Engines: a decomposition graph and a model in, an `Answer` out.

All share the loop in `loop.py`, and differ in which children they select. To configure one, pass
it to `ask` in place of its name:

>>> Beam(coverage=0.9).name
'beam'
"""

from pptpp.engines.builtin.beam import Beam
from pptpp.engines.engine import Engine

__all__ = ["Beam", "Engine"]
