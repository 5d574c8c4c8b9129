"""What the models of events with one numeric field share."""

from collections.abc import Mapping
from typing import Any, cast

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroParam
from torch import Tensor

from pptpp.errors import Error, quoted
from pptpp.protocol import Model


def check_one_number(name: str, fields: Mapping[str, Any], what: str, *, needed: bool) -> None:
    """Raise unless `fields` is one number, which is `what` to the model, or none is `needed`."""
    if list(fields.values()) == [float] or not (fields or needed):
        return
    found = ", ".join(
        quoted(field) + " (a category)" * (kind is not float) for field, kind in fields.items()
    )
    raise Error(
        f"{name} takes one numeric field, the {what}, and was given {found or 'none'}. Name that "
        f'column alone, as in read_log(fields=["{what}"]) (--fields).'
    )


def sample_has(model: Model, name: str, logits: Tensor) -> None:
    """Sample "has NAME", if some events of the training log lacked the field."""
    if any(each.optional(model.marks) for each in model.conventions.fields):
        pyro.sample(f"has {name}", dist.Bernoulli(logits=logits))


def positive(start: float | list[float], most: float | None = None) -> Tensor:
    """A weight above 0, and below `most`. As a model's attribute it reads as a tensor."""
    bounds = dist.constraints.positive if most is None else dist.constraints.interval(0, most)
    return cast(Tensor, PyroParam(torch.tensor(start), bounds))
