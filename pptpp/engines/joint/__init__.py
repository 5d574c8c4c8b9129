"""Joint draws of totals: in each draw every case has one path, and all share the model's priors.

A total's distribution needs whole paths without weights, so these come from the forward sampler.
`cohorts` holds the cases, `paths` follows them through the queries, and `rounds` spends the budget.
"""

from pptpp.engines.joint.cohorts import Census, Cohort
from pptpp.engines.joint.paths import Summand
from pptpp.engines.joint.rounds import JointDraws

__all__ = ["Census", "Cohort", "JointDraws", "Summand"]
