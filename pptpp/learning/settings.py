"""The options of training, and their defaults."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from pptpp.errors import Error, suggestion
from pptpp.protocol import Model

# A model with fewer weights than this hardly overfits, so it is trained on the whole log.
SMALL = 50


@dataclass(frozen=True)
class Settings:
    """See `fit`."""

    learning_rate: float
    batch_events: int
    validation: float
    weight_decay: float = 0.0
    patience: int = 5
    window: int = 512
    widest_window: float = math.inf
    epochs: float = math.inf
    time_limit: float = math.inf


def settings_for(model: Model, events: int, given: Mapping[str, Any]) -> Settings:
    """The options `given`, then the model's `fit_options`, then what suits its size."""
    weights = sum(weight.numel() for weight in model.parameters())
    chosen: dict[str, Any] = {
        "learning_rate": min(max(1 / math.sqrt(weights + 1), 0.003), 0.1),
        "batch_events": 8192 if weights < SMALL else min(max(events // 25, 256), 1024),
        "validation": 0.0 if weights < SMALL else 0.15,
        **model.fit_options,
        **{name: value for name, value in given.items() if value is not None},
    }
    kinds: dict[str, Any] = {each.name: each.type for each in fields(Settings)}
    for name, value in chosen.items():
        if name not in kinds:
            raise Error(
                f"fit has no option {name}.{suggestion(name, kinds)} "
                "A model's own options, such as its width, go in options={...}."
            )
        _check(name, value, whole=kinds[name] is int)
    settings = Settings(**{name: kinds[name](value) for name, value in chosen.items()})
    return replace(settings, window=math.ceil(min(settings.window, settings.widest_window)))


def _check(name: str, value: Any, whole: bool) -> None:
    number = float(value) if isinstance(value, Integral if whole else Real) else math.nan
    if name == "validation":
        valid, kind = 0 <= number < 1, "a share from 0 to below 1, or a log"
    else:
        valid = number > 0 or (name == "weight_decay" and number == 0)
        kind = "a positive whole number" if whole else "a positive number"
    if not valid:
        raise Error(f"{name} must be {kind}, and not {value!r}.")
