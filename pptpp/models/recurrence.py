"""A GRU over whole sequences, with its gradient written out.

On a CPU torch records some twenty operations for each step of a GRU, and on a small batch their
bookkeeping outweighs their arithmetic. Here a step is five operations forward and three backward.

With `x` the projected input and `y = U h + b`, each in three parts, a step is

    r = σ(x₁ + y₁)    z = σ(x₂ + y₂)    n = tanh(x₃ + r y₃)    h' = n + z (h - n)
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable


def gru_outputs(inputs: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Zeros, then the output after each event: [cases, events + 1, width].

    `weights` are those of one layer of `torch.nn.GRU`, in its order.
    """
    input_weight, weight, input_bias, bias = weights
    by_event = inputs.transpose(0, 1).contiguous()
    projected = nn.functional.linear(by_event, input_weight, input_bias)
    return _Steps.apply(projected, weight, bias).transpose(0, 1)


class _Steps(torch.autograd.Function):
    """Tensors are [events, cases, features]."""

    @staticmethod
    def forward(ctx: Any, projected: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        (events, cases, _), width = projected.shape, weight.shape[1]
        gates, new = projected + bias, projected[..., 2 * width :].clone()
        gates[..., 2 * width :] = bias[2 * width :]
        hidden, onward = gates.new_zeros(events + 1, cases, width), weight.T.contiguous()
        states = hidden.unbind()
        parts = (gates, gates[..., : 2 * width], *gates.chunk(3, 2), new)
        steps = zip(states, states[1:], *(part.unbind() for part in parts), strict=False)
        for before, after, whole, both, reset, keep, carried, fresh in steps:
            whole.addmm_(before, onward)
            both.sigmoid_()
            torch.lerp(fresh.addcmul_(reset, carried).tanh_(), before, keep, out=after)
        ctx.save_for_backward(weight, gates, new, hidden)
        return hidden

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, gates, new, hidden = ctx.saved_tensors
        reset, keep, carried = gates.chunk(3, 2)
        # The slopes of h' in x₃, and in the three parts of y, need no loop.
        by_input = (1 - keep) * (1 - new * new)
        by_carried = by_input * reset
        by_reset = by_carried * carried * (1 - reset)
        slopes = torch.cat([by_reset, (hidden[1:] - new) * (1 - keep), by_carried], 2)
        thirds = slopes.unflatten(2, (3, -1)).transpose(1, 2)
        total = outer.clone(memory_format=torch.contiguous_format)
        totals = total.unbind()
        parts = (slopes, thirds, keep)
        steps = zip(totals, totals[1:], *(part.unbind() for part in parts), strict=False)
        for before, after, whole, each, kept in reversed(list(steps)):
            each.mul_(after)
            before.addcmul_(after, kept).addmm_(whole, weight)
        flat = slopes.flatten(0, 1)
        of_weight, of_bias = flat.T @ hidden[:-1].flatten(0, 1), flat.sum(0)
        torch.mul(by_input, total[1:], out=thirds[:, 2])
        return slopes, of_weight, of_bias
