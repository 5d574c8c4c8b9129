"""The options of a fit with priors, and the choice between a guide and NUTS."""

import math
import sys
import time
import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from pptpp.errors import Error, quoted
from pptpp.learning.encoding import Encoded
from pptpp.learning.optimiser import trainable
from pptpp.learning.posterior import nuts
from pptpp.learning.posterior.density import Density, Values, density_of
from pptpp.learning.posterior.variational import CORRELATED, GuideKind, draw_tested, train_guide
from pptpp.learning.settings import settings_for
from pptpp.protocol import Model

CHAINS = 4
# Split R-hat needs this many draws a chain.
_FEWEST_DRAWS = 4
# With more events than this, NUTS takes many minutes.
_MANY_EVENTS = 100_000


@dataclass(frozen=True)
class _Sampling:
    """The options that only a fit with priors has. `draws` is for each chain."""

    method: str
    guide: GuideKind | None
    chains: int
    draws: int
    warmup: int


def fit_posterior(
    model: Model, data: Encoded, given: dict[str, Any], seed: int, shown: bool | None
) -> None:
    """Set `model.posterior`, and learn any plain weights. `given` holds the options of `fit`."""
    options = _sampling(given)
    if options.method == "nuts" and data.latent:
        raise Error(
            f"{type(model).__name__} has latent sites, so its likelihood is too noisy for NUTS. "
            'Use method="svi".'
        )
    settings = settings_for(model, int(data.lengths.sum()), given, adam_only=True)
    deadline, density = time.monotonic() + settings.time_limit, density_of(model, data)
    may_sample = options.method != "svi" and not data.latent
    model.stopped, model.learning_curve = None, []
    if options.method != "nuts" or trainable(model):
        elbo = train_guide(density, options.guide, settings, seed, shown)
    if model.stopped == "diverged" and (trainable(model) or not may_sample):
        raise Error(
            "The fit diverged: the guide drew values under which the log is impossible. Try "
            'narrower priors, or method="nuts" on a model without plain weights or latent sites.'
        )
    if model.stopped in ("epochs", "time_limit"):
        warnings.warn("The fit stopped before the posterior had settled.", stacklevel=2)
    if options.method == "nuts" or model.stopped == "diverged":
        _sample(density, options, shown, math.inf)
        return
    tested = draw_tested(elbo, options.chains * options.draws)
    stats = {"pareto_k": torch.full((options.chains, options.draws), tested.k)}
    _keep(elbo.density, tested.z, stats)
    if tested.passed or model.stopped != "converged":
        return
    failure = (
        f"The guide is far from the posterior (Pareto k = {tested.k:.2f}, and {tested.share:.0%} "
        "of its draws are effective)"
    )
    if not may_sample:
        advice = "Try another guide=" if data.latent else 'Use method="nuts"'
        warnings.warn(f"{failure}, so answers and their doubt are off. {advice}.", stacklevel=2)
        return
    if density.events > _MANY_EVENTS or len(density.centre) > CORRELATED:
        warnings.warn(f'{failure}. NUTS takes over, slowly; method="svi" skips it.', stacklevel=2)
    try:
        _sample(density, options, shown, deadline)
    except TimeoutError:
        model.stopped = "time_limit"
        warnings.warn(f"{failure}, and NUTS ran out of time. Raise time_limit.", stacklevel=2)


def _sample(density: Density, options: _Sampling, shown: bool | None, deadline: float) -> None:
    shown = sys.stderr.isatty() if shown is None else shown
    z, stats = nuts.sample(density, options.chains, options.draws, options.warmup, shown, deadline)
    _keep(density, z.flatten(0, 1), stats)
    density.model.stopped = "sampled"


def _keep(density: Density, z: Tensor, stats: Values) -> None:
    draws, model = [density.values(each) for each in z], density.model
    model.posterior = {site: torch.stack([draw[site] for draw in draws]) for site in draws[0]}
    model.sample_stats = stats


def _sampling(given: dict[str, Any]) -> _Sampling:
    """Take these options out of `given`."""
    method = str(given.pop("method", None) or "auto").casefold()
    if method not in ("auto", "svi", "nuts"):
        raise Error(f'method must be "auto", "svi" or "nuts", and not {quoted(method)}.')
    chains, warmup = _count(given, "chains", CHAINS), _count(given, "warmup", 200)
    draws = max(math.ceil(_count(given, "draws", 1000) / chains), _FEWEST_DRAWS)
    return _Sampling(method, given.pop("guide", None), chains, draws, warmup)


def _count(given: dict[str, Any], name: str, default: int) -> int:
    value = given.pop(name, default)
    if not isinstance(value, Integral) or int(value) < 1:
        raise Error(f"{name} must be a positive whole number, and not {value!r}.")
    return int(value)
