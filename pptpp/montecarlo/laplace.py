"""An importance proposal for z ~ N(0, I) given data, by Laplace's method without gradients."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

# This share of the draws comes from the prior, which bounds the weights (a defensive mixture).
_DEFENSIVE = 0.1
# The rest is this much wider than the fit in one dimension, as a posterior's tails may be heavier.
_WIDER = 0.25
# Each iteration may make the fit at most twice as wide, where the density is not concave.
_FLATTEST = 0.25
# A step may be this long, or as long as the distance already gone.
_LONGEST_STEP = 2.0
# A fit has settled once it moves by under half a standard deviation and its variance by under 2×.
_SETTLED_STEP, _SETTLED_VARIANCE = 0.5, 2.0


@dataclass(frozen=True)
class Laplace:
    """For each problem, the normal distribution of `mean + factor @ e`, where e ~ N(0, I)."""

    mean: Tensor
    factor: Tensor

    def draw(self, problem: Tensor, scores: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """z [rows, dims] from standard normal `scores`, and log prior(z) / proposal(z)."""
        mean, factor = self.mean[problem], self.factor[problem]
        z = torch.where(uniform[:, None] < _DEFENSIVE, scores, mean + _times(factor, scores))
        whitened = torch.linalg.solve(factor, z - mean)
        log_ratio = (z.square() - whitened.square()).sum(1) / 2 - factor.slogdet()[1]
        return z, -(log_ratio + math.log1p(-_DEFENSIVE)).logaddexp(z.new_tensor(_DEFENSIVE).log())


def stencil(dims: int) -> Tensor:
    """The fewest points that fix a quadratic: 0, ±eᵢ, and eᵢ + eⱼ for i < j."""
    eye = torch.eye(dims, dtype=torch.float64)
    return torch.cat([eye[:1] * 0, eye, -eye, eye[torch.triu_indices(dims, dims, 1)].sum(0)])


def fit_laplace(
    log_likelihood: Callable[[Tensor, Tensor], Tensor], dims: int, most: Tensor
) -> tuple[Laplace, Tensor]:
    """The fits after at `most` so many Newton iterations each, and the iterations taken.

    `log_likelihood(problem [rows], z [rows, dims])` is asked at a `stencil` one standard deviation
    wide, whose differences give the gradient g and the Hessian H. The next fit has the mean
    m - H⁻¹g and the covariance -H⁻¹. The last is widened a little. Without any, it is the prior.
    """
    points, (i, j) = stencil(dims).to(most.device), torch.triu_indices(dims, dims, 1)
    mean, factor = points.new_zeros(len(most), dims), points[1 : dims + 1].repeat(len(most), 1, 1)
    taken, going = torch.zeros_like(most), most > 0
    while len(problem := going.nonzero()[:, 0]):
        z = mean[problem, None] + points @ factor[problem].mT
        height = log_likelihood(problem.repeat_interleave(len(points)), z.flatten(0, 1))
        height = height.view(len(z), -1) - z.square().sum(2) / 2
        centre, up, down, both = height.split([1, dims, dims, len(i)], 1)
        precision = torch.diag_embed(2 * centre - up - down)
        precision[:, i, j] = precision[:, j, i] = up[:, i] + up[:, j] - centre - both
        # Beside a point that the data rule out there is no quadratic: go to the best point.
        smooth = height.isfinite().all(1)
        precision[~smooth] = points[1 : dims + 1]
        curvature, axes = torch.linalg.eigh(precision)
        root = axes / curvature.clamp(min=_FLATTEST).sqrt()[:, None]
        whitened, fitted = _times(root.mT, (up - down) / 2), factor[problem] @ root
        step = _times(fitted, whitened)
        reach = mean[problem].norm(dim=1).clamp(min=_LONGEST_STEP)
        step = step * (reach / step.norm(dim=1)).clamp(max=1)[:, None]
        best = z[torch.arange(len(z)), height.nan_to_num(-math.inf).argmax(1)]
        mean[problem] = torch.where(smooth[:, None], mean[problem] + step, best)
        factor[problem] = fitted
        steady = (curvature.log().abs() < math.log(_SETTLED_VARIANCE)).all(1)
        taken[problem] += 1
        going[problem] = ~(steady & (whitened.norm(dim=1) < _SETTLED_STEP))
        going &= taken < most
    wider = 1 + _WIDER / math.sqrt(dims) * (taken > 0).double()
    return Laplace(mean, factor * wider[:, None, None]), taken


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None])[..., 0]
