"""Draws of the posterior by Pyro's NUTS."""

import math
import time
import warnings
from typing import Any

import torch
from pyro.infer import MCMC, NUTS
from pyro.ops.stats import split_gelman_rubin
from torch import Tensor

from pptpp.learning.posterior.density import Density, Values

_WORST_R_HAT = 1.05
# Chains start up to this far from the centre, so that R-hat can tell if they meet.
_APART = 2.0
# With this many steps of warm-up for each number, NUTS can learn their correlations too.
_WARMUP_A_NUMBER = 20


def sample(
    density: Density, chains: int, draws: int, warmup: int, shown: bool, deadline: float
) -> tuple[Tensor, Values]:
    """z as [chains, draws, size], and ArviZ's sample statistics as [chains, draws].

    Raises `TimeoutError` once `time.monotonic()` passes `deadline`.
    """
    runs = [_chain(density, draws, warmup, shown, deadline) for _ in range(chains)]
    z = torch.stack([each for each, _ in runs])
    stats = {name: torch.stack([each[name] for _, each in runs]) for name in runs[0][1]}
    # Chains that never move have no variance, within or between.
    r_hat = float(split_gelman_rubin(z).nan_to_num(math.inf, math.inf).max())
    divergences = int(stats["diverging"].sum())
    if divergences or r_hat > _WORST_R_HAT:
        warnings.warn(
            f"NUTS had {divergences} divergences and an R-hat of up to {r_hat:.3g}, so the "
            "posterior may be off. Raise warmup= and draws=, or narrow the priors.",
            stacklevel=2,
        )
    return z, stats


def _chain(
    density: Density, draws: int, warmup: int, shown: bool, deadline: float
) -> tuple[Tensor, Values]:
    records = density.records()

    start = _APART * (2 * torch.rand_like(density.centre) - 1)
    # The centre is known to be possible.
    while start.any() and not density(start, records).isfinite():
        start /= 2
    correlated = _WARMUP_A_NUMBER * len(start) <= warmup
    kernel = NUTS(potential_fn=lambda point: -density(point["z"], records), full_mass=correlated)
    step_sizes = []

    def after_step(*_: Any) -> None:
        step_sizes.append(kernel.step_size)
        if time.monotonic() > deadline:
            raise TimeoutError

    run = MCMC(kernel, draws, warmup, {"z": start}, hook_fn=after_step, disable_progbar=not shown)
    with torch.enable_grad():
        run.run()
    z, diverging = run.get_samples()["z"].detach(), torch.zeros(draws, dtype=torch.bool)
    diverging[run.diagnostics()["divergences"]["chain 0"]] = True
    return z, {
        "lp": torch.stack([density(each, records) for each in z]).cpu(),
        "diverging": diverging,
        "step_size": torch.tensor(step_sizes[-draws:]),
    }
