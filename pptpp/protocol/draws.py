"""Draws of a model's uncertain parameters, and their weights given a history."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pyro import poutine
from scipy.special import softmax

from pptpp.errors import Error, quoted
from pptpp.montecarlo import collapsed, effective_count
from pptpp.protocol.isolation import Fixed, isolated
from pptpp.protocol.model import Model
from pptpp.protocol.priors import Draw, draw_priors, priors


def learns_from_history(model: Model) -> bool:
    """Priors learn from a history. A posterior does not: it may have been fitted on that case."""
    return not model.posterior


def parameter_draw(
    model: Model, fixed: Mapping[str, Fixed], seed: int, number: int
) -> tuple[Draw, float]:
    """Draw `number` of a seed, from the posterior or else the priors, and its log weight.

    The weight is the probability of the `fixed` sites that are observed. The draw depends on no
    case, so that all the cases of a batch can share it.
    """
    own = {site: each for site, each in fixed.items() if site in priors(model)}
    values = {site: each.value.to(model.device) for site, each in own.items()}
    observed = [site for site, each in own.items() if each.observed]
    with isolated(int(np.random.default_rng([seed, number]).integers(2**62)), model.device):
        if posterior := model.posterior:
            if observed and posterior.keys() - own.keys():
                raise Error(
                    f"poutine.condition on {quoted(observed[0])} would change the posterior of the "
                    "other priors. Fix them all, or use poutine.do, which leaves them as they are."
                )
            at = int(torch.randint(len(next(iter(posterior.values()))), ()))
            values = {
                site: draws[at].to(model.device) for site, draws in posterior.items()
            } | values
        if not own:
            return values or draw_priors(model), 0.0
        # A prior may be worked out from others, which the fixed values must reach.
        given = {
            site: value for site, value in values.items() if site in own or _drawn(model, site)
        }
        trace = poutine.trace(poutine.condition(draw_priors, data=given)).get_trace(model)
        nodes: dict[str, Any] = trace.nodes
        log_weight = sum(float(nodes[site]["fn"].log_prob(given[site]).sum()) for site in observed)
        return nodes["_RETURN"]["value"], log_weight


def _drawn(model: Model, site: str) -> bool:
    """Whether a `PyroSample` is random, and not a function of others."""
    return site in poutine.trace(draw_priors).get_trace(model).stochastic_nodes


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
