"""The posterior as a density over one vector z, whatever the units of the priors.

The value of a prior is θ = T(centre + scale · z), where T maps the real numbers to its support, and

    log p(z) = log p(θ, log) + log |det dθ/dz| + a constant.

The centre and scale come from the priors, so z is the same in hours as in minutes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import prune_subsample_sites, site_is_subsample
from torch import Tensor
from torch.distributions import biject_to

from pptpp.errors import Error, quoted
from pptpp.learning.encoding import Encoded
from pptpp.learning.maximum_likelihood import check_possible
from pptpp.learning.pieces import Pieces
from pptpp.learning.scoring import STEPS
from pptpp.protocol import Model, Record, draw_priors, hold

# The draws of the priors that give their spread, and how many of them are tried as the centre.
_DRAWS, _TRIED = 64, 16
# A normal distribution's interquartile range, in standard deviations.
_QUARTILES = 1.349
# A scale is halved at most this often.
_HALVINGS = 40

Values = dict[str, Tensor]


class _Placed(Messenger):
    """Gives each prior the value T(u) for its part u of `parts`, and adds up log |det dT/du|."""

    def __init__(self, parts: Values) -> None:
        super().__init__()
        self.parts = parts
        self.values: Values = {}
        self.log_jacobian: Any = 0.0

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in self.parts and not site_is_subsample(msg):
            # A support may depend on an earlier prior, so it is read as the program runs.
            part, transform = self.parts[msg["name"]], biject_to(msg["fn"].support)
            value = msg["value"] = self.values[msg["name"]] = transform(part)
            self.log_jacobian = (
                self.log_jacobian + transform.log_abs_det_jacobian(part, value).sum()
            )


@dataclass(frozen=True)
class Density:
    """log p(z). `like` has a tensor of each site's unconstrained shape and type, in z's order."""

    model: Model
    data: Encoded
    like: Values
    centre: Tensor
    scale: Tensor

    @property
    def pieces(self) -> Pieces:
        """The cases, which are never cut."""
        return Pieces.whole(self.data.lengths)

    @property
    def events(self) -> int:
        """The number of events, and at least 1."""
        return max(int(self.data.lengths.sum()), 1)

    def records(self) -> list[Record]:
        """The whole log, in large batches."""
        return [self.data.pad(batch) for batch in self.pieces.batches(16 * STEPS)]

    def __call__(self, z: Tensor, records: Sequence[Record], weight: float | None = None) -> Tensor:
        """log p(z) if `records` are the log; or the mean of it with each counted `weight` times."""
        with self._placed(z) as placed:
            draw_priors(self.model)
        program = poutine.trace(poutine.condition(self.model, data=placed.values))
        options = {"weight": weight or len(records), "unrolled": True}
        total = sum(program.get_trace(record, **options).log_prob_sum() for record in records)
        return total / len(records) + placed.log_jacobian

    def values(self, z: Tensor) -> Values:
        """Each `PyroSample` at `z`, by our names for them, and those worked out from others too."""
        with self._placed(z):
            return draw_priors(self.model)

    def _placed(self, z: Tensor) -> _Placed:
        parts = (self.centre + self.scale * z).split([each.numel() for each in self.like.values()])
        pairs = zip(self.like.items(), parts, strict=True)
        return _Placed({name: part.to(like).view(like.shape) for (name, like), part in pairs})


def density_of(model: Model, data: Encoded) -> Density:
    """The density, centred on a likely draw of the priors, and scaled to them."""
    draws = [_unconstrained_draw(model) for _ in range(_DRAWS)]
    flat = torch.stack([torch.cat([u.flatten().double() for u in each.values()]) for each in draws])
    low, median, high = flat.nan_to_num().quantile(flat.new_tensor([0.25, 0.5, 0.75]), dim=0)
    spread = (high - low) / _QUARTILES
    scale = torch.where((spread > 0) & (spread < torch.finfo(torch.float32).max), spread, 1.0)
    density = Density(model, data, draws[0], median, scale)
    # One batch is enough to find a place to start from.
    batches = density.pieces.batches(STEPS, np.random.default_rng(0))
    record = data.pad(batches[0])

    def height(point: Tensor) -> float:
        value = float(density((point - median) / scale, [record], len(batches)))
        return value if math.isfinite(value) else -math.inf

    centre = max([median, *flat[:_TRIED]], key=height)
    with hold(model, density.values((centre - median) / scale)):
        check_possible(model, data, density.pieces)
    sizes = [each.numel() for each in draws[0].values()]
    site = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)).to(centre.device)
    sign, middle, narrowed = torch.randn_like(centre).sign(), height(centre), scale.clone()
    # A vague prior is no guide to the size of a step. Each site's scale is halved until log p,
    # over one such step, bends by no more than 1 an event or half of its rise.
    for number in range(len(sizes)):
        for _ in range(_HALVINGS):
            step = narrowed * sign * (site == number)
            up, down = height(centre + step), height(centre - step)
            bend = abs(up + down - 2 * middle)
            if bend < math.inf and bend <= density.events + abs(up - down) / 2:
                break
            narrowed[site == number] /= 2
    return replace(density, centre=centre, scale=narrowed)


def _unconstrained_draw(model: Model) -> Values:
    trace = prune_subsample_sites(poutine.trace(draw_priors).get_trace(model))
    sites: dict[str, Any] = dict(trace.iter_stochastic_nodes())
    for name, site in sites.items():
        if site["fn"].support.is_discrete:
            raise Error(
                f"The prior {quoted(name)} of {type(model).__name__} is discrete, and fit needs "
                "continuous ones. A choice that differs by case can be a latent site in start."
            )
    return {name: biject_to(site["fn"].support).inv(site["value"]) for name, site in sites.items()}
