"""The handler around `start` and `update`, which draws latent sites and scores observed ones."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pptpp.errors import Error, quoted
from pptpp.montecarlo import Streams, from_scores
from pptpp.protocol.isolation import Fixed
from pptpp.protocol.records import Cases, Event
from pptpp.protocol.sites import SITES, Sites, is_statement, unsupported
from pptpp.protocol.states import State
from pptpp.protocol.stepwise import Stepwise

# A standard normal score for each row, given a site's name and the index of a number in its value.
NormalScores = Callable[[str, int], Tensor]


def stream_scores(streams: Streams, case: Tensor, index: Tensor) -> NormalScores:
    """Scores for rows that are number `index` of their `case`."""
    return lambda *site: torch.special.ndtri(streams.uniforms(site, case, index))


class Latents(Messenger):
    """Draws each latent site once a row, as a plate would, out of sight of other handlers.

    Draws are made from `scores`, or without them by torch's generator. `log_weight` sums the log
    probability of observed sites. If `sites` says that the model has no latent site, one is an
    error.
    """

    def __init__(
        self,
        model: Stepwise,
        method: str,
        rows: int,
        sites: Sites | None,
        scores: NormalScores | None,
    ) -> None:
        super().__init__()
        self.where, self.method, self.rows = f"{type(model).__name__}.{method}", method, rows
        self.allowed = sites is None or sites.latent
        self.fixed: Mapping[str, Fixed] = {} if sites is None else sites.fixed
        self.scores, self.log_weight = scores, torch.zeros((), dtype=torch.float64)
        self.drawn: dict[str, Tensor] = {}

    def _pyro_sample(self, msg: Any) -> None:
        name, msg["stop"] = msg["name"], True
        if not is_statement(msg):
            return
        if problem := unsupported(msg):
            raise self.fault(name, problem)
        if name in SITES:
            raise self.fault(name, "belongs in emit.")
        if tuple(msg["fn"].batch_shape) not in ((), (1,), (self.rows,)):
            raise self.fault(
                name,
                f"has the batch shape {list(msg['fn'].batch_shape)} for {self.rows} rows. Give it "
                "one a row, and mark further axes with .to_event().",
            )
        law = msg["fn"] if msg["fn"].batch_shape == (self.rows,) else msg["fn"].expand((self.rows,))
        if fixed := self.fixed.get(name):
            msg["value"], msg["is_observed"] = fixed.value, fixed.observed
        if msg["is_observed"]:
            self._observe(msg, law)
        if msg["value"] is None:
            msg["value"] = self._latent(name, law)
        elif fixed:
            msg["value"] = msg["value"].expand(self.rows, *law.event_shape)

    def _observe(self, msg: Any, law: Any) -> None:
        if self.method != "start":
            raise self.fault(
                msg["name"],
                "is observed (by obs=, pyro.factor or poutine.condition), which would weigh "
                "futures that have not happened. Evidence about a case belongs in start.",
            )
        log_prob = scale_and_mask(law.log_prob(msg["value"]), msg["scale"], msg["mask"])
        self.log_weight = self.log_weight + log_prob.double()

    def _latent(self, name: str, law: Any) -> Tensor:
        if not self.allowed:
            raise sometimes_drawn(self.where, name)
        if name in self.drawn:
            raise self.fault(name, "is sampled twice. Give each its own name.")
        self.drawn[name] = value = self.draw(name, law)
        if torch.is_grad_enabled() and not law.has_rsample:
            # The score function's part in the gradient, which changes no value (see `filtering`).
            log_prob = law.log_prob(value)
            self.log_weight = self.log_weight + (log_prob - log_prob.detach()).double()
        return value

    def draw(self, name: str, law: Any) -> Tensor:
        """A value of the site for each row."""
        scores = self.scores
        if scores is None:
            return law()

        def shaped(shape: torch.Size) -> Tensor:
            return torch.stack([scores(name, at) for at in range(shape[1:].numel())], 1).view(shape)

        try:
            return from_scores(law, shaped)
        except NotImplementedError:
            return law()

    def fault(self, site: str, problem: str) -> Error:
        return Error(f"In {self.where}, the site {quoted(site)} {problem}")


def begin(
    model: Stepwise, sites: Sites | None, cases: Cases, scores: NormalScores | None = None
) -> tuple[State, Tensor]:
    """`model.start`, and each row's log weight from the sites that it observes."""
    with Latents(model, "start", len(cases), sites, scores) as latents:
        state = model.start(cases)
    return state, latents.log_weight.to(cases.device).expand(len(cases))


def advance(
    model: Stepwise, sites: Sites, state: State, event: Event, scores: NormalScores | None = None
) -> State:
    """`model.update`."""
    with Latents(model, "update", len(event.mark), sites, scores):
        return model.update(state, event)


class NoLatents(Messenger):
    """Around `absorb` and `unroll`, which serve only models without latent sites.

    What `start` observes is scored by `begin`, and so is hidden here.
    """

    def __init__(self, model: Stepwise) -> None:
        super().__init__()
        self.name = type(model).__name__

    def _pyro_sample(self, msg: Any) -> None:
        msg["stop"] = True
        if msg["value"] is None:
            raise sometimes_drawn(self.name, msg["name"])


def sometimes_drawn(where: str, site: str) -> Error:
    """The error for a latent site that probing the model did not find."""
    return Error(
        f"In {where}, the site {quoted(site)} is drawn for some batches and not for others. Draw "
        "it on every call, and choose between the draw and the old value with torch.where."
    )
