"""The states before many steps of a batch, gathered into few calls of `emit`."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pptpp.protocol.latents import NoLatents
from pptpp.protocol.records import Histories
from pptpp.protocol.states import State, shapes_of
from pptpp.protocol.stepwise import Stepwise

# Indices into the steps that were asked for, in ascending order, and the state before each.
Part = tuple[Tensor, State]


def unrolled(
    model: Stepwise, histories: Histories, first: State, at: tuple[Tensor, Tensor], most: int | None
) -> Iterator[Part]:
    """As `stepped`, but by the model's own `unroll` if it has one."""
    if not model.overrides("unroll"):
        yield from stepped(model, histories, first, at, most)
        return
    with NoLatents(model):
        state = model.unroll(histories, *at)
    rows = torch.arange(len(at[0]), device=at[0].device)
    if most is None or model.overrides("select") or len(rows) <= 2 * most:
        yield rows, state
    else:
        # A long case's states come at once, and its far larger distributions in parts.
        yield from ((own, model.select(state, own)) for own in rows.split(most))


def stepped(
    model: Stepwise, histories: Histories, first: State, at: tuple[Tensor, Tensor], most: int | None
) -> Iterator[Part]:
    """The states before the steps `at` (case, position), by the loop over `update` from `first`.

    The steps are in order of their cases. A part has about `most` rows, or ends sooner where the
    state changes its shape, as one that grows with the history does.
    """
    # An opaque state, such as a key-value cache, may be too large to keep for many steps at once.
    most = 0 if most is not None and model.overrides("select") else most
    kept: list[Part] = []
    count = 0
    for rows, state in _by_position(model, histories, first, *at):
        full = most is not None and count >= most
        if kept and (full or shapes_of(state) != shapes_of(kept[-1][1])):
            yield _joined(model, kept)
            kept, count = [], 0
        kept.append((rows, state))
        count += len(rows)
    if kept:
        yield _joined(model, kept)


def _by_position(
    model: Stepwise, histories: Histories, state: State, case: Tensor, position: Tensor
) -> Iterator[Part]:
    """A part for each position. A case leaves the batch after its last step."""
    live = torch.arange(len(histories.length), device=case.device)
    last = torch.zeros_like(live).scatter_reduce(0, case, position, "amax")
    leaving = set(last.unique().tolist())
    for step, rows in enumerate(position.argsort(stable=True).split(position.bincount().tolist())):
        if step - 1 in leaving:
            going = (last[live] >= step).nonzero()[:, 0]
            live, state = live[going], model.select(state, going)
        if step:
            with NoLatents(model):
                state = model.update(state, histories.event(live, step - 1))
        if len(rows) == len(live):
            yield rows, state
        elif len(rows):
            yield rows, model.select(state, torch.searchsorted(live, case[rows]))


def _joined(model: Stepwise, parts: list[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    rows, order = torch.cat([rows for rows, _ in parts]).sort()
    return rows, model.select(model.join([state for _, state in parts]), order)
