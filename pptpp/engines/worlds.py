"""Draws of a model's uncertain parameters."""

from contextlib import AbstractContextManager

import torch

from pptpp.protocol import Model, draw_priors, hold


def learns_from_history(model: Model) -> bool:
    """Priors learn from a history. A posterior does not: it may have been fitted on that case."""
    return not model.posterior


def one_world(model: Model) -> AbstractContextManager[None]:
    """Hold one draw of the model's `PyroSample`s: from its posterior, or else from its priors."""
    posterior = model.posterior
    if not posterior:
        return hold(model, draw_priors(model))
    draw = int(torch.randint(len(next(iter(posterior.values()))), ()))
    return hold(model, {site: draws[draw].to(model.device) for site, draws in posterior.items()})
