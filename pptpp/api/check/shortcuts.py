"""Batches, and the hooks that serve them, against the plain loop on single cases."""

from functools import partial

import torch

from pptpp.api.check.paths import Path
from pptpp.api.check.stepping import Stepper, difference
from pptpp.protocol import Cases, Event, Histories, State
from pptpp.protocol.fields import lacking
from pptpp.protocol.latents import NoLatents
from pptpp.protocol.records import map_events

# A batch as large as the number of marks shows a wrong broadcast, if it is cheap enough to try.
_MOST_ROWS = 128

Place = tuple[Path, int]


def _difference(stepper: Stepper, state: State, places: list[Place]) -> str | None:
    found = stepper.prediction(state, torch.cat([path.gaps[at] for path, at in places]))
    return difference(found, [path.predictions[at] for path, at in places])


def _joined(events: list[Event]) -> Event:
    return map_events(lambda *parts: torch.cat(parts), *events)


def _advanced(stepper: Stepper, state: State, places: list[Place]) -> tuple[State, list[Place]]:
    """The state after each row's next event."""
    events = [path.events[at] for path, at in places]
    event = _joined(events)
    latents = [path.latents[at + 1] for path, at in places]
    state, _ = stepper.state("update", len(places), state, event, latents=latents)
    return state, [(path, at + 1) for path, at in places]


def check_batches(stepper: Stepper, cases: Cases, paths: list[Path]) -> None:
    """A row gives the same in a batch as alone."""
    for rows in sorted({7, min(len(stepper.model.marks), _MOST_ROWS)}):
        for depth in sorted({len(path.events) for path in paths}):
            deep = [number for number, path in enumerate(paths) if len(path.events) >= depth]
            chosen = [deep[row % len(deep)] for row in range(rows)]
            places = [(paths[number], 0) for number in chosen]
            batch = cases.take(torch.tensor(chosen, device=cases.device))
            latents = [path.latents[0] for path, _ in places]
            state, _ = stepper.state("start", rows, batch, latents=latents)
            for _ in range(depth):
                state, places = _advanced(stepper, state, places)
            if found := _difference(stepper, state, places):
                raise stepper.fault(
                    "start, update or emit",
                    f"lets rows affect each other: in a batch of {rows}, after {depth} events, "
                    f"{found} from the same case's alone. Look for a sum or a softmax along the "
                    "first axis, and for a broadcast of [rows] against [marks].",
                )


def check_rows(stepper: Stepper, paths: list[Path]) -> None:
    """`join` and `select` keep each row as it was, whatever its number of events."""
    places = [(path, at) for path in paths for at in range(len(path.states))]
    state, _ = stepper.state("join", len(places), [path.states[at] for path, at in places])
    if found := _difference(stepper, state, places):
        raise stepper.fault("join", f"does not keep the rows of its states, in order: {found}.")
    _check_selected(stepper, "select", state, places)


def _check_selected(stepper: Stepper, method: str, state: State, places: list[Place]) -> None:
    """Rows of `state`, out of order and repeated, must predict and go on as they did alone."""
    going = [row for row, (path, at) in enumerate(places) if at < len(path.events)]
    rows = going[::-1] + going[:2] if going else [len(places) - 1, 0, 0]
    index = torch.tensor(rows, device=stepper.model.device)
    state, _ = stepper.state("select", len(rows), state, index)
    places = [places[row] for row in rows]
    if found := _difference(stepper, state, places):
        raise stepper.fault("select", f"does not give the rows that it is asked for: {found}.")
    if going and (found := _difference(stepper, *_advanced(stepper, state, places))):
        raise stepper.fault(
            "select or join" if method == "select" else method,
            f"loses a part of the state that update needs: one event later, {found}.",
        )


def check_whole_histories(stepper: Stepper, cases: Cases, paths: list[Path]) -> None:
    """`absorb` and `unroll` give what the loop over `update` gives."""
    whole = [len(path.events) for path in paths]
    for lengths in (whole, [max(each - 1, 0) for each in whole], [0] * len(paths)):
        histories = _histories(stepper, cases, paths, lengths)
        places = list(zip(paths, lengths, strict=True))
        state, _ = stepper.state("absorb", len(paths), histories)
        if found := _difference(stepper, state, places):
            raise stepper.fault("absorb", _unlike_the_loop(found))
        _check_selected(stepper, "absorb", state, places)
        pairs = [(case, at) for case, length in enumerate(lengths) for at in range(length + 1)]
        case, position = torch.tensor(pairs, device=cases.device).T
        with NoLatents(stepper.model):
            unroll = partial(stepper.model.unroll, histories, case, position)
            state = stepper.guarded("unroll", len(pairs), unroll)
        if found := _difference(stepper, state, [(paths[case], at) for case, at in pairs]):
            raise stepper.fault("unroll", _unlike_the_loop(found))


def _histories(stepper: Stepper, cases: Cases, paths: list[Path], lengths: list[int]) -> Histories:
    one = torch.ones(1, dtype=torch.float64, device=cases.device)
    fields = {name: lacking(kind, one) for name, kind in stepper.model.fields.items()}
    padding = Event(gap=one.to(stepper.dtype), mark=one.long() * 0, time=one * 0, fields=fields)
    longest = max(lengths)
    rows = [
        _joined([*path.events[:length], *[padding] * (longest + 1 - length)])
        for path, length in zip(paths, lengths, strict=True)
    ]
    events = map_events(lambda *parts: torch.stack(parts)[:, :longest], *rows)
    return Histories(cases, events, torch.tensor(lengths, device=cases.device))


def _unlike_the_loop(found: str) -> str:
    return (
        f"differs from the loop over start and update: {found}. Look for padding that is read as "
        "events, and for a position that is off by one."
    )
