"""A model's whole-sequence Pyro program: the loop over `emit` and `update`, in a plate."""

from typing import Any, cast

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import BoolTensor, Tensor

from pptpp.errors import Error, quoted
from pptpp.protocol.fields import blanked, filled
from pptpp.protocol.filtering import filtered
from pptpp.protocol.likelihood import score, score_all, steps_of
from pptpp.protocol.marginal import integrable, log_marginal
from pptpp.protocol.priors import draw_priors, hold
from pptpp.protocol.probing import probe
from pptpp.protocol.records import Cases, Event, Record
from pptpp.protocol.sites import SITES
from pptpp.protocol.stepwise import Stepwise


def run(model: Stepwise, data: Record | Cases, steps: int, weight: float, unrolled: bool) -> None:
    """See `Model.forward`."""
    if not isinstance(data, Record | Cases):
        raise Error(
            f"A model is called with a Record or Cases, not a {type(data).__name__}. "
            "pptpp.learning.record(model, log) makes a Record of a log."
        )
    with hold(model, draw_priors(model)), poutine.scale(scale=weight):
        if isinstance(data, Cases):
            _draw(model, data, steps)
        elif not unrolled:
            _observe(model, data)
        else:
            total = _log_likelihood(model, data)
            with pyro.plate("cases", len(total), dim=-1):
                pyro.factor("likelihood", total)


def _log_likelihood(model: Stepwise, record: Record) -> Tensor:
    """[cases], with any latent sites summed over."""
    if record.latent and integrable(sites := probe(model)):
        return log_marginal(model, sites, record)
    total = torch.zeros_like(record.silence)
    for case, _, _, scores in (
        filtered(model, record) if record.latent else score_all(model, record)
    ):
        total = total.index_add(0, case, scores.total)
    return total


class _Numbered(Messenger):
    """Adds a step's number to the name of each site."""

    def __init__(self, position: int) -> None:
        super().__init__()
        self.position = position

    def _pyro_sample(self, msg: Any) -> None:
        msg["name"] = f"{msg['name']}_{self.position}"


def _observe(model: Stepwise, record: Record) -> None:
    histories, every = record.histories, steps_of(model, record)
    longest = histories.events.mark.shape[1]
    with pyro.plate("cases", len(histories.cases), dim=-1), _Unenumerated():
        state = model.start(histories.cases)
        for position in range(longest + 1):
            steps = every.take(slice(None), position)
            with _Numbered(position):
                if steps.scored.any():
                    scores = score(model, state, steps, record.resolution)
                    values = (steps.finished.float(), steps.gap, steps.mark)
                    for site, value in zip(SITES, values, strict=True):
                        if site in scores.sites:
                            _observed(site, value, getattr(scores, site))
                    for site, value in steps.fields.items():
                        _observed(site, value.nan_to_num(), scores.fields[site])
                if position < longest:
                    with poutine.mask(mask=cast(BoolTensor, position < histories.length)):
                        state = model.update(state, histories.event(slice(None), position))


def _observed(site: str, value: Tensor, log_likelihood: Tensor) -> None:
    # A tie or a silence is not scored by the site's own log_prob, so a Delta carries the score.
    pyro.sample(site, dist.Delta(value, log_likelihood, validate_args=False), obs=value)


class _Drawn(_Numbered):
    """Lets one step be drawn, and shows the rest of `emit` the gap as the conventions have it.

    Once a row has ended, its sites are masked: they have values, and no probability. So is a
    field that an event lacks.
    """

    def __init__(self, model: Stepwise, position: int, alive: Tensor) -> None:
        super().__init__(position)
        self.conventions, self.alive = model.conventions, alive
        self.opening = position == 0 and model.conventions.opens_with_event
        self.gap = self.elapsed = torch.ones(len(alive), device=alive.device)
        self.mark = torch.zeros_like(alive, dtype=torch.long)
        self.kinds, self.site = model.fields, ""
        self.fields: dict[str, Tensor] = {}
        self.present: dict[str, Tensor] = {}

    def _pyro_sample(self, msg: Any) -> None:
        if self.opening and msg["name"] in ("end", "gap"):
            # Neither is drawn for an opening event.
            msg["value"], msg["done"], msg["stop"] = self.gap * 0, True, True
        self.site = msg["name"]
        counts = self.alive & self.present.get(self.site, True)
        msg["mask"] = counts if msg["mask"] is None else counts & msg["mask"]
        super()._pyro_sample(msg)

    def _pyro_post_sample(self, msg: Any) -> None:
        value, site = msg["value"], self.site
        if site == "end":
            self.alive = self.alive & (value == 0)
        elif site == "mark":
            self.mark = value
        elif site.removeprefix("has ") in self.kinds and site not in self.kinds:
            self.present[site.removeprefix("has ")] = value > 0
        elif site in self.kinds:
            value = value.double() if self.kinds[site] is float else value
            self.fields[site] = (
                blanked(value, self.present[site]) if site in self.present else value
            )
            msg["value"] = filled(msg["fn"], self.fields[site])
        elif site == "gap":
            if tick := self.conventions.tick:
                value = (value / tick + torch.rand_like(value)).floor() * tick
            self.elapsed = torch.where(self.conventions.is_tie(value), 0, value)
            value = value + self.conventions.opening_gap if self.opening else value
            self.gap = self.conventions.seen(value, value.dtype)
            msg["value"] = self.gap


def _draw(model: Stepwise, cases: Cases, steps: int) -> None:
    time = torch.zeros(len(cases), dtype=torch.float64, device=cases.device)
    alive = time == 0
    with pyro.plate("cases", len(cases), dim=-1), _Unenumerated():
        state = model.start(cases)
        for position in range(steps):
            with _Drawn(model, position, alive) as drawn:
                model.emit(state)
                time, alive = time + drawn.elapsed, drawn.alive
                event = Event(gap=drawn.gap, mark=drawn.mark, time=time, fields=drawn.fields)
                state = model.update(state, event)


class _Unenumerated(Messenger):
    """Refuses parallel enumeration, whose extra axes a state with the batch first cannot have."""

    def _pyro_post_sample(self, msg: Any) -> None:
        if "_enumerate_dim" in msg["infer"]:
            raise Error(
                f"The site {quoted(msg['name'])} cannot be enumerated: a state has the batch "
                "first. model(record, unrolled=True) sums over latent sites by a particle filter."
            )
