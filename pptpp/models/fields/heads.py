"""The sites of the default model's fields.

Each head starts as the training log's own distribution for the mark, and learns how the history
tilts it. One hidden layer serves all fields, and each value that is drawn is added to it for those
that follow.
"""

import math
from collections.abc import Sequence

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pptpp.models.fields import marginals
from pptpp.models.fields.clues import LEVEL, NUMBER, Clues
from pptpp.models.fields.histogram import Histogram
from pptpp.protocol.conventions import FieldSummary

# The rank of the free part of a tilt.
_SHAPES = 12
# A level seen this often has half of its tilt.
_FAMILIAR = 10.0
# A level is foreign to a mark whose log probability of it is this far below the whole log's.
_FOREIGN = 7.0


class Head(nn.Module):
    """What the heads of both kinds have: `outputs` from the hidden layer, and the marginals."""

    row: Tensor
    marginal: Tensor
    has: Tensor

    def __init__(
        self, summary: FieldSummary, marks: Sequence[str], hidden: int, outputs: int
    ) -> None:
        super().__init__()
        self.name = summary.name
        self.optional = summary.optional(marks)
        self.linear = nn.Linear(hidden, 1 + outputs)
        for weight in self.linear.parameters():
            nn.init.zeros_(weight)
        tables = {
            "row": marginals.rows_of(summary, marks),
            "marginal": marginals.smoothed(summary).log().float(),
            "has": marginals.has_logits(summary, marks).float(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def sample_has(self, output: Tensor, mark: Tensor) -> Tensor:
        """Sample whether the event has the field. A mark that always or never did stays so."""
        if not self.optional:
            return torch.ones_like(mark, dtype=torch.bool)
        usual = self.has[mark]
        logits = usual + output * (usual.abs() < marginals.ALWAYS)
        return pyro.sample(f"has {self.name}", dist.Bernoulli(logits=logits)) > 0


class NumberHead(Head):
    """A histogram with a spike for each rule.

    With z a bin's normal score, its marginal probability is multiplied by N(z; μ, σ) / N(z; 0, 1),
    a Gaussian copula, and by a free tilt of low rank.
    """

    edges: Tensor
    scores: Tensor
    shares: Tensor

    def __init__(self, summary: FieldSummary, marks: Sequence[str], hidden: int) -> None:
        super().__init__(summary, marks, hidden, 2 + _SHAPES + len(summary.rules))
        self.step, scores = summary.step, marginals.normal_scores(summary).float()
        shares = (
            torch.tensor([rule.shares for rule in summary.rules]).view(-1, len(summary.counts)).T
        )
        tables = {
            "edges": torch.tensor(summary.edges, dtype=torch.float64),
            "scores": torch.stack([scores, -scores.square() / 2]),
            "shares": (shares / (1 - shares.sum(1, keepdim=True)).clamp(min=1e-7)).log(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)
        centres = torch.linspace(-2, 2, _SHAPES)[:, None]
        self.shapes = nn.Parameter(0.5 * (-4 * (scores - centres).square()).exp())
        self.onward = nn.Linear(NUMBER, hidden, bias=False)

    def law(self, outputs: Tensor, row: Tensor, spikes: Tensor, there: Tensor) -> Histogram:
        """The distribution, with those `spikes` that are `there`."""
        mean, log_scale, free, lifts = outputs.split([1, 1, _SHAPES, spikes.shape[1]], 1)
        precision = (-2 * log_scale.clamp(-4, 0.3)).exp()
        tilt = torch.cat([mean * precision, precision - 1, free], 1)
        # A bin beyond the tails stays as unlikely as it is.
        shapes = self.shapes * (self.marginal.amax(0) > math.log(10 * marginals.UNHEARD))
        weights = torch.addmm(self.marginal[row], tilt, torch.cat([self.scores, shapes]))
        weights = weights.log_softmax(1)
        if spikes.shape[1]:
            lifts = (self.shares[row] + 2 * lifts).masked_fill(~there, -math.inf)
            parts = nn.functional.pad(lifts, (1, 0)).log_softmax(1)
            weights = torch.cat([weights + parts[:, :1], parts[:, 1:]], 1)
        return Histogram(weights, self.edges, self.step, spikes)


class CategoryHead(Head):
    """A mixture of the tilted marginal and of repeats of the case's earlier levels."""

    trust: Tensor
    foreign: Tensor

    def __init__(self, summary: FieldSummary, marks: Sequence[str], hidden: int) -> None:
        super().__init__(summary, marks, hidden, _SHAPES + 3)
        counts = torch.tensor(summary.counts).sum(0)
        self.shapes = nn.Parameter(0.3 * torch.randn(_SHAPES, len(counts)))
        self.register_buffer("trust", counts / (counts + _FAMILIAR), persistent=False)
        # A level is not passed on to a mark that would have had it by now, as another team's clerk.
        foreign = self.marginal < (counts / counts.sum()).log() - _FOREIGN
        self.register_buffer("foreign", foreign, persistent=False)
        self.onward = nn.Linear(LEVEL, hidden, bias=False)

    def law(self, outputs: Tensor, row: Tensor, earlier: Tensor) -> dist.Categorical:
        """The distribution, given the `earlier` levels [rows, any], of which -1 is none."""
        free, lifts = outputs[:, :_SHAPES], outputs[:, _SHAPES : _SHAPES + earlier.shape[1]]
        fresh = torch.addmm(self.marginal[row], free, self.shapes * self.trust).softmax(1)
        level = earlier.clamp(min=0)
        barred = (earlier < 0) | self.foreign[row[:, None], level]
        parts = nn.functional.pad((4 * lifts - 2).masked_fill(barred, -math.inf), (1, 0)).softmax(1)
        chances = (fresh * parts[:, :1]).scatter_add(1, level, parts[:, 1:])
        return dist.Categorical(probs=chances + 1e-20)


class FieldHeads(nn.Module):
    """Samples every field, given a context and the event's gap and mark."""

    def __init__(
        self, marks: Sequence[str], summaries: Sequence[FieldSummary], context: int, hidden: int
    ) -> None:
        super().__init__()
        self.first = nn.Linear(context + 2, hidden)
        self.mark = nn.Embedding(len(marks), hidden)
        nn.init.normal_(self.mark.weight, std=0.5)
        self.heads = nn.ModuleList(
            (NumberHead if each.edges else CategoryHead)(each, marks, hidden) for each in summaries
        )

    def forward(
        self, clues: Clues, ledger: Tensor, context: list[Tensor], gap: Tensor, mark: Tensor
    ) -> None:
        """`gap` holds the gap's two features, and `context` the other inputs in parts."""
        hidden = self.first(torch.cat([*context, gap], 1)) + self.mark(mark)
        now = ledger[:, 0, :0]
        for head in self.heads:
            assert isinstance(head, Head)
            outputs, row = head.linear(hidden.relu()), head.row[mark]
            has, outputs = head.sample_has(outputs[:, 0], mark), outputs[:, 1:]
            if isinstance(head, NumberHead):
                assert clues.numbers is not None
                law = head.law(outputs, row, *clues.spikes[now.shape[1]](ledger, now, row))
                value = pyro.sample(head.name, law).double().where(has, math.nan)
                told = clues.numbers.encoded(value, now.shape[1])
                now = torch.cat([now, value[:, None]], 1)
            else:
                assert isinstance(head, CategoryHead)
                earlier = clues.earlier_levels(ledger, head.name)
                level = pyro.sample(head.name, head.law(outputs, row, earlier)).where(has, -1)
                told = clues.levels[clues.categories.index(head.name)](level)
            hidden = hidden + head.onward(told)
