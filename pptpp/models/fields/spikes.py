"""The values that a number's rules give, at which its distribution has spikes."""

import torch
from torch import Tensor, nn

from pptpp.models.fields.histogram import on_grid
from pptpp.models.fields.ledger import Columns
from pptpp.protocol.conventions import FieldSummary

# A sum keeps digits finer than the grid's, so that a value off the grid can still be repeated.
_FINER = 1e-3
# Times this, half a cent is rounded away from zero, as in commerce.
HALF_UP = 1 + 1e-14


class Spikes(nn.Module):
    """Applies `summary.rules`. It has nothing to learn.

    A rule gives no spike if all its terms are missing, or if its value has a sign that the mark's
    never had. Nor does it beyond the histogram's tails, so that multiples of multiples cannot grow
    without bound. A plain sum may pass them by as much as the largest last value, as a running
    total must, which is growth by a bounded step.
    """

    weights: Tensor
    past: Tensor
    plain: Tensor
    signs: Tensor

    def __init__(self, summary: FieldSummary, columns: Columns) -> None:
        super().__init__()
        self.columns, self.step, names = columns, summary.step, columns.terms(summary.name)
        weights = torch.zeros(len(names), len(summary.rules), dtype=torch.float64)
        for at, rule in enumerate(summary.rules):
            for weight, term in rule.terms:
                weights[names.index(term), at] = weight
        plain = [
            all(
                abs(weight) == 1 and term.kind not in ("scaled", "product")
                for weight, term in terms
            )
            for terms in (rule.terms for rule in summary.rules)
        ]
        edges, counted = torch.tensor(summary.edges), torch.tensor(summary.counts) > 0
        sides = (edges[1:] <= 0, (edges[:-1] <= 0) & (edges[1:] > 0), edges[:-1] > 0)
        self.low, self.high = ((summary.edges[at] - 0.5) * self.step for at in (1, -2))
        entries = 4 * len(columns)
        tables = {
            "weights": weights,
            "past": weights[:entries, ~weights[entries:].any(0)],
            "plain": torch.tensor(plain, dtype=torch.bool) & (weights[-1] == 0),
            "signs": torch.stack([(counted & side).any(1) for side in sides], 1),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, ledger: Tensor, now: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        """The spikes [rows, rules], and which of them are there. `row` is that of each mark."""
        if not self.weights.shape[1]:
            return now[:, :0], now[:, :0].bool()
        terms = self.columns.values(ledger, now)
        there = (~terms[:, :-1].isnan()).double() @ self.weights[:-1].abs() > 0
        points = terms.nan_to_num(0.0) @ self.weights / self.step
        fine = on_grid((points / _FINER).round(), self.step * _FINER)
        values = fine.where(self.plain, on_grid((points * HALF_UP).round(), self.step)) + 0.0
        last = ledger[:, 0, : len(self.columns.fields)].nan_to_num(0.0).abs()
        slack = last.amax(1, keepdim=True) * self.plain
        there &= (values > self.low - slack) & (values < self.high + slack)
        values = values.where(there, 0.0)
        return values, there & self.signs[row[:, None], values.sign().long() + 1]

    def foreseen(self, ledger: Tensor) -> Tensor:
        """The values of the rules that need nothing of the next event."""
        return ledger[:, :4, : len(self.columns)].flatten(1).nan_to_num(0.0) @ self.past
