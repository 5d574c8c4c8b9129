"""Whole futures of one case, drawn straight from the model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pptpp.engines.initial import particle_filter
from pptpp.engines.task import Present
from pptpp.errors import Error
from pptpp.protocol import Model, Sites, State, running
from pptpp.protocol.priors import learns_from_history, one_draw
from pptpp.protocol.simulation import Stride, walk
from pptpp.protocol.transition import impossible_silence, transition

MOST_EVENTS = 50_000_000
MOST_EVENTS_IN_A_CASE = 100_000
_BATCH = 8192
# With priors, cases share up to this many draws of them.
_WORLDS = 256


@dataclass(frozen=True)
class Futures:
    """Cases one after another, history included; `ended` ones were not cut off."""

    lengths: np.ndarray
    mark: np.ndarray
    time: np.ndarray
    last: np.ndarray
    ended: np.ndarray


def draw_futures(model: Model, sites: Sites, present: Present, count: int, stop: float) -> Futures:
    """`count` futures of the one case of `present`, up to the time `stop`."""
    events, known = present.histories.events, int(present.histories.length[0])
    paths = torch.arange(count, device=model.device)
    columns = [
        (paths.repeat_interleave(known), events.mark[0].repeat(count), events.time[0].repeat(count))
    ]
    ended = present.finished.repeat(count)
    last, total = present.last.repeat(count), 0
    for first, step, stride in [] if ended[0] else _strides(model, sites, present, count, stop):
        goes, path = stride.goes, stride.path + first
        # Whether a case whose next event would be too late goes on at all stays unknown.
        ended[path[~goes]] = ~stride.late[~goes]
        last[path[goes]] = stride.time[goes]
        columns.append((path[goes], stride.mark[goes], stride.time[goes]))
        total += len(path)
        if total > MOST_EVENTS or step > MOST_EVENTS_IN_A_CASE:
            raise Error(
                f"The simulation passed {MOST_EVENTS:,} events, or {MOST_EVENTS_IN_A_CASE:,} in "
                "one case. The model may be explosive; ask for fewer cases or an earlier until=."
            )
    path, mark, time = map(torch.cat, zip(*columns, strict=True))
    order = path.argsort(stable=True)
    parts = (path.bincount(minlength=count), mark[order], time[order], last, ended)
    return Futures(*(part.cpu().numpy() for part in parts))


def _strides(
    model: Model, sites: Sites, present: Present, count: int, stop: float
) -> Iterator[tuple[int, int, Stride]]:
    """Each batch's first path, the step, and its stride."""
    worlds = min(count, _WORLDS) if sites.priors else 1
    seeds = [present.streams.at("world", world).seed() for world in range(worlds)]
    sizes = np.bincount(np.arange(count) % worlds)
    if sites.priors and learns_from_history(model) and present.informative:
        seeds = [present.streams.at("world", world).seed() for world in range(4 * _WORLDS)]
        outcomes = []
        for seed in seeds:
            with running(model, seed), one_draw(model):
                outcomes.append(_particles(model, sites, present, 1)[1])
        chances = torch.tensor(outcomes, dtype=torch.float64).softmax(0).numpy()
        sizes = np.random.default_rng(seeds[0]).multinomial(count, chances)
    first = 0
    for seed, size in zip(seeds, sizes.tolist(), strict=True):
        with running(model, seed), one_draw(model):
            for begin in range(first, first + size, _BATCH):
                rows = min(_BATCH, first + size - begin)
                case = torch.zeros(rows, dtype=torch.long, device=model.device)
                state, _ = _particles(model, sites, present, rows, begin)
                window = present.first_window(model, sites, case)
                streams = present.streams.at("batch", begin)
                strides = walk(model, sites, state, present.last[case], window, streams, stop)
                yield from ((begin, step, stride) for step, stride in enumerate(strides))
        first += size


def _particles(
    model: Model, sites: Sites, present: Present, rows: int, first: int = 0
) -> tuple[State, float]:
    """`rows` equally likely states now, and the log-likelihood of all that is known.

    Paths take the starts of `present` in turn, and these rows are the paths from `first` on.
    """
    device, log_evidence = model.device, 0.0
    if present.starts is not None:
        turns = torch.arange(first, first + rows, device=device) % len(present.starts)
        return model.select(present.state(model), turns), log_evidence
    pool = max(rows, 1024 * present.informative) if sites.latent else 1
    case = torch.zeros(pool, dtype=torch.long, device=device)
    if sites.latent or sites.priors:
        state, _, outcomes = particle_filter(model, present.histories, case, present.streams)
        log_evidence = float(outcomes)
    else:
        state = present.state(model)
    window = present.first_window(model, sites, case)
    picks: Tensor = torch.randperm(pool, device=device)[torch.arange(rows) % pool]
    if window.silence is not None:
        silent = transition(
            model, sites, state, torch.full_like(window.silence, 0.5), window
        ).log_evidence
        assert silent is not None
        if not silent.isfinite().any():
            raise impossible_silence()
        picks = torch.multinomial(silent.softmax(0), rows, replacement=True)
        log_evidence += float(silent.logsumexp(0)) - math.log(pool)
    return model.select(state, picks), log_evidence
