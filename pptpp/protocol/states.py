"""Rows of a state: a tensor, or a tuple, list or dict of states, batch first."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from pptpp.errors import Error

State: TypeAlias = Any


def map_states(function: Callable[..., Tensor], *states: State) -> State:
    """Apply `function` to matching tensors of `states`, keeping their structure."""
    first = states[0]
    if isinstance(first, Tensor):
        return function(*states)
    if isinstance(first, dict):
        return {key: map_states(function, *(state[key] for state in states)) for key in first}
    if isinstance(first, tuple | list):
        parts: Sequence[State] = [map_states(function, *part) for part in zip(*states, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    if first is None:
        return None
    raise Error(
        f"The model's state holds a {type(first).__name__}. A state is a tensor, or a tuple or "
        "dict of tensors, batch first; for anything else, write the model's select and join."
    )


def tensors_of(state: State) -> list[Tensor]:
    """The tensors that `state` holds in the open, in order."""
    if isinstance(state, Tensor):
        return [state]
    parts = state.values() if isinstance(state, dict) else state
    if isinstance(state, dict | tuple | list):
        return [tensor for part in parts for tensor in tensors_of(part)]
    return []


def shapes_of(state: State) -> list[torch.Size]:
    """The shape of a row of each of its tensors."""
    return [tensor.shape[1:] for tensor in tensors_of(state)]


def join_states(states: Sequence[State]) -> State:
    """The rows of all `states`, in order."""
    first = shapes_of(states[0])
    if any(shapes_of(state) != first for state in states):
        raise Error(
            "The model's state changes its shape with the history, so the states of histories of "
            "different lengths cannot share a batch. Take one history at a time, keep the state "
            "at a fixed size, or write the model's join(states) to pad them."
        )
    return map_states(lambda *tensors: torch.cat(tensors), *states)
