"""A model's `PyroSample` attributes: one draw is held for a whole path."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from inspect import getattr_static

import torch
from pyro.nn import PyroModule, PyroSample
from torch import Tensor, nn

from pptpp.protocol.model import Model


def priors(model: nn.Module) -> dict[str, tuple[PyroModule, str]]:
    """The site name of each `PyroSample`, with the module and attribute that hold it."""
    found = {}
    for path, module in model.named_modules():
        if isinstance(module, PyroModule):
            decorated = [
                name
                for owner in type(module).__mro__
                for name, value in vars(owner).items()
                if isinstance(value, PyroSample)
            ]
            for name in [*module._pyro_samples, *decorated]:
                if not _is_replaced(module, name):
                    found[f"{path}.{name}" if path else name] = (module, name)
    return found


def _is_replaced(module: PyroModule, name: str) -> bool:
    """Pyro goes on listing a prior after a plain value has been put in its place."""
    if name in vars(module).get("_held", ()):
        return False
    try:
        return not isinstance(getattr_static(module, name), PyroSample)
    except AttributeError:
        return False


def draw_priors(model: PyroModule) -> dict[str, Tensor]:
    """One joint draw of every `PyroSample`, through `pyro.sample`, so that handlers see it."""
    with model._pyro_context:
        return {site: getattr(module, name) for site, (module, name) in priors(model).items()}


@contextmanager
def hold(model: nn.Module, values: Mapping[str, Tensor]) -> Iterator[None]:
    """Fix each `PyroSample` at its value; Pyro would redraw it at every direct method call."""
    owners = priors(model)
    for site, (module, name) in owners.items():
        vars(module)[name] = values[site]
        vars(module).setdefault("_held", set()).add(name)
    try:
        yield
    finally:
        for module, name in owners.values():
            del vars(module)[name]
            vars(module).pop("_held", None)


def learns_from_history(model: Model) -> bool:
    """Priors learn from a history. A posterior does not: it may have been fitted on that case."""
    return not model.posterior


def one_draw(model: Model) -> AbstractContextManager[None]:
    """Hold one draw of the model's `PyroSample`s: from its posterior, or else from its priors."""
    posterior = model.posterior
    if not posterior:
        return hold(model, draw_priors(model))
    draw = int(torch.randint(len(next(iter(posterior.values()))), ()))
    return hold(model, {site: draws[draw].to(model.device) for site, draws in posterior.items()})
