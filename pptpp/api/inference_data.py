"""Arrays to an ArviZ object, on ArviZ 0.23 and 1.x alike. It needs no torch."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Arrays = Mapping[str, np.ndarray]


def inference_data(
    drawn: Mapping[str, Arrays], observed: Arrays, chains: int, coords: Mapping[str, Sequence[Any]]
) -> Any:
    """`drawn` holds ArviZ's groups, whose arrays have the draws of all `chains` first.

    `coords` labels the axes of what is `observed`, in order. The likelihood has the first of them.
    """
    groups = {
        group: {name: each.reshape(chains, -1, *each.shape[1:]) for name, each in arrays.items()}
        for group, arrays in drawn.items()
    }
    groups["observed_data"] = dict(observed)
    dims = {name: list(coords)[: each.ndim] for name, each in observed.items()}
    dims |= {name: list(coords)[:1] for name in drawn["log_likelihood"]}
    labels = {"coords": {axis: list(names) for axis, names in coords.items()}, "dims": dims}
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import arviz
    from_dict: Any = arviz.from_dict  # its signature differs between the versions
    if arviz.__version__.startswith("0."):
        return from_dict(**groups, **labels)
    # This version's `loo_pit` looks for the likelihood under the name of what was observed, and
    # its `loo` takes only one.
    (likelihood,) = groups["log_likelihood"].values()
    return from_dict(groups | {"log_likelihood": {next(iter(observed)): likelihood}}, **labels)
