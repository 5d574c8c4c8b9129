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
from pptpp.models.fields.lasso import Sparse
from pptpp.protocol.conventions import FieldSummary

# The rank of the free part of a tilt, and how many smooth bumps a number's has besides.
_SHAPES, _BUMPS = 12, 6
# A level or a bin with this many training values has half of its own tilt. A rarer one would learn
# which of its values were held out, and so stop the training early.
_FAMILIAR = 200.0
# A level is foreign to a mark whose log probability of it is this far below the whole log's.
_FOREIGN = 7.0
# The strength of the penalty on the hidden layer's inputs.
_LASSO = 0.3
# The free tilt has many weights, and so learns this much more slowly than the rest.
_SLOWLY = 0.3


class Head(nn.Module):
    """What the heads of both kinds have: `outputs` from the hidden layer, and the marginals."""

    row: Tensor
    marginal: Tensor
    has: Tensor
    trust: Tensor

    def __init__(
        self, summary: FieldSummary, marks: Sequence[str], hidden: int, outputs: int
    ) -> None:
        super().__init__()
        self.name = summary.name
        self.optional = summary.optional(marks)
        self.linear = nn.Linear(hidden, 1 + outputs)
        for weight in self.linear.parameters():
            nn.init.zeros_(weight)
        counts = torch.tensor(summary.counts).sum(0)
        self.shapes = nn.Parameter(0.3 * torch.randn(_SHAPES, len(counts)))
        tables = {
            "trust": counts / (counts + _FAMILIAR),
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
    a Gaussian copula, by smooth bumps in z, and by a free tilt of low rank. μ is a regression on
    the case's last score and on its mean score, with coefficients from the network.
    """

    edges: Tensor
    scores: Tensor
    shares: Tensor

    def __init__(self, summary: FieldSummary, marks: Sequence[str], hidden: int) -> None:
        super().__init__(summary, marks, hidden, 4 + _BUMPS + _SHAPES + len(summary.rules))
        self.step, scores = summary.step, marginals.normal_scores(summary).float()
        shares = (
            torch.tensor([rule.shares for rule in summary.rules]).view(-1, len(summary.counts)).T
        )
        bumps = (-2 * (scores - torch.linspace(-2, 2, _BUMPS)[:, None]).square()).exp()
        tables = {
            "edges": torch.tensor(summary.edges, dtype=torch.float64),
            "scores": torch.cat([torch.stack([scores, -scores.square() / 2]), bumps]),
            "shares": (shares / (1 - shares.sum(1, keepdim=True)).clamp(min=1e-7)).log(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)
        self.onward = Sparse(NUMBER, hidden, _LASSO)

    def law(
        self, outputs: Tensor, row: Tensor, clues: Clues, ledger: Tensor, now: Tensor
    ) -> Histogram:
        """The distribution, given the case's `ledger` and the event's earlier numbers `now`."""
        past = clues.earlier_scores(ledger, now.shape[1])
        spikes, there = clues.spikes[now.shape[1]](ledger, now, row)
        sizes = [1, 2, 1, _BUMPS + _SHAPES, spikes.shape[1]]
        mean, slopes, log_scale, free, lifts = outputs.split(sizes, 1)
        mean = mean + (slopes * past.to(slopes)).sum(1, keepdim=True)
        precision = (-2 * log_scale.clamp(-4, 0.3)).exp()
        tilt = torch.cat([mean * precision, precision - 1, _SLOWLY * free], 1)
        shapes = torch.cat([self.scores, self.shapes * self.trust])
        weights = torch.addmm(self.marginal[row], tilt, shapes)
        weights = weights.log_softmax(1)
        if spikes.shape[1]:
            # A rule is no longer sure once the case has lacked a value that it may need.
            shares = self.shares[row]
            shares = shares.clamp(max=0).where(clues.lacked(ledger)[:, None], shares)
            lifts = (shares + 2 * lifts).masked_fill(~there, -math.inf)
            parts = nn.functional.pad(lifts, (1, 0)).log_softmax(1)
            weights = torch.cat([weights + parts[:, :1], parts[:, 1:]], 1)
        return Histogram(weights, self.edges, self.step, spikes)


class CategoryHead(Head):
    """A mixture of the tilted marginal and of repeats of the case's earlier levels."""

    foreign: Tensor

    def __init__(self, summary: FieldSummary, marks: Sequence[str], hidden: int) -> None:
        super().__init__(summary, marks, hidden, _SHAPES + 3)
        counts = torch.tensor(summary.counts).sum(0)
        # A level is not passed on to a mark that would have had it by now, as another team's clerk.
        foreign = self.marginal < (counts / counts.sum()).log() - _FOREIGN
        self.register_buffer("foreign", foreign, persistent=False)
        self.onward = Sparse(LEVEL, hidden, _LASSO)

    def law(self, outputs: Tensor, row: Tensor, earlier: Tensor) -> dist.Categorical:
        """The distribution, given the `earlier` levels [rows, any], of which -1 is none."""
        free, lifts = outputs[:, :_SHAPES], outputs[:, _SHAPES : _SHAPES + earlier.shape[1]]
        fresh = torch.addmm(self.marginal[row], _SLOWLY * free, self.shapes * self.trust).softmax(1)
        level = earlier.clamp(min=0)
        barred = (earlier < 0) | self.foreign[row[:, None], level]
        parts = nn.functional.pad((4 * lifts - 2).masked_fill(barred, -math.inf), (1, 0)).softmax(1)
        chances = (fresh * parts[:, :1]).scatter_add(1, level, parts[:, 1:])
        return dist.Categorical(probs=chances + 1e-20)


class FieldHeads(nn.Module):
    """Samples every field, given a context and the event's mark."""

    def __init__(
        self, marks: Sequence[str], summaries: Sequence[FieldSummary], context: int, hidden: int
    ) -> None:
        super().__init__()
        self.first = Sparse(context, hidden, _LASSO)
        self.mark = nn.Embedding(len(marks), hidden)
        nn.init.normal_(self.mark.weight, std=0.5)
        self.heads = nn.ModuleList(
            (NumberHead if each.edges else CategoryHead)(each, marks, hidden) for each in summaries
        )

    def forward(self, clues: Clues, ledger: Tensor, context: Tensor, mark: Tensor) -> None:
        hidden = self.first(context) + self.mark(mark)
        now = ledger[:, 0, :0]
        for head in self.heads:
            assert isinstance(head, Head)
            outputs, row = head.linear(hidden.relu()), head.row[mark]
            has, outputs = head.sample_has(outputs[:, 0], mark), outputs[:, 1:]
            if isinstance(head, NumberHead):
                assert clues.numbers is not None
                law = head.law(outputs, row, clues, ledger, now)
                value = pyro.sample(head.name, law).double().where(has, math.nan)
                told = clues.numbers.encoded(value, now.shape[1])
                now = torch.cat([now, value[:, None]], 1)
            else:
                assert isinstance(head, CategoryHead)
                earlier = clues.earlier_levels(ledger, head.name)
                level = pyro.sample(head.name, head.law(outputs, row, earlier)).where(has, -1)
                told = clues.levels[clues.categories.index(head.name)](level)
            hidden = hidden + head.onward(told)
