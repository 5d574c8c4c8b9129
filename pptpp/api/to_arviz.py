"""`to_arviz`: a posterior with all that ArviZ needs to summarise, compare and check it."""

import warnings
from typing import Any

import numpy as np

from pptpp.api.inference_data import inference_data
from pptpp.errors import Error
from pptpp.events import Log, read_log
from pptpp.learning.encoding import Encoded, encode_scored, unit_factor
from pptpp.learning.pieces import Pieces
from pptpp.learning.posterior import CHAINS
from pptpp.learning.predictive import draws_of
from pptpp.learning.scoring import scored_batches
from pptpp.montecarlo import Streams
from pptpp.protocol import Model, Sites, hold, probe, running
from pptpp.protocol.simulation import walk_new_cases

_REPLICAS = 100
# A replica of a case stops at this many times the events of the longest.
_RUNAWAY = 100


def to_arviz(model: Model, log: Any, *, seed: int = 0) -> Any:
    """The posterior of a fitted model, with the log that it was fitted on, as an ArviZ object.

    Its `log_likelihood` is by case, so `loo` leaves out whole cases. `posterior_predictive` holds
    100 replicas of the log, each case watched as the real one was, and `observed_data` the log
    itself. Both give each case's number of `events`, its `counts` by mark, and with time the time
    of its `last_event`.
    """
    if not isinstance(model, Model):
        raise Error(f"to_arviz takes a model and then a log, and got a {type(model).__name__}.")
    sites = probe(model)
    if not sites.priors:
        raise Error(f"{type(model).__name__} has no PyroSample, so it has no posterior.")
    log = log if isinstance(log, Log) else read_log(log, **model.conventions.reading)
    draws, data = draws_of(model), encode_scored(model, log, sites)
    log_likelihood, replicas = [], []
    with running(model, seed):
        for draw in draws:
            with hold(model, draw):
                log_likelihood.append(_log_likelihood(model, data, log))
        for number, draw in enumerate(draws_of(model, _REPLICAS)):
            with hold(model, draw):
                streams = Streams.of(seed, [f"replica {number}"], model.device)
                replicas.append(_replica(model, sites, data, log, streams))
    counts = np.zeros((len(log), len(model.marks)), int)
    np.add.at(counts, (log.case, data.events.mark[:-1].cpu().numpy()), 1)
    observed = _summary(counts, log.last * unit_factor(model, log) if sites.timed else None)
    if clash := {*observed, "case", "mark", "likelihood"} & set(model.posterior):
        raise Error(f"to_arviz needs the name {clash.pop()} for the log. Rename that PyroSample.")
    drawn = {
        "posterior": {site: values.cpu().numpy() for site, values in model.posterior.items()},
        "log_likelihood": {"likelihood": np.stack(log_likelihood)},
        "posterior_predictive": {name: np.stack([r[name] for r in replicas]) for name in observed},
    }
    chains = 1 if len(draws) % CHAINS else CHAINS
    return inference_data(drawn, observed, chains, list(log.ids), model.marks)


def _log_likelihood(model: Model, data: Encoded, log: Log) -> np.ndarray:
    total = np.zeros(len(log))
    for batch in scored_batches(model, data, Pieces.whole(log.lengths)):
        np.add.at(
            total, batch.pieces.case[batch.row.cpu().numpy()], batch.scores.total.cpu().numpy()
        )
    return total


def _summary(counts: np.ndarray, last: np.ndarray | None) -> dict[str, np.ndarray]:
    timing = {} if last is None else {"last_event": last}
    return {"events": counts.sum(1), "counts": counts, **timing}


def _watching(model: Model, sites: Sites, log: Log) -> tuple[np.ndarray, np.ndarray]:
    """The time, and the number of events, at which each case was or would have been cut off."""
    never = np.full(len(log), np.inf)
    stopped = log.finished & sites.ends
    if not sites.timed or isinstance(log.until, str):
        return never, np.where(stopped, never, log.lengths)
    if log.until is not None:
        return log.elapsed() * unit_factor(model, log), never
    time = np.where(log.finished, never, log.watched * unit_factor(model, log))
    return time, np.where(log.finished & ~stopped, log.lengths, never)


def _replica(
    model: Model, sites: Sites, data: Encoded, log: Log, streams: Streams
) -> dict[str, np.ndarray]:
    until, most = _watching(model, sites, log)
    counts, last = np.zeros((len(log), len(model.marks)), int), np.zeros(len(log))
    for step, stride in enumerate(walk_new_cases(model, sites, data.cases, streams, until.max())):
        parts = stride.path, stride.mark, stride.time
        case, mark, when = (part[stride.goes].cpu().numpy() for part in parts)
        seen = (when <= until[case]) & (step < most[case])
        if not seen.any():
            break
        counts[case[seen], mark[seen]] += 1
        last[case[seen]] = when[seen]
        if step >= _RUNAWAY * log.lengths.max():
            warnings.warn(f"A replica was cut off at {step + 1:,} events in a case.", stacklevel=3)
            break
    return _summary(counts, last if sites.timed else None)
