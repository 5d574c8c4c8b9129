"""A model's `PyroSample` attributes: one draw is held for a whole path."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from inspect import getattr_static

from pyro.nn import PyroModule, PyroSample
from torch import Tensor, nn

from pptpp.errors import Error, quoted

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
