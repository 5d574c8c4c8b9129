"""The scores of a mixture: of particles, or of draws from a posterior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor, distributions

from pptpp.protocol.likelihood import Scores


@dataclass(frozen=True)
class _Gaps:
    log_weight: Tensor
    parts: Callable[[Tensor], Tensor]
    support = distributions.constraints.positive

    def log_survival(self, gap: Tensor) -> Tensor:
        return (self.log_weight + self.parts(gap)).logsumexp(1).clamp(max=0)


def blend(
    log_weight: Tensor,
    scores: tuple[Tensor, Tensor, Tensor],
    marks: Tensor,
    log_survival: Callable[[Tensor], Tensor] | None,
    fields: Mapping[str, Tensor],
) -> Scores:
    """Each site's score given the sites before it, for parts with `log_weight` [rows, parts].

    The parts have `scores` (end, gap, mark) and those of `fields`, each [rows, parts], and the
    chances `marks` [rows, parts, marks]. `log_survival` maps gaps [rows] to [rows, parts]; None
    without time.
    """
    weights, blended = [log_weight.log_softmax(1)], []
    for score in (*scores, *fields.values()):
        joint = weights[-1] + score
        blended.append(joint.logsumexp(1))
        weights.append(joint - blended[-1][:, None])
    chances = (weights[2].detach().exp()[..., None] * marks.detach()).sum(1)
    sites: dict[str, object] = {"mark": distributions.Categorical(chances, validate_args=False)}
    if log_survival is not None:
        sites["gap"] = _Gaps(weights[1], log_survival)
    end, gap, mark, *values = blended
    return Scores(end, gap, mark, sites, fields=dict(zip(fields, values, strict=True)))
