"""A model's `PyroSample` attributes: one draw is held for a whole path."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from inspect import getattr_static
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pyro import poutine
from pyro.nn import PyroModule, PyroSample
from scipy.special import softmax
from torch import Tensor, nn

from pptpp.errors import Error, quoted
from pptpp.montecarlo import collapsed, effective_count
from pptpp.protocol.isolation import Fixed, isolated

if TYPE_CHECKING:
    from pptpp.protocol.model import Model

Draw = dict[str, Tensor]


def priors(model: nn.Module) -> dict[str, tuple[PyroModule, str]]:
    """The site name of each `PyroSample`, with the module and attribute that hold it."""
    found = {}
    for path, module in model.named_modules():
        if isinstance(module, PyroModule):
            for name in [*module._pyro_samples, *_decorated(type(module))]:
                if not _is_replaced(module, name):
                    found[f"{path}.{name}" if path else name] = (module, name)
    return found


@cache
def _decorated(kind: type) -> list[str]:
    """The methods that `@PyroSample` has made priors."""
    members = (member for owner in kind.__mro__ for member in vars(owner).items())
    return [name for name, value in members if isinstance(value, PyroSample)]


def _is_replaced(module: PyroModule, name: str) -> bool:
    """Pyro goes on listing a prior after a plain value has been put in its place."""
    found = getattr_static(module, name, None)
    if isinstance(found, property):
        raise Error(
            f"The prior on {quoted(name)} would never be read: {type(module).__name__}.{name} is a "
            "property, worked out from other attributes. Put the prior on one of those."
        )
    held = vars(module).get("_held", {})
    return not (found is None or found is held.get(name) or isinstance(found, PyroSample))


def set_priors(model: nn.Module, values: Mapping[str, Tensor]) -> Draw:
    """Make each `PyroSample` read as its value, or else as a draw. Return the old values."""
    before = {}
    for site, (module, name) in priors(model).items():
        held = vars(module).setdefault("_held", {})
        if name in held:
            before[site] = held.pop(name)
            del vars(module)[name]
        if site in values:
            held[name] = vars(module)[name] = values[site]
    return before


@contextmanager
def hold(model: nn.Module, values: Mapping[str, Tensor]) -> Iterator[None]:
    """Fix each `PyroSample` at its value; Pyro would redraw it at every direct method call."""
    before = set_priors(model, values)
    try:
        yield
    finally:
        set_priors(model, before)


def draw_priors(model: PyroModule) -> Draw:
    """One joint draw of every `PyroSample`, through `pyro.sample`, so that handlers see it."""
    if not (found := priors(model)):
        return {}
    with hold(model, {}), model._pyro_context:
        return {site: getattr(module, name) for site, (module, name) in found.items()}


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
