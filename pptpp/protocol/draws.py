"""Draws of a model's uncertain parameters, and their weights given a history."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from pyro.poutine.messenger import Messenger
from scipy.special import softmax
from torch import Tensor

from pptpp.errors import Error, quoted
from pptpp.montecarlo import Streams, collapsed, effective_count, from_scores
from pptpp.protocol.isolation import Fixed, isolated
from pptpp.protocol.model import Model
from pptpp.protocol.priors import Draw, draw_priors, priors
from pptpp.protocol.sites import is_statement


def learns_from_history(model: Model) -> bool:
    """Priors learn from a history. A posterior does not: it may have been fitted on that case."""
    return not model.posterior


def parameter_draws(
    model: Model, fixed: Mapping[str, Fixed], seed: int, count: int
) -> tuple[list[Draw], np.ndarray]:
    """`count` independent draws from the posterior, or else the priors, and their log weights.

    A weight is the probability of the `fixed` sites that are observed. The draws depend on no
    case, so that all cases can share them.
    """
    own = {site: each for site, each in fixed.items() if site in priors(model)}
    if model.posterior.keys() - own.keys():
        for site in (site for site, each in own.items() if each.observed):
            raise Error(
                f"poutine.condition on {quoted(site)} would change the posterior of the "
                "other priors. Fix them all, or use poutine.do, which leaves them as they are."
            )
    streams = Streams.of(seed, ["parameters"], model.device)

    @cache
    def uniforms(site: object, shape: tuple[int, ...] = ()) -> Tensor:
        index = torch.arange(count * torch.Size(shape).numel(), device=model.device)
        return streams.uniforms(site, index * 0, index).view(count, *shape)

    picked = {
        site: draws.to(model.device)[(uniforms(None) * len(draws)).long()]
        for site, draws in model.posterior.items()
    }
    draws = [{site: values[at] for site, values in picked.items()} for at in range(count)]
    log_weight = np.zeros(count)
    if own or not picked:
        with isolated(streams.seed(), model.device):
            for at in range(count):
                with _Drawing(own, draws[at], partial(_row, uniforms, at), model.device) as drawing:
                    draws[at] = draw_priors(model)
                log_weight[at] = drawing.log_weight
    return draws, log_weight


def _row(uniforms: Callable[..., Tensor], at: int, site: str, shape: torch.Size) -> Tensor:
    return torch.special.ndtri(uniforms(site, shape)[at])


class _Drawing(Messenger):
    """Gives each prior its `fixed` value, or else the `picked` one, or else one from `scores`.

    Priors are drawn by running their program, since one may be worked out from others.
    """

    def __init__(
        self,
        fixed: Mapping[str, Fixed],
        picked: Draw,
        scores: Callable[[str, torch.Size], Tensor],
        device: torch.device,
    ) -> None:
        super().__init__()
        self.fixed, self.picked, self.scores, self.device = fixed, picked, scores, device
        self.log_weight = 0.0

    def _pyro_sample(self, msg: Any) -> None:
        name, law = msg["name"], msg["fn"]
        if fixed := self.fixed.get(name):
            msg["value"] = fixed.value.to(self.device)
            if fixed.observed:
                self.log_weight += float(law.log_prob(msg["value"]).sum())
        elif is_statement(msg) and name in self.picked:
            msg["value"] = self.picked[name]
        elif msg["value"] is None:
            # Without a quantile function, torch's generator draws it.
            with suppress(NotImplementedError):
                msg["value"] = from_scores(law, partial(self.scores, name))


def weigh_draws(model: Model, log_weight: np.ndarray, log_evidence: np.ndarray) -> np.ndarray:
    """The posterior chances of parameter draws, given one case's likelihood under each."""
    chances = softmax(log_weight + (log_evidence if learns_from_history(model) else 0))
    if collapsed(effective_count(chances), len(chances)):
        raise Error(
            f"Hardly any of {len(chances)} draws from the priors of {type(model).__name__} explain "
            "this history, so no answer can be trusted. Fit the model first, on a log that holds "
            "this case."
        )
    return chances
