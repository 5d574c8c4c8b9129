"""`inspect`: a `summary` of a log, what its `spare` columns could be, and which are `leaks`."""

from pptpp.events.inspection.summary import Inspection, inspect

__all__ = ["Inspection", "inspect"]
