"""The built-in models by name."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pptpp.errors import Error, quoted, suggestion
from pptpp.models.attention import SelfAttentionMC
from pptpp.models.etas import Etas
from pptpp.models.hawkes import Hawkes
from pptpp.models.lognormmix import PAPER, CondLogNormMix, LogNormMix
from pptpp.models.lstm import MarkLSTM
from pptpp.models.markov import Poisson, SemiMarkov
from pptpp.models.pareto_nbd import ParetoNBD
from pptpp.models.tallymix import TallyMix
from pptpp.protocol import Model

DEFAULT = "tallymix"

# A class and its options. A saved model is known by the first name of its class.
MODELS: dict[str, tuple[type[Model], Mapping[str, Any]]] = {
    "tallymix": (TallyMix, {}),
    "condlognormmix": (CondLogNormMix, {}),
    "condlognormmix-paper": (CondLogNormMix, PAPER),
    "lognormmix": (LogNormMix, {}),
    "lognormmix-paper": (LogNormMix, PAPER),
    "hawkes": (Hawkes, {}),
    "sa-mc": (SelfAttentionMC, {}),
    "poisson": (Poisson, {}),
    "semi-markov": (SemiMarkov, {}),
    "lstm": (MarkLSTM, {}),
    "etas": (Etas, {}),
    "pareto-nbd": (ParetoNBD, {}),
}


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def named(name: str) -> tuple[type[Model], Mapping[str, Any]]:
    """The class and options called `name`, whatever its letter case and punctuation."""
    for known, entry in MODELS.items():
        if _letters(known) == _letters(name):
            return entry
    raise Error(
        f"There is no model called {quoted(name)}.{suggestion(name, MODELS)} "
        f"The built-in models are {', '.join(MODELS)}. For your own, give its class (--class)."
    )


def name_of(model: Model) -> str | None:
    """The name of a built-in model's class; None for any other."""
    return next((name for name, (kind, _) in MODELS.items() if type(model) is kind), None)


def build(
    kind: str | type[Model],
    marks: Sequence[str],
    unit: str | None,
    options: Mapping[str, Any],
    fields: Mapping[str, Any] | None = None,
) -> Model:
    """A new model, given `marks`, `unit` and `fields` if its constructor takes them.

    >>> build("CondLogNormMix", ["open", "close"], "h", {"width": 8}).options["width"]
    8
    """
    kind, preset = named(kind) if isinstance(kind, str) else (kind, {})
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise Error(f"{kind!r} is not a model. Give a name, a pptpp.Model or a subclass of it.")
    signature = inspect.signature(kind)
    given: dict[str, Any] = {"marks": marks, "unit": unit, "fields": fields or {}}
    arguments = {name: value for name, value in given.items() if name in signature.parameters}
    arguments |= {**preset, **options}
    # torch's layers refuse NumPy's integers.
    arguments |= {
        name: each.item() for name, each in options.items() if isinstance(each, np.generic)
    }
    try:
        signature.bind(**arguments)
    except TypeError as problem:
        raise Error(
            f"{kind.__name__} cannot be built from its class alone ({problem}). "
            "Give an instance of it instead."
        ) from problem
    return kind(**arguments)
