"""Call a model's methods, and hold each single call to the contract."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pptpp.errors import Error, quoted
from pptpp.protocol import Emission, Event, Gap, Model, State, emit, replay
from pptpp.protocol.latents import Latents, sometimes_drawn
from pptpp.protocol.probing import changed_in_place
from pptpp.protocol.sites import SITES
from pptpp.protocol.states import map_states, tensors_of

# The values of the latent sites that one call drew, by name.
Drawn = dict[str, Tensor]


class _Repeated(Latents):
    """Uses the values that are `given`, so that a call can be repeated."""

    def __init__(self, model: Model, method: str, rows: int, given: Drawn) -> None:
        super().__init__(model, method, rows, None, None)
        self.given = given

    def draw(self, name: str, law: Any) -> Tensor:
        return self.given[name].clone() if name in self.given else law()


class Stepper:
    """`latent` says whether any call so far drew a latent site."""

    def __init__(self, model: Model) -> None:
        self.model, self.latent = model, False
        self.sites: list[str] | None = None
        self.drawn: dict[str, set[str]] = {}
        self.dtype = torch.get_default_dtype()

    def fault(self, method: str, problem: str) -> Error:
        """An error about one of the model's methods."""
        return Error(f"{type(self.model).__name__}.{method} {problem}")

    def guarded(self, method: str, rows: int, call: Callable[[], Any], *given: Any) -> Any:
        """The result of `call`, which must neither fail nor change the tensors that are `given`."""
        tensors = tensors_of([vars(each) if is_dataclass(each) else each for each in given])
        before = [tensor.clone() for tensor in tensors]
        try:
            result = call()
        except Error:
            raise
        except Exception as problem:
            inside = [
                frame
                for frame in traceback.extract_tb(problem.__traceback__)
                if frame.name == method
            ]
            where = f" at line {inside[-1].lineno} of {inside[-1].filename}" if inside else ""
            raise self.fault(
                method, f"fails on a batch of {rows}{where}: {type(problem).__name__}: {problem}"
            ) from problem
        for old, new in zip(before, tensors, strict=True):
            if old.shape != new.shape or not ((old == new) | (old.isnan() & new.isnan())).all():
                raise self.changed(method)
        return result

    def changed(self, method: str) -> Error:
        """The error for a change in place."""
        return changed_in_place(f"{type(self.model).__name__}.{method}")

    def state(
        self, method: str, rows: int, *given: Any, latents: Sequence[Drawn] = ()
    ) -> tuple[State, Drawn]:
        """The state of `rows` rows that a method returns, with each row's `latents` if given."""
        values = {
            name: torch.cat([row[name] for row in latents])
            for name in (latents[0] if latents else ())
            if all(name in row for row in latents)
        }
        with _Repeated(
            self.model, "start" if method == "absorb" else method, rows, values
        ) as latent:
            state = self.guarded(method, rows, lambda: getattr(self.model, method)(*given), *given)
        self.latent |= bool(latent.drawn)
        for site in self.drawn.setdefault(method, set(latent.drawn)) ^ set(latent.drawn):
            raise sometimes_drawn(f"{type(self.model).__name__}.{method}", site)
        if state is None and (method == "start" or given[0] is not None):
            raise self.fault(method, "returns None, and must return a state.")
        if type(self.model).select is Model.select:
            for tensor in tensors_of(map_states(lambda tensor: tensor, state)):
                if tensor.shape[:1] != (rows,):
                    raise self.fault(
                        method,
                        f"returns a tensor of shape {list(tensor.shape)} for {rows} rows. Each "
                        "tensor of a state has the batch first.",
                    )
        return state, {name: value.clone() for name, value in latent.drawn.items()}

    def emission(self, state: State, rows: int, choose: Callable[[Gap], Tensor]) -> Emission:
        """One step's distributions at the gaps that `choose` gives."""

        def seen(end: Tensor | None, gaps: Gap) -> Tensor:
            return self.model.conventions.seen(choose(gaps), self.dtype)

        found = self.guarded("emit", rows, lambda: emit(self.model, state, rows, seen), state)
        sites = [site for site in ("end", "gap") if getattr(found, site) is not None] + ["mark"]
        if self.sites not in (None, sites):
            raise self.fault(
                "emit",
                f"samples {self.sites} in one state and {sites} in another. Keep to one set.",
            )
        self.sites = sites
        return found

    def prediction(self, state: State, gap: Tensor) -> dict[str, Tensor]:
        """What each site says of each row, at its `gap`."""
        survival = []

        def choose(gaps: Gap) -> Tensor:
            survival.append(gaps.log_survival(gap).expand_as(gap).exp())
            return gap

        found = self.emission(state, len(gap), choose)
        sites = {"end": found.end, "gap": next(iter(survival), None), "mark": found.marks}
        if self.model.fields:
            sites |= self._field_scores(state, gap)
        return {site: value for site, value in sites.items() if value is not None}

    def with_fields(self, state: State, event: Event) -> Event:
        """`event`, with its fields drawn from the model."""
        drawn = replay.Drawn(self.model, lambda site: torch.rand_like(event.time))
        call = partial(replay.with_fields, self.model, state, event, drawn)
        return self.guarded("emit", 1, call, state) if self.model.fields else event

    def _field_scores(self, state: State, gap: Tensor) -> dict[str, Tensor]:
        """Each field's probability at one value after the first mark, which the hook must match."""
        model, mark = self.model, torch.zeros_like(gap, dtype=torch.long)
        seen = model.conventions.seen(gap, self.dtype)
        values = {
            name: gap * 0 + 1 if kind is float else mark for name, kind in model.fields.items()
        }
        found = []
        for method, given in (("emit", ()), ("emit_fields", (seen, mark))):
            with replay.Replay(model, seen, mark, replay.Recorded(values)) as handler:
                self.guarded(
                    method, len(gap), partial(getattr(model, method), state, *given), state
                )
            found.append(
                {
                    site: law.log_prob(values.get(site, seen * 0)).exp().nan_to_num().double()
                    for site, law in handler.sites.items()
                    if site not in SITES
                }
            )
        if found[0].keys() != found[1].keys() or difference(found[1], found[:1]):
            raise self.fault("emit_fields", "differs from emit, which should end by calling it.")
        return found[0]


def difference(found: dict[str, Tensor], wanted: Sequence[dict[str, Tensor]]) -> str | None:
    """Words for the site at which a batch's prediction is not each row's `wanted` one, if any."""
    for site, value in found.items():
        truth = torch.cat([row[site] for row in wanted])
        if not torch.allclose(value, truth, rtol=2e-3, atol=1e-5):
            size = float((value - truth).abs().max())
            return f"a probability at the site {quoted(site)} differs by {size:.2g}"
    return None
