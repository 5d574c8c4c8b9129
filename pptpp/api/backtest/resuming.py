"""The model's states at many cuts of one long case, from one pass over it."""

import numpy as np
import pandas as pd

from pptpp.api.backtest.outcomes import Question
from pptpp.events import Log
from pptpp.learning import encode, unreadable
from pptpp.protocol import Histories, Sites, State, running
from pptpp.protocol.latents import NoLatents

# A call of `update` on one row takes about as long as this many events in a model's own `absorb`.
_STEP = 100
# Histories of fewer events than this in all are not worth a pass of their own.
_FEW = 10_000


def worth_resuming(question: Question, sites: Sites, log: Log, cuts: pd.DataFrame) -> list[int]:
    """The indices of the cases for which one pass is cheaper than a history for each cut.

    A state cannot stand for the history if the query counts it, or if it is evidence on anything.
    """
    if question.reads_the_past(log) or sites.latent or sites.priors or not sites.timed:
        return []
    events = cuts.groupby("index")["events"].agg(["sum", "min", "max"])
    step = _STEP if question.model.overrides("absorb") else 1
    cost = events["min"] + step * (events["max"] - events["min"])
    long = events.index[events["sum"] > np.maximum(cost, _FEW)]
    return [case for case in long if not unreadable(question.model, log.take([case]), sites)]


def states_at(question: Question, sites: Sites, case: Log, counts: np.ndarray) -> list[State]:
    """The state after each of so many events of a log's one `case`. `counts` do not fall."""
    model, states = question.model, []
    with running(model, seed=0), NoLatents(model):
        whole, done = encode(model, case, sites), int(counts[0])
        first = whole.events.take((slice(None), slice(done)))
        state = model.absorb(Histories(whole.cases, first, whole.length.clamp(max=done)))
        for count in counts.tolist():
            for position in range(done, count):
                state = model.update(state, whole.event(slice(None), position))
            states.append(state)
            done = count
    return states
