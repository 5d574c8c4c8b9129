"""Running a model without disturbing the caller, or being disturbed by another thread.

Pyro's handler stack and parameter store, and torch's generator, are shared by all threads of a
process. So one thread at a time runs a model, and leaves all three as it found them.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import torch
from pyro.poutine.runtime import _PYRO_STACK

from pptpp.protocol.model import Model

_TURN = threading.RLock()


@contextmanager
def isolated(seed: int = 0, device: torch.device | None = None) -> Iterator[None]:
    """This thread's turn at Pyro and at torch's generator, which is seeded. It may be nested."""
    devices = [device] if device is not None and device.type == "cuda" else []
    with _TURN, torch.random.fork_rng(devices=devices):
        torch.default_generator.manual_seed(seed)
        for each in devices:
            torch.cuda.default_generators[each.index].manual_seed(seed)
        handlers = list(_PYRO_STACK)
        try:
            yield
        finally:
            # Ctrl-C can strike between a handler's push and the block that would pop it.
            _PYRO_STACK[:] = handlers


@contextmanager
def running(model: Model, seed: int) -> Iterator[None]:
    """`isolated`, with `model` in evaluation mode and no gradients; its mode is restored."""
    with (
        isolated(seed, model.device),
        torch.no_grad(),
        pyro.validation_enabled(False),
        pyro.get_param_store().scope(),
    ):
        modes = {module: module.training for module in model.modules()}
        try:
            model.eval()
            yield
        finally:
            for module, training in modes.items():
                module.training = training
