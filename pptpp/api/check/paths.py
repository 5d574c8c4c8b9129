"""Cases drawn from a model one at a time: the truth that batches and shortcuts are held to."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from pptpp.api.check.stepping import Drawn, Stepper, difference
from pptpp.protocol import Cases, Event, Gap, State, emit

# Each case's number of events, unless it has to end sooner.
_LENGTHS = (5, 0, 3, 1, 5, 2)


@dataclass
class Path:
    """One case. All lists but `events` have an entry before each event, and one after the last.

    `latents` were drawn on the way to a state, and a prediction is made at its entry of `gaps`.
    """

    states: list[State] = field(default_factory=list)
    latents: list[Drawn] = field(default_factory=list)
    gaps: list[Tensor] = field(default_factory=list)
    predictions: list[dict[str, Tensor]] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


def draw_paths(stepper: Stepper, cases: Cases) -> list[Path]:
    """A path for each case."""
    rows = torch.arange(len(cases), device=cases.device)
    return [_draw(stepper, cases.take(row[None]), n) for row, n in zip(rows, _LENGTHS, strict=True)]


def _draw(stepper: Stepper, case: Cases, length: int) -> Path:
    model, path = stepper.model, Path()
    time = torch.zeros(1, dtype=torch.float64, device=case.device)
    method = "start"
    given: tuple[object, ...] = (case,)
    while True:
        state, latents = stepper.state(method, 1, *given)
        if path.states and difference(
            stepper.prediction(path.states[-1], path.gaps[-1]), path.predictions[-1:]
        ):
            raise stepper.changed(method)
        gap, endless = _gap(stepper, state)
        prediction = stepper.prediction(state, gap)
        if found := difference(stepper.prediction(state, gap), [prediction]):
            raise stepper.fault("emit", _unrepeatable(found))
        again, _ = stepper.state(method, 1, *given, latents=[latents])
        if found := difference(stepper.prediction(again, gap), [prediction]):
            raise stepper.fault(method, _unrepeatable(found))
        path.states.append(state)
        path.latents.append(latents)
        path.gaps.append(gap)
        path.predictions.append(prediction)
        if len(path.events) == length or endless or prediction.get("end", 0) == 1:
            return path
        # Rare marks get their turn, but not impossible ones.
        mark = torch.multinomial(prediction["mark"][0] ** 0.25, 1)
        seen = model.conventions.seen(gap, stepper.dtype)
        time = time + gap.masked_fill(model.conventions.is_tie(gap), 0)
        path.events.append(stepper.with_fields(state, Event(gap=seen, mark=mark, time=time)))
        method, given = "update", (state, path.events[-1])


def _gap(stepper: Stepper, state: State) -> tuple[Tensor, bool]:
    """A gap drawn from the model, 1 without time, and whether no event can follow."""
    model = stepper.model
    one = torch.ones(1, dtype=torch.float64, device=model.device)
    distribution = stepper.guarded("emit", 1, lambda: emit(model, state, 1), state).gap
    if distribution is None:
        return one, False
    stepper.dtype = distribution.log_prob(one.float()).dtype
    drawn = []

    def choose(gaps: Gap) -> Tensor:
        never = gaps.log_never(one)
        if never is not None and never > -1e-12:
            return one
        uniform = 0.05 + 0.9 * torch.rand_like(one)
        drawn.append(gaps.draw(uniform, None, None if never is None else one * 1e30))
        return drawn[0]

    stepper.emission(state, 1, choose)
    return (drawn[0], False) if drawn else (one, True)


def _unrepeatable(found: str) -> str:
    return (
        f"gives another result when it is called again: {found}. Keep all that changes in the "
        "state, and draw random numbers with pyro.sample in start or update."
    )
