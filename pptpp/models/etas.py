"""ETAS, the epidemic-type aftershock sequence of Ogata (1988), in time and magnitude."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import pyro
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pptpp.models.endings import mark_before, no_mark, sample_end
from pptpp.models.gutenberg_richter import GutenbergRichter
from pptpp.models.intensity import IntensityModel
from pptpp.models.one_number import check_one_number, positive, sample_has
from pptpp.protocol import Cases, Conventions, Event, Histories

# (1 + t/c)^-p is the mean of exp(-u t/c) over u ~ Gamma(p, 1). On this grid of log u that holds to
# 0.1% for p from 1 to 2 and t up to 10⁸ c, so the state has a fixed size, whatever the history.
_LOG_U = torch.arange(-26.0, 3.5, 0.75)
# Nothing fades by more than this factor's log at once: arithmetic near underflow is very slow.
_FADED = 30.0
_NEWTON_STEPS = 100

# Past events' productivities, summed as they have faded at each rate [rows, grid]; the last mark.
Excitation = tuple[Tensor, Tensor]


class Etas(IntensityModel):
    """Every event, of magnitude m and an age t, raises the intensity above the `background` by

        productivity · exp(alpha · (m - least)) · (1 + t / c)^-p / c        (Omori's law)

    and m - `least` is exponential with the rate `beta` (Gutenberg and Richter's law; the b-value is
    beta / ln 10). The magnitude is the one field, and `least` is its least value in the training
    log. An event without one counts as the least. Marks, if there are several, are independent.
    """

    fit_options: ClassVar[Mapping[str, Any]] = {"optimiser": "lbfgs", "validation": 0.0}

    def __init__(
        self, marks: Sequence[str], unit: str | None = None, fields: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(marks, unit, {"magnitude": float} if fields is None else fields)
        check_one_number("ETAS", self.fields, "magnitude", needed=True)
        (self.field,) = self.fields
        self.least, self.step = 0.0, 0.01
        self.background = positive(0.5)
        self.productivity = positive(0.02)
        self.alpha = positive(1.0)
        self.c = positive(0.01)
        self.p = positive(1.2)
        self.beta = positive(math.log(10))
        self.mark_logits = nn.Parameter(torch.zeros(len(self.marks)))
        self.has_logits = nn.Parameter(torch.zeros(len(self.marks)))
        self.end_logits = nn.Parameter(torch.full((len(self.marks) + 1,), -2.0))

    def adapt(self, conventions: Conventions) -> None:
        """Start on the log's own scales, so that the fit is the same in any units."""
        super().adapt(conventions)
        (seen,), gaps = conventions.fields, conventions.gaps[1:-1]
        self.least, self.step = seen.quantile(0), seen.step
        self.background = torch.tensor(0.5 / statistics.fmean(gaps))
        self.c = torch.tensor(gaps[len(gaps) // 20])
        self.alpha = torch.tensor(4 / (seen.quantile(1) - self.least + self.step))
        self.beta = torch.tensor(math.log(2) / (seen.quantile(0.5) - self.least + self.step))

    def start(self, cases: Cases) -> Excitation:
        return self.c.new_zeros(len(cases), len(_LOG_U)), no_mark(self, len(cases))

    def emit(self, state: Excitation) -> None:
        if self.conventions.endings:
            sample_end(self, self.end_logits[state[1]], state[1])
        self.emit_fields(state, *self.sample_gap_and_mark(state))

    def emit_fields(self, state: Excitation, gap: Tensor, mark: Tensor) -> None:
        sample_has(self, self.field, self.has_logits[mark])
        pyro.sample(
            self.field, GutenbergRichter(self.beta.expand(len(mark)), self.least, self.step)
        )

    def update(self, state: Excitation, event: Event) -> Excitation:
        faded = state[0] * (-self._fading(event.gap)).exp()
        return faded + self._log_size(event).exp().to(faded)[:, None], event.mark

    def intensity(self, state: Excitation, gap: Tensor) -> Tensor:
        faded = state[0][:, None] * (-self._fading(gap)).exp()
        total = self.background + faded @ (self._offspring * self._rates)
        return total[..., None] * self.mark_logits.softmax(0)

    def compensator(self, state: Excitation, gap: Tensor) -> Tensor:
        spent = (state[0] * (-self._fading(gap)).expm1()) @ self._offspring
        return self.background * gap.double() - spent

    def invert_compensator(self, state: Excitation, value: Tensor) -> Tensor:
        """Newton's method, which rises to the root from below as the compensator is concave."""
        gap, due, rates = 0 * value.nan_to_num(), state[0] * self._offspring, self._rates
        for _ in range(_NEWTON_STEPS):
            spent = due * (-self._fading(gap.to(due))).expm1()
            short = (value - self.background * gap + spent.sum(1)).nan_to_num(0, math.inf)
            gap = gap + short / (self.background + ((due + spent) @ rates).clamp(min=0))
            if not (short > 1e-5 * value).any():
                break
        return gap

    def absorb(self, histories: Histories) -> Excitation:
        case = torch.arange(len(histories.length), device=histories.length.device)
        return self.unroll(histories, case, histories.length)

    def unroll(self, histories: Histories, case: Tensor, position: Tensor) -> Excitation:
        """With F the fading so far, the state is exp(-F) times the sum of each size · exp(F)."""
        fading = self._fading(histories.events.gap).double().cumsum(1)
        sums = (self._log_size(histories.events)[..., None] + fading).logcumsumexp(1)
        faded = pad((sums - fading).exp().to(self.c), (0, 0, 1, 0))
        return faded[case, position], mark_before(self, histories, case, position)

    @property
    def _rates(self) -> Tensor:
        return _LOG_U.to(self.c).exp() / self.c

    @property
    def _offspring(self) -> Tensor:
        """[grid]: the mean number of direct aftershocks of the least event, by rate of fading."""
        log_u = _LOG_U.to(self.c)
        return self.productivity * (self.p * log_u - log_u.exp()).softmax(0) / log_u.exp()

    def _fading(self, gap: Tensor) -> Tensor:
        return (gap[..., None] * self._rates).clamp(max=_FADED)

    def _log_size(self, event: Event) -> Tensor:
        return self.alpha * (event.fields[self.field] - self.least).nan_to_num(0)
