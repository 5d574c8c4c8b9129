"""The multivariate Hawkes process with exponential kernels (Hawkes 1971)."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pptpp.errors import Error
from pptpp.models.endings import sample_end
from pptpp.models.intensity import IntensityModel
from pptpp.protocol import Cases, Conventions, Event, Histories

# Beyond this many marks, a decay for each pair makes states too large.
_MANY = 64
# Nothing fades by more than this factor's log at once: arithmetic near underflow is very slow.
_FADED = -30.0
_NEWTON_STEPS = 200

# The faded counts [rows, source, target] (target is 1 unless pairwise), and the last mark.
Counts = tuple[Tensor, Tensor]


class Hawkes(IntensityModel):
    """Each event of mark j adds `branching[i, j] · d · exp(-d · t)` to the intensity of mark i.

    `d` is `decay[i, j]`, and the intensity starts from `baseline[i]`. So `branching[i, j]` is the
    mean number of i that one j causes directly. The decay is learnt for each pair of marks if
    `pairwise` (by default, up to 64 marks), and otherwise for each source j. Values that are given
    are used as they are, and as the starting point of a fit.

    >>> Hawkes(["shock"], "h", baseline=0.5, branching=0.25, decay=2.0).branching
    tensor([[0.2500]], grad_fn=...)
    """

    fit_options: ClassVar[Mapping[str, Any]] = {"learning_rate": 0.05}

    def __init__(
        self,
        marks: Sequence[str],
        unit: str | None = None,
        *,
        baseline: Any = None,
        branching: Any = None,
        decay: Any = None,
        pairwise: bool | None = None,
    ) -> None:
        super().__init__(marks, unit)
        count = len(self.marks)
        if pairwise is None:
            pairwise = count <= _MANY if decay is None else _numbers("decay", decay).dim() == 2
        self.log_baseline = nn.Parameter(torch.zeros(count))
        self.log_branching = nn.Parameter(torch.zeros(count, count))
        self.log_decay = nn.Parameter(torch.zeros(count if pairwise else 1, count))
        self.end_logits = nn.Parameter(torch.full((count + 1,), -2.0))
        given = {"baseline": baseline, "branching": branching, "decay": decay}
        self.options = {"pairwise": pairwise} | {
            name: _numbers(name, value).tolist()
            for name, value in given.items()
            if value is not None
        }
        self.adapt(self.conventions)

    @torch.no_grad()
    def adapt(self, conventions: Conventions) -> None:
        super().adapt(conventions)
        # The parameters are logs, so a start that scales with the gaps makes the whole fit do so.
        count, gaps = len(self.marks), conventions.gaps[1:-1]
        starts = {
            "baseline": 0.3 / count / statistics.fmean(gaps),
            "branching": 0.3 * torch.eye(count) + 0.4 / count,
            "decay": 0.3 / statistics.geometric_mean(gaps),
        }
        for name, start in starts.items():
            weight = getattr(self, f"log_{name}")
            value = torch.as_tensor(self.options.get(name, start), dtype=torch.float64)
            try:
                # The floor is still exactly 0, but can be averaged.
                weight.copy_(value.log().clamp(min=-1000))
            except RuntimeError:
                raise Error(
                    f"The {name} has the shape {list(value.shape)}, which does not fit "
                    f"{list(weight.shape)}, for {count} marks."
                ) from None

    @property
    def baseline(self) -> Tensor:
        """[marks]: the intensities without any history."""
        return self.log_baseline.exp()

    @property
    def branching(self) -> Tensor:
        """[target, source]: the mean number of events that one event causes directly."""
        return self.log_branching.exp()

    @property
    def decay(self) -> Tensor:
        """[target, source], or [1, source] unless pairwise: the rate at which an effect fades."""
        return self.log_decay.exp()

    def start(self, cases: Cases) -> Counts:
        last = torch.full((len(cases),), len(self.marks), device=self.log_decay.device)
        return self.log_decay.new_zeros(len(cases), *self.log_decay.T.shape), last

    def emit(self, state: Counts) -> None:
        if self.conventions.endings:
            sample_end(self, self.end_logits[state[1]], state[1])
        super().emit(state)

    def intensity(self, state: Counts, gap: Tensor) -> Tensor:
        counts = state[0][:, None] * self._exponent(gap).exp_()
        jumps = (self.branching * self.decay).T.contiguous()
        excited = counts[..., 0] @ jumps if counts.shape[-1] == 1 else (counts * jumps).sum(-2)
        return self.baseline + excited

    def compensator(self, state: Counts, gap: Tensor) -> Tensor:
        spent = (state[0] * self._exponent(gap).expm1_()).flatten(1) @ self._offspring()
        return self.baseline.sum() * gap.double() - spent

    def invert_compensator(self, state: Counts, value: Tensor) -> Tensor:
        """Newton's method, which rises to the root from below as the compensator is concave."""
        baseline, decay = self.baseline.sum().double(), self.decay.T.reshape(-1, 1)
        # Rows go last, where sums over a few kernels are much faster.
        due = (state[0].flatten(1) * self._offspring()).T.contiguous()
        sums = torch.cat([torch.ones_like(decay), decay], 1).T
        whole, rate = (sums @ due).double()
        gap = (value / (baseline + rate)).fmax((value - whole) / baseline)
        rows, at, found = torch.arange(len(gap), device=gap.device), gap, gap.clone()
        tolerance = 1e-5 * value.minimum(whole) + 1e-12 * value
        for _ in range(_NEWTON_STEPS):
            faded = (decay * -at.to(decay.dtype)).clamp_(min=_FADED).expm1_().mul_(due)
            spent = faded.sum(0)
            short = value - baseline * at + spent
            at = at + short / (baseline + (sums[1] @ faded.add_(due)))
            going = (short > tolerance) & (at < math.inf)
            if 2 * int(going.sum()) <= len(rows):
                found[rows] = at
                kept = going.nonzero()[:, 0]
                if not len(kept):
                    break
                rows, at, value, tolerance = rows[kept], at[kept], value[kept], tolerance[kept]
                due = due.index_select(1, kept)
        return found.where(gap.isfinite(), gap)

    def update(self, state: Counts, event: Event) -> Counts:
        counts = state[0] * self._exponent(event.gap).exp_()
        mark = event.mark[:, None, None].expand(-1, 1, counts.shape[2])
        return counts.scatter_add_(1, mark, counts.new_ones(()).expand_as(mark)), event.mark

    def absorb(self, histories: Histories) -> Counts:
        events, length = histories.events, histories.length
        real = torch.arange(events.mark.shape[1], device=length.device) < length[:, None]
        time = (events.gap.double() * real).cumsum(1)
        age = (time[:, -1:] - time).to(self.log_decay.dtype)
        left = (-self.decay.T[events.mark] * age[..., None]).exp() * real[..., None]
        counts = self.start(histories.cases)[0]
        counts = counts.scatter_add(1, events.mark[..., None].expand_as(left), left)
        return counts, self._last(histories).gather(1, length[:, None])[:, 0]

    def unroll(self, histories: Histories, case: Tensor, position: Tensor) -> Counts:
        gap, mark, decay = histories.events.gap.T, histories.events.mark.T, self.decay.T
        at = position * len(histories.length) + case
        with torch.no_grad():
            kept = self._exponent(gap).exp_()
            counts = kept.new_full((len(gap) + 1, *kept.shape[1:]), math.exp(_FADED))
            counts[1:].scatter_(2, mark[..., None, None].expand(-1, -1, 1, kept.shape[3]), 1.0)
            chosen = _scan(counts, kept).flatten(0, 1).index_select(0, at)
        if decay.requires_grad:
            # The slope in the decay obeys a recursion of its own, far cheaper than autograd's loop.
            slope = torch.zeros_like(counts)
            torch.mul(counts[:-1], kept, out=slope[1:]).mul_(-gap[..., None, None])
            slope = _scan(slope, kept).flatten(0, 1).index_select(0, at)
            chosen = torch.addcmul(chosen, slope, (decay - decay.detach()).contiguous())
        return chosen, self._last(histories)[case, position]

    def _last(self, histories: Histories) -> Tensor:
        return nn.functional.pad(histories.events.mark, (1, 0), value=len(self.marks))

    def _exponent(self, gap: Tensor) -> Tensor:
        """[..., source, target]: the log of the share of a count that is left after `gap`."""
        exponent = gap[..., None, None] * -self.decay.T.contiguous()
        with torch.no_grad():  # the gradient is negligible where the floor holds
            return exponent.clamp_(min=_FADED)

    def _offspring(self) -> Tensor:
        """The events that each count, flattened, has still to cause."""
        branching = self.branching
        return branching.T.flatten() if len(self.log_decay) > 1 else branching.sum(0)


def _scan(values: Tensor, kept: Tensor) -> Tensor:
    """Add to each step of `values`, in place, the share `kept` of the step before."""
    steps = values.unbind()
    for before, after, share in zip(steps, steps[1:], kept.unbind(), strict=False):
        after.addcmul_(before, share)
    return values


def _numbers(name: str, value: Any) -> Tensor:
    try:
        numbers = torch.as_tensor(value, dtype=torch.float64)
    except (TypeError, ValueError, RuntimeError):
        raise Error(f"The {name} must be a number or a table of numbers, not {value!r}.") from None
    if not (numbers.isfinite() & (numbers > 0 if name == "decay" else numbers >= 0)).all():
        raise Error(
            f"The {name} must be finite and {'above' if name == 'decay' else 'at least'} 0."
        )
    return numbers
