"""The site "end" of the built-in models, whose cases end only where the log shows that some do.

A free chance of ending would explain any silence that an export cut short, and a model could then
say that tickets which all close sometimes never do.
"""

from functools import lru_cache

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

from pptpp.protocol import Histories, Model

# The probability is exactly 0 even in float64, where a logit of -inf would give NaN gradients.
_NEVER = -1e4


def sample_end(model: Model, logits: Tensor, last: Tensor) -> None:
    """Sample "end". `last` is each row's last mark, or the number of marks before any event."""
    if (marks := model.conventions.last_marks) is not None:
        logits = torch.where(_among(model.marks, marks, last.device)[last], logits, _NEVER)
    pyro.sample("end", dist.Bernoulli(logits=logits))


def no_mark(model: Model, rows: int) -> Tensor:
    """The `last` of `sample_end` before any event."""
    return torch.full((rows,), len(model.marks), device=model.device)


def mark_before(model: Model, histories: Histories, case: Tensor, position: Tensor) -> Tensor:
    """The `last` of `sample_end` after the first `position` events of the cases `case`."""
    return pad(histories.events.mark, (1, 0), value=len(model.marks))[case, position]


def last_mark(model: Model, histories: Histories) -> Tensor:
    """The `last` of `sample_end` after each whole history."""
    length = histories.length
    return mark_before(model, histories, torch.arange(len(length), device=length.device), length)


@lru_cache(maxsize=16)
def _among(marks: tuple[str, ...], chosen: tuple[str, ...], device: torch.device) -> Tensor:
    return torch.tensor([*map(set(chosen).__contains__, marks), False], device=device)
