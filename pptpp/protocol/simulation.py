"""Draw futures straight from a model, one step of a batch at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from pptpp.montecarlo import Streams
from pptpp.protocol.model import Model
from pptpp.protocol.records import Cases, Event
from pptpp.protocol.sites import Sites, per_row
from pptpp.protocol.states import State
from pptpp.protocol.transition import Transition, Window, realise, transition


@dataclass(frozen=True)
class Stride:
    """One step of the paths `path`: each `goes` on, is too `late` or ends; its `time`, `mark`."""

    path: Tensor
    goes: Tensor
    late: Tensor
    time: Tensor
    mark: Tensor
    move: Transition


def walk(
    model: Model,
    sites: Sites,
    state: State,
    time: Tensor,
    window: Window,
    streams: Streams,
    until: float = math.inf,
) -> Iterator[Stride]:
    """Step each row of `state`, last active at `time`, until it ends or would pass `until`."""
    path = torch.arange(len(time), device=time.device)
    step = 0
    while len(path):
        draws = streams.at(step)
        moved = transition(model, sites, state, draws.uniforms("gap", path * 0, path), window)
        goes, mark = realise(moved, draws.uniforms("mark", path * 0, path))
        time = time + moved.gap
        late = goes & (time > until)
        yield Stride(path, goes & ~late, late, time, mark, moved)
        kept = (goes & ~late).nonzero()[:, 0]
        event = Event(moved.seen, mark, time)
        if len(kept) < len(path):
            state = model.select(state, kept)
            event = Event(moved.seen[kept], mark[kept], time[kept])
        path, time, window, step = path[kept], event.time, Window(), step + 1
        if len(path):
            with per_row(len(path)):
                state = model.update(state, event)


def walk_new_cases(
    model: Model, sites: Sites, cases: Cases, streams: Streams, until: float = math.inf
) -> Iterator[Stride]:
    """`walk` from the start of `cases`. The caller holds any priors."""
    with per_row(len(cases)):
        state = model.start(cases)
    time = torch.zeros(len(cases), dtype=torch.float64, device=model.device)
    window = Window(opening=time == 0 if model.conventions.opens_with_event else None)
    return walk(model, sites, state, time, window, streams, until)
