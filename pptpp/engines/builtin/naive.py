"""Simulate the future and count: the baseline."""

from pptpp.engines.builtin.importance import Importance


class Naive(Importance):
    """Draws each ending, gap and mark from the model, so every path counts 0 or 1."""

    _restricts = False
