"""What a network is told of a case's values: those of each event, and a summary of all so far.

A number is given by its rank in the training log as well as by its size, so that no tail is too
heavy for a network. With S(x) the share of training values above x, its *score* is the normal
quantile of 1 − S(x).

Large events often excite more, as strong earthquakes have more aftershocks. So the summary has, for
time scales τ from the shortest gaps up, and for powers γ,

    the sum over events so far of S(x)^−γ exp(−age / τ)

If magnitudes follow Gutenberg and Richter's law, that weight is exponential in the magnitude, as
in the ETAS model, and a mixture of such scales makes Omori's power law.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from pptpp.models.fields import ledger, marginals
from pptpp.models.fields.spikes import Spikes
from pptpp.models.tallies import LAGS, faded_sums
from pptpp.protocol import FEW_CASES, Conventions, Event
from pptpp.protocol.conventions import FieldSummary

# A number is given as: whether there is one, its score, and its size.
NUMBER = 3
# The length of a level's embedding.
LEVEL = 8
_POWERS = (0.4, 0.8)
# Each time scale is this many times the one before.
_SLOWER = 4.0
# A level seen this often has half of its embedding's weight, so that rare ones do not overfit.
_FAMILIAR = 50.0
# So many of a number's rules are clues as well, as what is left to pay is.
_BALANCES = 3


class Known(NamedTuple):
    """The part of a state that holds a case's values. `summary` is what networks read."""

    ledger: Tensor
    excitement: Tensor
    summary: Tensor


class Numbers(nn.Module):
    """The scales of all numeric fields, which are the last axis of every argument."""

    edges: Tensor
    scores: Tensor
    weights: Tensor
    middle: Tensor
    spread: Tensor

    def __init__(self, summaries: Sequence[FieldSummary]) -> None:
        super().__init__()
        edges = [(torch.tensor(each.edges).double() - 0.5) * each.step for each in summaries]
        above = [marginals.survival(each) for each in summaries]
        quantiles = [[each.quantile(level) for each in summaries] for level in (0.1, 0.5, 0.9)]
        low, middle, high = torch.tensor(quantiles, dtype=torch.float64)
        shares = pad_sequence(above, batch_first=True, padding_value=0.5)
        tables = {
            "edges": pad_sequence([own[1:-1] for own in edges], True, math.inf),
            "scores": -torch.special.ndtri(shares).float(),
            "weights": (shares[..., None] ** -torch.tensor(_POWERS)).float(),
            "middle": middle,
            "spread": ((high - low) / 2.5).maximum(low.new_tensor([s.step for s in summaries])),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def ranked(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The scores of `values`, and their weights [..., fields, powers]; NaN and 0 for none."""
        count, none = len(self.edges), values.isnan()
        flat = values.nan_to_num(0.0).reshape(-1, count).T.contiguous()
        at = torch.searchsorted(self.edges, flat).T.reshape(values.shape)
        field = torch.arange(count, device=values.device)
        scores = self.scores[field, at].masked_fill(none, math.nan)
        return scores, self.weights[field, at].masked_fill(none[..., None], 0.0)

    def size(self, values: Tensor, field: Sequence[int] | int | slice = slice(None)) -> Tensor:
        """The distance from the median, on a scale that turns logarithmic."""
        return ((values - self.middle[field]) / self.spread[field]).asinh().clamp(-6, 6)

    def encoded(self, value: Tensor, field: int) -> Tensor:
        """[rows, NUMBER] for the values of one field."""
        score = self.scores[field, torch.searchsorted(self.edges[field], value.nan_to_num(0.0))]
        parts = torch.stack([torch.ones_like(score), score, self.size(value, field).to(score)], -1)
        return parts.masked_fill(value.isnan()[:, None], 0.0)


class Levels(nn.Module):
    """An embedding of a category's levels, with -1 for none."""

    trust: Tensor

    def __init__(self, summary: FieldSummary) -> None:
        super().__init__()
        counts = torch.tensor(summary.counts).sum(0)
        self.table = nn.Parameter(0.3 * torch.randn(len(counts), LEVEL))
        self.register_buffer("trust", pad(counts / (counts + _FAMILIAR), (0, 1)), persistent=False)

    def forward(self, level: Tensor) -> Tensor:
        return nn.functional.embedding(level.clamp(min=0), self.table) * self.trust[level, None]


class Clues(nn.Module):
    """Keeps `Known`, and gives each event's `inputs`.

    The ledger's columns are those of `columns`, the same again as scores, one for each category,
    and one that counts the events which lack a value that their mark always had.
    """

    rates: Tensor
    always: Tensor

    def __init__(
        self,
        marks: Sequence[str],
        summaries: Sequence[FieldSummary],
        conventions: Conventions,
    ) -> None:
        super().__init__()
        numbers = [each for each in summaries if each.edges]
        categories = [each for each in summaries if not each.edges]
        self.columns = ledger.Columns(marks, numbers)
        self.categories = [each.name for each in categories]
        self.numbers = Numbers(numbers) if numbers else None
        self.spikes = nn.ModuleList(Spikes(each, self.columns) for each in numbers)
        self.levels = nn.ModuleList(map(Levels, categories))
        # A stream is learnt in windows, whose first value and sum are not the case's.
        self.whole = conventions.cases >= FEW_CASES
        always = [marginals.has_logits(each, marks) == marginals.ALWAYS for each in summaries]
        order = [summaries.index(each) for each in (*numbers, *categories)]
        self.register_buffer("always", torch.stack(always, 1)[:, order], persistent=False)
        self.register_buffer("rates", 1 / _time_scales(conventions), persistent=False)
        self.inputs = NUMBER * len(numbers) + (1 + LEVEL) * len(categories)
        self.size = self._known(*self._empty(0)).summary.shape[1]

    def start(self, rows: int) -> Known:
        """What is known before any event: nothing, whose summary is all zeros."""
        return Known(*self._empty(rows), self.rates.new_zeros(rows, self.size))

    def step(self, known: Known, event: Event) -> tuple[Known, Tensor]:
        """What is known after `event`, and its inputs."""
        values, weights, inputs = self._read(event)
        excitement = known.excitement * self._kept(event.gap) + weights[:, None]
        return self._known(ledger.entered(known.ledger, values), excitement), inputs

    def unroll(self, events: Event, case: Tensor, position: Tensor) -> tuple[Known, Tensor]:
        """What is known after the first `position` events of `case`, and every event's inputs."""
        values, weights, inputs = self._read(events)
        added = weights.transpose(0, 1)[:, :, None].expand(-1, -1, len(self.rates), -1)
        excitement = faded_sums(pad(added, (0, 0, 0, 0, 0, 0, 1, 0)), self._kept(events.gap.T))
        entries = ledger.of_runs(values, case, torch.zeros_like(position), position)
        return self._known(entries, excitement[position, case]), inputs

    def earlier_levels(self, entries: Tensor, name: str) -> Tensor:
        """[rows, 3]: a category's last level, the one before, and the first; -1 for none."""
        column = 2 * len(self.columns) + self.categories.index(name)
        return entries[:, : 2 + self.whole, column].nan_to_num(-1.0).long()

    def earlier_scores(self, entries: Tensor, field: int) -> Tensor:
        """[rows, 2]: a number's last score, and their mean with one more of 0; 0 for none."""
        last, before, _, total, count = entries[:, :, len(self.columns) + field].unbind(1)
        return torch.stack([last, total / (count + 1) if self.whole else before], 1).nan_to_num(0.0)

    def lacked(self, entries: Tensor) -> Tensor:
        """[rows]: whether an event has lacked a value that its mark always had."""
        return entries[:, -1, -1] > 0

    def _empty(self, rows: int) -> tuple[Tensor, Tensor]:
        columns = 2 * len(self.columns) + len(self.categories) + 1
        weights = 1 + len(_POWERS) * len(self.columns.fields)
        excitement = self.rates.new_zeros(rows, len(self.rates), weights)
        return ledger.empty(rows, columns, self.rates.device), excitement

    def _kept(self, gap: Tensor) -> Tensor:
        # Sums fade by the event too, so that none remembers more than a training window.
        return (-1 / LAGS[0] - gap[..., None] * self.rates).exp()[..., None]

    def _read(self, event: Event) -> tuple[Tensor, Tensor, Tensor]:
        """The events' values for the ledger, their weights in the excitement, and their inputs."""
        one = torch.ones_like(event.mark, dtype=self.rates.dtype)[..., None]
        values, weights, inputs, lacks = [], [one], [], []
        if self.numbers is not None:
            numbers = torch.stack([event.fields[name] for name in self.columns.fields], -1)
            scores, powers = self.numbers.ranked(numbers)
            values += [self.columns.of(each, event.mark) for each in (numbers, scores.double())]
            weights.append(powers.flatten(-2))
            lacks.append(numbers.isnan())
            sizes = torch.cat([scores, self.numbers.size(numbers).to(one)], -1)
            inputs += [~lacks[0], sizes.nan_to_num(0.0)]
        for name, embedding in zip(self.categories, self.levels, strict=True):
            level = event.fields[name]
            lacks.append(level[..., None] < 0)
            values.append(level[..., None].double().masked_fill(lacks[-1], math.nan))
            inputs += [~lacks[-1], embedding(level)]
        lacked = (torch.cat(lacks, -1) & self.always[event.mark]).any(-1, keepdim=True)
        values.append(torch.where(lacked, 1.0, math.nan))
        return torch.cat(values, -1), torch.cat(weights, -1), torch.cat(inputs, -1)

    def _known(self, entries: Tensor, excitement: Tensor) -> Known:
        columns = len(self.columns)
        seen = entries[:, -1] > 0
        parts = [seen[:, :columns], seen[:, 2 * columns :]]
        if self.numbers is not None:
            parts += self._of_numbers(self.numbers, entries)
        # A level that stays says something, whichever it is.
        parts.append(entries[:, 0, 2 * columns : -1] == entries[:, 1, 2 * columns : -1])
        plain = torch.cat(parts, 1).to(excitement.dtype).nan_to_num(0.0)
        last = entries[:, 0, 2 * columns : -1].nan_to_num(-1.0).long()
        levels = [embedding(last[:, at]) for at, embedding in enumerate(self.levels)]
        summary = torch.cat([plain, 0.3 * excitement.flatten(1).log1p(), *levels], 1)
        return Known(entries, excitement, summary)

    def _of_numbers(self, numbers: Numbers, entries: Tensor) -> list[Tensor]:
        columns, field = len(self.columns), self.columns.field
        last, _, _, total, count = entries[:, :, :columns].unbind(1)
        scores = entries[:, :, columns : 2 * columns]
        parts = [scores[:, 0], scores[:, 1], numbers.size(last, field)]
        if self.whole:
            parts += [scores[:, 2], scores[:, 3] / count, numbers.size(total / count, field)]
            parts.append(numbers.size(total, field) / 2)
        for at, spikes in enumerate(self.spikes):
            assert isinstance(spikes, Spikes)
            due = spikes.foreseen(entries)[:, :_BALANCES]
            left = torch.cat([due, due - last[:, at, None].nan_to_num(0.0)], 1)
            parts.append((5 * left / numbers.spread[at]).tanh())
        return [0.5 * each for each in parts]


def _time_scales(conventions: Conventions) -> Tensor:
    """From the short gaps to the time in which sums fade by the event, or to the longest case."""
    gaps = conventions.gaps
    shortest = max(gaps[len(gaps) // 20], conventions.resolution)
    longest = min(conventions.span, LAGS[0] * gaps[3 * len(gaps) // 4])
    count = min(max(round(math.log(longest / shortest, _SLOWER)), 1), 11) + 1
    return torch.logspace(math.log10(shortest), math.log10(max(longest, shortest)), count)
