"""Any model with its marks' logits divided by a temperature."""

import copy
import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeVar

import pyro.distributions as dist
from pyro.poutine.messenger import Messenger
from torch.distributions import Categorical

from pptpp.errors import Error
from pptpp.protocol import Model, State
from pptpp.protocol.gaps import given_probs

AnyModel = TypeVar("AnyModel", bound=Model)


def tempered(model: AnyModel, temperature: float) -> AnyModel:
    """A twin of `model`, with the same weights, whose marks' logits are divided by `temperature`.

    Above 1 the marks are less predictable, and below 1 more so; endings and gaps stay as they are.
    The twin is not prepared. It can be saved, and is loaded with its temperature.

    >>> from pptpp.models import Poisson
    >>> temperature_of(tempered(tempered(Poisson(["a", "b"]), 2), 3))
    6.0
    """
    if not isinstance(model, Model):
        raise Error(f"tempered takes a model and a number, and got a {type(model).__name__}.")
    if not isinstance(temperature, Real) or not 0 < float(temperature) < math.inf:
        raise Error(f"The temperature must be a positive number, and not {temperature!r}.")
    # A twin of the same class keeps every hook, prior and method, which a wrapper would have to
    # pass on one by one.
    twin = copy.copy(model)
    tables = {name: value.copy() for name, value in vars(twin).items() if isinstance(value, dict)}
    emit = _Emit(twin, temperature_of(model) * float(temperature))
    vars(twin).update(tables, prepared={}, emit=emit)
    return twin


def temperature_of(model: Model) -> float:
    """What `tempered` gave the model, or 1."""
    return model.emit.temperature if isinstance(model.emit, _Emit) else 1.0


@dataclass(frozen=True, eq=False, repr=False)
class _Emit:
    model: Model
    temperature: float

    def __call__(self, state: State) -> None:
        with _Divided(self.temperature):
            type(self.model).emit(self.model, state)


class _Divided(Messenger):
    def __init__(self, temperature: float) -> None:
        super().__init__()
        self.temperature = temperature

    def _pyro_sample(self, msg: Any) -> None:
        marks = msg["fn"]
        if msg["name"] == "mark" and isinstance(marks, Categorical):
            # Categorical clamps a probability of 0 when it works out its logits.
            logits = marks.probs.log() if given_probs(marks) else marks.logits
            msg["fn"] = dist.Categorical(logits=logits / self.temperature)
