"""Learning from logs: encode a log for a model, fit the model, and evaluate it.

>>> from pptpp.events import read_log
>>> log = read_log([[(1, "a"), (2, "a")], [(4, "a")]], start=0, until=6)
>>> round(fit(log, "poisson").rate.item(), 2)
0.25
"""

from pptpp.learning.attributes import cases_of
from pptpp.learning.encoding import encode, record, unit_factor, unreadable
from pptpp.learning.evaluation import Evaluation, evaluate
from pptpp.learning.fitting import fit

__all__ = [
    "Evaluation",
    "cases_of",
    "encode",
    "evaluate",
    "fit",
    "record",
    "unit_factor",
    "unreadable",
]
