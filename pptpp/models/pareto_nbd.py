"""Pareto/NBD (Schmittlein, Morrison and Colombo 1987), with Gamma-Gamma spend."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pptpp.models.one_number import check_one_number, positive, sample_has
from pptpp.models.purchases import NextPurchase, Spend
from pptpp.protocol import Cases, Conventions, Event, Model

# A fixed price would take the shapes of the amounts, and the likelihood, to infinity.
_MOST_SHAPE = 1000.0


class Customer(NamedTuple):
    """The `repeats` so far (-1 before an opening purchase), the `time` of the last, and the number
    and the sum of their `amounts` above 0.
    """

    repeats: Tensor
    time: Tensor
    amounts: Tensor
    spent: Tensor


class ParetoNBD(Model):
    """Each customer buys at a rate λ ~ Gamma(`r`, `alpha`), and leaves for good, unseen, at a rate
    μ ~ Gamma(`s`, `beta`). Amounts are Gamma(`p`, ν), with a customer's ν ~ Gamma(`q`, `gamma`).

    The three rates are summed over exactly: at a purchase, each has a Gamma posterior. So the model
    has no latent site, and an answer pays nothing for the history.

    The amount is the one field, if there is any; it may be 0. That of an opening purchase has
    parameters of its own, and says nothing of later ones. Marks are independent.
    """

    # A piece of a case would lose the count of its purchases, so the window is longer than any.
    fit_options: ClassVar[Mapping[str, Any]] = {
        "optimiser": "lbfgs",
        "validation": 0.0,
        "window": 10**9,
    }

    def __init__(
        self, marks: Sequence[str], unit: str | None = None, fields: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(marks, unit, fields)
        check_one_number("Pareto/NBD", self.fields, "amount", needed=False)
        self.r = positive(1.0)
        self.alpha = positive(1.0)
        self.s = positive(0.5)
        self.beta = positive(2.0)
        self.p = positive(3.0, _MOST_SHAPE)
        self.q = positive(4.0, _MOST_SHAPE)
        self.gamma = positive(1.0)
        self.first_shapes = positive([3.0, 4.0], _MOST_SHAPE)
        self.first_gamma = positive(1.0)
        self.zero_logit = nn.Parameter(torch.tensor(-6.0))
        self.mark_logits = nn.Parameter(torch.zeros(len(self.marks)))
        self.has_logits = nn.Parameter(torch.zeros(len(self.marks)))

    def adapt(self, conventions: Conventions) -> None:
        """Start on the log's own scales, so that the fit is the same in any units."""
        super().adapt(conventions)
        self.alpha = torch.tensor(statistics.fmean(conventions.gaps))
        self.beta = 2 * self.alpha.detach()
        for seen in conventions.fields:
            self.gamma = self.first_gamma = torch.tensor(max(seen.quantile(0.7), seen.step))

    def start(self, cases: Cases) -> Customer:
        zero = torch.zeros(len(cases), dtype=torch.float64, device=cases.device)
        return Customer(zero - int(self.conventions.opens_with_event), zero, zero, zero)

    def emit(self, state: Customer) -> None:
        buying = self.r + state.repeats.clamp(min=0), self.alpha + state.time
        gaps = NextPurchase(buying, (self.s, self.beta + state.time), self.conventions.endings)
        if self.conventions.endings:
            pyro.sample("end", dist.Bernoulli(1 - gaps.returns))
        gap = pyro.sample("gap", gaps)
        mark = pyro.sample("mark", dist.Categorical(logits=self.mark_logits.expand(len(gap), -1)))
        self.emit_fields(state, gap, mark)

    def emit_fields(self, state: Customer, gap: Tensor, mark: Tensor) -> None:
        for name in self.fields:
            first = torch.stack([*self.first_shapes, self.first_gamma])
            later = torch.stack([self.p, self.q, self.gamma])
            p, q, gamma = torch.where(state.repeats[:, None] < 0, first, later).double().T
            sample_has(self, name, self.has_logits[mark])
            pyro.sample(name, Spend(p, q + p * state.amounts, gamma + state.spent, self.zero_logit))

    def update(self, state: Customer, event: Event) -> Customer:
        repeat = state.repeats >= 0
        amount = repeat * sum(event.fields[name].nan_to_num(0) for name in self.fields)
        amounts, spent = state.amounts + (amount > 0), state.spent + amount
        return Customer(state.repeats + 1, event.time, amounts, spent)
