"""The posterior of a model's `PyroSample`s, by variational inference or by NUTS."""

import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.contrib.autoname import scope
from pyro.infer import MCMC, NUTS, Trace_ELBO
from pyro.infer.autoguide import AutoMultivariateNormal, AutoNormal, init_to_median
from pyro.ops.stats import split_gelman_rubin
from torch import Tensor

from pptpp.errors import Error, quoted
from pptpp.learning.encoding import Encoded
from pptpp.learning.pieces import Pieces
from pptpp.learning.scoring import STEPS, check_finite, scored_batches
from pptpp.learning.settings import Settings, settings_for
from pptpp.protocol import Model, draw_priors, hold

# The draws are always those of this many chains, one after another.
CHAINS = 4
# Beyond this many uncertain numbers, the guide leaves out their correlations.
_CORRELATED = 100
_RATE, _HALVINGS, _ROUND, _MOST_ROUNDS = 0.1, 7, 50, 200

Values = dict[str, Tensor]


def fit_posterior(model: Model, data: Encoded, given: dict[str, Any], shown: bool) -> None:
    """Set `model.posterior`, and learn any plain weights. `given` holds the options of `fit`."""
    method = str(given.pop("method", None) or "svi").casefold()
    draws, warmup = _count(given, "draws", 1000), _count(given, "warmup", 200)
    if method not in ("svi", "nuts"):
        raise Error(f'method must be "svi" or "nuts", and not {quoted(method)}.')
    if method == "nuts" and data.latent:
        raise Error(
            f"{type(model).__name__} has latent sites, so its likelihood is too noisy for NUTS. "
            'Use method="svi".'
        )
    pieces = Pieces.whole(np.diff(data.offsets.cpu()))
    settings = settings_for(model, int(pieces.scored.sum()), given)
    size, each = _size(model), max(math.ceil(draws / CHAINS), 4)
    _check_possible(model, data, pieces)
    with torch.enable_grad():
        if method == "svi" or any(weight.requires_grad for weight in model.parameters()):
            guide = _learn_guide(model, data, pieces, settings, size)
        if method == "svi":
            found = [guide() for _ in range(each * CHAINS)]
        else:
            found = _nuts(model, data, pieces, each, warmup, shown)
    # Pyro's names for the sites need not be ours, and a `PyroSample` may be worked out from others.
    named = [poutine.condition(draw_priors, data=values)(model) for values in found]
    model.posterior = {site: torch.stack([draw[site] for draw in named]) for site in named[0]}


def _count(given: dict[str, Any], name: str, default: int) -> int:
    value = given.pop(name, default)
    if not isinstance(value, Integral) or int(value) < 1:
        raise Error(f"{name} must be a positive whole number, and not {value!r}.")
    return int(value)


def _size(model: Model) -> int:
    """How many numbers have a prior."""
    trace = poutine.trace(draw_priors).get_trace(model)
    sites: dict[str, Any] = dict(trace.iter_stochastic_nodes())
    for name, site in sites.items():
        if site["fn"].support.is_discrete:
            raise Error(
                f"The prior {quoted(name)} of {type(model).__name__} is discrete, and fit needs "
                "continuous ones. A choice that differs by case can be a latent site in start."
            )
    return sum(site["value"].numel() for site in sites.values())


def _check_possible(model: Model, data: Encoded, pieces: Pieces) -> None:
    """Name an event that is impossible at the centre of the priors, where the search starts."""
    tries = [draw_priors(model) for _ in range(31)]
    with hold(model, {site: torch.stack([t[site] for t in tries]).mean(0) for site in tries[0]}):
        for batch in scored_batches(model, data, pieces):
            check_finite(model, data, batch)


def _learn_guide(
    model: Model, data: Encoded, pieces: Pieces, settings: Settings, size: int
) -> Callable[[], Values]:
    """A normal approximation, where the priors are unconstrained. The rate halves at each stall."""
    epoch = len(pieces.batches(settings.batch_events))

    def program(batch: Pieces) -> None:
        model(data.pad(batch), weight=epoch, unrolled=True)

    kind = AutoMultivariateNormal if size <= _CORRELATED else AutoNormal
    guide, batches = kind(program, init_loc_fn=init_to_median), _batches(pieces, settings)
    model.train()
    guide(next(batches))
    own = [weight for weight in model.parameters() if weight.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": list(guide.parameters())},
        {"params": own, "lr": settings.learning_rate},
    ]
    adam = torch.optim.Adam(groups, _RATE, betas=(0.9, 0.99))
    halving, elbo = torch.optim.lr_scheduler.ExponentialLR(adam, 0.5), Trace_ELBO()
    # Rounds are whole epochs, so that their losses can be compared.
    length, events = epoch * math.ceil(_ROUND / epoch), max(int(pieces.scored.sum()), 1)
    deadline, losses, curve = time.monotonic() + settings.time_limit, [], [(0.0, math.inf)]
    for step, batch in enumerate(batches, 1):
        adam.zero_grad()
        loss = elbo.differentiable_loss(program, guide, batch) / events
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise Error(
                f"The fit diverged in epoch {math.ceil(step / epoch)}: the loss became "
                f'{losses[-1]}. Try narrower priors, or method="nuts".'
            )
        loss.backward()
        adam.step()
        if step % length == 0:
            curve.append((step / epoch, float(np.mean(losses[-length:]))))
            if curve[-1][1] >= curve[-2][1]:
                halving.step()
        if halving.last_epoch >= _HALVINGS:
            break
        if (
            step >= min(settings.epochs * epoch, _MOST_ROUNDS * length)
            or time.monotonic() > deadline
        ):
            warnings.warn("The fit stopped before the posterior had settled.", stacklevel=5)
            break
    model.eval()
    model.learning_curve = curve[1:]
    return lambda: {site: value.detach() for site, value in guide().items()}


def _batches(pieces: Pieces, settings: Settings) -> Iterator[Pieces]:
    random = np.random.default_rng(int(torch.randint(2**62, ())))
    epochs = (pieces.batches(settings.batch_events, random) for _ in itertools.count())
    return itertools.chain.from_iterable(epochs)


def _nuts(
    model: Model, data: Encoded, pieces: Pieces, draws: int, warmup: int, shown: bool
) -> list[Values]:
    records = [data.pad(batch) for batch in pieces.batches(16 * STEPS)]

    def program() -> None:
        # Within one context, a `PyroSample` is drawn once for all the batches.
        with model._pyro_context:
            draw_priors(model)
            for number, record in enumerate(records):
                with scope(prefix=f"batch {number}"):
                    model(record, unrolled=True)

    chains, divergences = [], 0
    for _ in range(CHAINS):
        kernel = NUTS(program, max_plate_nesting=1, init_strategy=init_to_median(num_samples=3))
        run = MCMC(kernel, draws, warmup, disable_progbar=not shown)
        run.run()
        chains.append(run.get_samples())
        divergences += len(run.diagnostics()["divergences"]["chain 0"])
    stacked = {site: torch.stack([chain[site].detach() for chain in chains]) for site in chains[0]}
    r_hat = max(
        float(split_gelman_rubin(values).nan_to_num(1).max()) for values in stacked.values()
    )
    if divergences or r_hat > 1.05:
        warnings.warn(
            f"NUTS had {divergences} divergences and an R-hat of up to {r_hat:.2f}, so the "
            "posterior may be off. Raise warmup= and draws=, or narrow the priors.",
            stacklevel=5,
        )
    flat = {site: values.flatten(0, 1) for site, values in stacked.items()}
    return [{site: values[at] for site, values in flat.items()} for at in range(CHAINS * draws)]
