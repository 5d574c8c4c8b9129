"""Pictures of logs, models and answers. Each takes `ax=` and returns the matplotlib axes.

>>> import pptpp
>>> from matplotlib.figure import Figure
>>> from pptpp import plots
>>> log = pptpp.read_log([[(0, "open"), (3, "close")]], unit="h")
>>> plots.timelines(log, ax=Figure().add_subplot()).get_xlabel()
"time from the case's start (h)"
"""

import importlib
from typing import Any

# Imported on first use, so that drawing a log never loads torch.
_HOMES = {
    "answers": "ranking",
    "convergence": "budgets",
    "distribution": "distributions",
    "fan": "fans",
    "futures": "unfolding",
    "marks_by_gap": "gaps",
    "misses": "criticism",
    "risk": "unfolding",
    "routes": "sequences",
    "timelines": "cases",
    "why": "reasons",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pptpp.plots' has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
