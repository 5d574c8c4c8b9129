"""`to_arviz`: a posterior with all that ArviZ needs to summarise, compare and check it."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pptpp.api.arguments import check_count, check_seed, sites_of
from pptpp.api.inference_data import Arrays, inference_data
from pptpp.api.replicas import Trials
from pptpp.errors import Error
from pptpp.events import Log
from pptpp.learning.encoding import Encoded, encode_scored, unit_factor
from pptpp.learning.pieces import Pieces
from pptpp.learning.posterior import CHAINS
from pptpp.learning.predictive import draws_of
from pptpp.learning.reading import as_log
from pptpp.learning.scoring import scored_batches
from pptpp.montecarlo import Streams
from pptpp.protocol import Model, Sites, draw_priors, hold, running
from pptpp.protocol.ticks import recorded_gap

# A replica of a case stops at this many times the events of the longest.
_RUNAWAY = 100


def to_arviz(
    model: Model, log: Any, *, by: str | None = None, draws: int | None = None, seed: int | None = 0
) -> Any:
    """The posterior of a fitted model, with the log that it was fitted on, as an ArviZ object.

    In `posterior`, `sample_stats`, `log_likelihood` and `posterior_predictive`, the same chain and
    draw stand for the same parameters. `draws` thins all of them to about so many.

    `by` is what `loo` leaves out. By "case", each draw has a replica of the log, with each case
    watched as the real one was: its number of `events`, its `counts` by mark, and the time of its
    `last_event`. By "event", the default for a log of one case, each draw has every event's `gap`
    and `mark` drawn again, given all that really came before it.
    """
    sites, seed = sites_of(model), check_seed(seed)
    if not sites.priors:
        raise Error(f"{type(model).__name__} has no PyroSample, so it has no posterior.")
    log = as_log(model, log)
    by = by or ("event" if len(log) == 1 else "case")
    if by not in ("case", "event"):
        raise Error(f'by must be "case" or "event", and not {by!r}.')
    every, data = draws_of(model), encode_scored(model, log, sites)
    chains, kept = _thinned(model, len(every), draws)
    trials = Trials.of(model, sites, log, data, seed)
    if by == "case":
        observed, coords = _summary(trials.log), {"case": log.ids, "mark": model.marks}
    else:
        observed, coords = _events(model, sites, data, log)
    if clash := {*observed, *coords, "likelihood"} & set(model.posterior):
        raise Error(f"to_arviz needs the name {clash.pop()} for the log. Rename that PyroSample.")
    likelihoods, replicas = [], []
    with running(model, seed):
        for number in kept:
            with hold(model, every[number]):
                if by == "case":
                    streams = Streams.of(seed, [f"replica {number}"], model.device)
                    likelihood = _case_likelihood(model, data)
                    replica = _replica(trials, streams)
                else:
                    likelihood, replica = _event_by_event(trials)
            likelihoods.append({"likelihood": likelihood})
            replicas.append(replica)
        prior = [draw_priors(model) for _ in kept]
    drawn = {
        "posterior": _stacked([every[number] for number in kept]),
        "prior": _stacked(prior),
        "log_likelihood": _stacked(likelihoods),
        "posterior_predictive": _stacked(replicas),
    }
    if stats := model.sample_stats:
        drawn["sample_stats"] = {name: each.flatten()[kept].numpy() for name, each in stats.items()}
    return inference_data(drawn, observed, chains, coords)


def _thinned(model: Model, count: int, draws: int | None) -> tuple[int, list[int]]:
    """The number of chains, and the draws to keep: as many of each chain, at even distances."""
    # Without statistics, the draws were set by hand, or are the four chains of release 0.1.0.
    chains = max(map(len, model.sample_stats.values()), default=1 if count % CHAINS else CHAINS)
    wanted = count if draws is None else min(check_count(draws, "draws"), count)
    taken = chains * math.ceil(wanted / chains)
    return chains, [each * count // taken for each in range(taken)]


def _stacked(draws: Sequence[Mapping[str, Any]]) -> Arrays:
    return {
        name: torch.stack([torch.as_tensor(each[name]) for each in draws]).cpu().numpy()
        for name in draws[0]
    }


def _events(model: Model, sites: Sites, data: Encoded, log: Log) -> tuple[Arrays, dict[str, Any]]:
    gap = {"gap": log.gaps * unit_factor(model, log)} if sites.timed else {}
    return {**gap, "mark": data.events.mark[:-1].cpu().numpy()}, {"event": range(len(log.mark))}


def _event_by_event(trials: Trials) -> tuple[Tensor, Any]:
    """Each event's log-likelihood, a last one's with what followed it, and its replica."""
    model, sites, data, log = trials.model, trials.sites, trials.data, trials.log
    likelihood = data.silence.new_zeros(len(log.mark))
    gap, mark = torch.zeros_like(likelihood), torch.zeros_like(data.events.mark[:-1])
    until = torch.as_tensor(trials.until, device=model.device)
    for batch in scored_batches(model, data, Pieces.whole(log.lengths)):
        case = torch.as_tensor(batch.pieces.case, device=model.device)[batch.row]
        first, last = data.offsets[case], data.offsets[case + 1] - 1
        at, steps, fns = (first + batch.position).minimum(last), batch.steps, batch.scores.sites
        likelihood.index_add_(0, at[first <= last], batch.scores.total[first <= last])
        marks = fns["mark"].probs.expand(len(at), -1)[steps.event]
        mark[at[steps.event]] = torch.multinomial(marks, 1)[:, 0]
        if sites.timed:
            # The real gap was short enough to be seen, so its replica is too.
            left = until[case] - torch.where(at > first, data.events.time[at - 1], 0.0)
            gaps = recorded_gap(fns["gap"], model.conventions.tick)
            drawn = gaps.draw(
                torch.rand_like(left), None, left.clamp(min=model.conventions.past_ties)
            )
            gap[at[steps.waited]] = drawn[steps.waited]
    return likelihood, {"gap": gap, "mark": mark} if sites.timed else {"mark": mark}


def _case_likelihood(model: Model, data: Encoded) -> Tensor:
    total = torch.zeros_like(data.silence)
    for batch in scored_batches(model, data, Pieces.whole(data.lengths)):
        case = torch.as_tensor(batch.pieces.case, device=model.device)[batch.row]
        total.index_add_(0, case, batch.scores.total)
    return total


def _summary(log: Log) -> Arrays:
    counts = np.zeros((len(log), len(log.marks)), int)
    np.add.at(counts, (log.case, log.mark), 1)
    timing = {} if log.time is None else {"last_event": log.last}
    return {"events": log.lengths, "counts": counts, **timing}


def _replica(trials: Trials, streams: Streams) -> Arrays:
    most = _RUNAWAY * trials.log.lengths.max()
    drawn = trials.cut(math.inf, most).replicas(1, streams).log
    if drawn.lengths.max() >= most:
        warnings.warn(f"A replica was cut off at {most:,} events in a case.", stacklevel=3)
    return _summary(drawn)
