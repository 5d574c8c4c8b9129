"""Putting a `state_dict` back into a module, whatever the types and layouts of its tensors."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


def load_state(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """As `load_state_dict`, which cannot copy into an expanded buffer or resize a sparse one."""
    for name, own in module.named_buffers(remove_duplicate=False):
        saved = state.get(name)
        if saved is None or saved.shape != own.shape:
            continue
        if own.layout != torch.strided or 0 in own.stride():
            path, _, attribute = name.rpartition(".")
            module.get_submodule(path).register_buffer(attribute, saved.to(own.device, copy=True))
    module.load_state_dict(state)


def take_types(module: nn.Module, state: Mapping[str, Tensor], widen_only: bool) -> None:
    """Give each tensor of `module` the type that it has in `state`, or the wider of the two."""
    if _real_types(state) == {torch.float64} != _real_types(module.state_dict()):
        # Buffers that are not saved must be of the same type as those that are.
        module.double()
    for name, own in module.state_dict(keep_vars=True).items():
        if name in state and own.layout == torch.strided:
            dtype = state[name].dtype
            own.data = own.data.to(torch.promote_types(own.dtype, dtype) if widen_only else dtype)


def _real_types(state: Mapping[str, Tensor]) -> set[torch.dtype]:
    return {each.dtype for each in state.values() if each.is_floating_point()}
