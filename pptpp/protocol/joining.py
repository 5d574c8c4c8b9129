"""One distribution for a whole batch, from those that its parts have under different draws."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from types import SimpleNamespace
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor, distributions

from pptpp.montecarlo import from_scores
from pptpp.protocol.fields import cdf, quantile, support_of
from pptpp.protocol.gaps import Gap, bounds_of, gap_of, given_probs
from pptpp.protocol.mixture import LogNormalMixture
from pptpp.protocol.priors import hold

# Each of these is made from a number a row for each name in its `arg_constraints`.
_PLAIN = (dist.Beta, dist.Exponential, dist.Gamma, dist.LogNormal, dist.Normal, dist.Weibull)


@dataclass(frozen=True)
class Parts:
    """A batch's rows by their draw: those of part i are `rows[i]`, under the draw `holds[i]`."""

    holds: Sequence[hold]
    rows: Sequence[Tensor]

    @staticmethod
    def of(draw: Tensor, holds: Sequence[hold]) -> "Parts":
        """For rows that have these indices into `holds`. No rows are one empty part."""
        ordered, order = draw.sort(stable=True)
        numbers, sizes = ordered.unique_consecutive(return_counts=True)
        own = [holds[number] for number in numbers.tolist() or [0]]
        return Parts(own, order.split(sizes.tolist() or [0]))

    @cached_property
    def sizes(self) -> list[int]:
        return [rows.shape[0] for rows in self.rows]

    @cached_property
    def order(self) -> Tensor:
        return torch.cat(list(self.rows))

    @cached_property
    def place(self) -> Tensor:
        """Where each row is, once the parts are laid end to end."""
        return self.order.argsort()

    def split(self, values: Tensor | None) -> Sequence[Any]:
        """Each part's own of `values`."""
        return [None] * len(self.rows) if values is None else values[self.order].split(self.sizes)

    def merge(self, values: Sequence[Tensor], axes: int = 0) -> Tensor:
        """The inverse of `split`. A row's value has so many `axes`; a part's rows may share one."""
        shape = values[0].shape[values[0].dim() - axes :]
        pairs = zip(values, self.sizes, strict=True)
        return torch.cat([each.expand(size, *shape) for each, size in pairs])[self.place]

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        """`function` of each part's own of the `arguments`, under its draw."""
        results = []
        for held, *own in zip(self.holds, *arguments, strict=True):
            with held:
                results.append(function(*own))
        return results


def joined(laws: Sequence[Any], parts: Parts) -> Any:
    """The distribution that is `laws[i]` on part i. Where it can, it joins their parameters."""
    first = laws[0]

    def merged(names: Any, axes: int) -> dict[str, Tensor]:
        return {name: parts.merge([getattr(law, name) for law in laws], axes) for name in names}

    for kind, axes in ((distributions.Bernoulli, 0), (distributions.Categorical, 1)):
        if all(isinstance(law, kind) for law in laws):
            given = merged(["probs" if given_probs(first) else "logits"], axes)
            return getattr(dist, kind.__name__)(**given, validate_args=False)
    if all(type(law) is type(first) for law in laws):
        if type(first) in _PLAIN:
            return type(first)(**merged(first.arg_constraints, 0), validate_args=False)
        if type(first) is LogNormalMixture:
            return LogNormalMixture(**merged(("logits", "loc", "scale"), 1))
    return _Joined(laws, parts)


class _Joined(dist.TorchDistribution):
    """Any distributions, each of which is asked in turn, and may read its draw only then.

    It serves as a latent site's, as a field's, and as the `Gap` of a gap's.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, laws: Sequence[Any], parts: Parts) -> None:
        pairs = zip(laws, parts.sizes, strict=True)
        self.laws = [law if law.batch_shape == (n,) else law.expand((n,)) for law, n in pairs]
        self.parts = parts
        super().__init__(parts.order.shape, laws[0].event_shape, validate_args=False)

    def _each(self, function: Callable[..., Tensor], owners: Any, *values: Any) -> Tensor:
        results = self.parts.map(function, owners, *map(self.parts.split, values))
        return self.parts.merge(results, results[0].dim() - 1)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._each(lambda law: law(), self.laws)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._each(lambda law, own: law.log_prob(own), self.laws, value)

    def cdf(self, value: Tensor) -> Tensor:
        return self._each(cdf, self.laws, value)

    def icdf(self, value: Tensor) -> Tensor:
        return self._each(quantile, self.laws, value)

    def from_scores(self, scores: Callable[[torch.Size], Tensor]) -> Tensor:
        """As `montecarlo.from_scores`."""
        whole = cache(lambda shape: scores(self.batch_shape + shape))

        def draw(law: Any, rows: Tensor) -> Tensor:
            return from_scores(law, lambda shape: whole(shape[1:])[rows])

        return self._each(draw, self.laws, torch.arange(len(self.parts.order)).to(self.parts.order))

    @cached_property
    def support(self) -> Any:
        """Each row's constraint: what `bounds_of` reads, and `check`."""
        ends: list[Tensor | None] = []
        sides = zip(*self.parts.map(bounds_of, self.laws), strict=True)
        for side, none in zip(sides, (-math.inf, math.inf), strict=True):
            own = [torch.as_tensor(none if end is None else end) for end in side]
            end = self.parts.merge([each.to(self.parts.order.device, torch.double) for each in own])
            ends.append(end if end.isfinite().any() else None)
        supports = self.parts.map(support_of, self.laws)
        return SimpleNamespace(
            lower_bound=ends[0],
            upper_bound=ends[1],
            is_discrete=supports[0].is_discrete,
            check=partial(self._each, lambda support, own: support.check(own), supports),
        )

    @cached_property
    def _gaps(self) -> list[Gap]:
        return self.parts.map(gap_of, self.laws)

    def log_survival(self, gap: Tensor) -> Tensor:
        return self._each(lambda gaps, own: gaps.log_survival(own), self._gaps, gap)

    def log_density(self, gap: Tensor) -> Tensor:
        return self._each(lambda gaps, own: gaps.log_density(own), self._gaps, gap)

    def log_never(self, like: Tensor) -> Tensor | None:
        def own(gaps: Gap, like: Tensor) -> Tensor:
            return like - math.inf if (never := gaps.log_never(like)) is None else never

        never = self._each(own, self._gaps, like)
        return never if never.isfinite().any() else None

    def draw(self, uniform: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
        return self._each(lambda gaps, *own: gaps.draw(*own), self._gaps, uniform, low, high)
