"""Plans: what a step can do under `do(…)`. Engines see only the transition that results.

*A planned event* cuts the wait short. If nothing comes before its time, it happens.

*A changed rate* is drawn by thinning (Lewis and Shedler 1979). With G(s) = e + (1 - e) S(s) the
chance of a silence s, a candidate event is drawn from G to the power C, whose hazard is C times the
model's. If mark k has the factor c_k ≤ C and the chance p_k at that gap, the candidate is kept with
the chance Σ c_k p_k / C, and then has mark k in proportion to c_k p_k. Otherwise the particle is
idle: it waits on from there.

*Several plans*, the arms of a difference, share their particles. Each step is drawn from the
mixture of the arms, and a particle carries its `ratio` for each: its probability under that arm
over that under the mixture, which never exceeds the number of arms. So futures in which the arms
agree cancel exactly, and the variance of a small change of rate falls as its square.
"""

from pptpp.engines.plans.arms import Arms
from pptpp.engines.plans.following import Planned, PlannedTransition, first_window

__all__ = ["Arms", "Planned", "PlannedTransition", "first_window"]
