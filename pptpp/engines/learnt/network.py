"""The network, as named tensors and plain functions of them.

Each score is a pair: the chance that the query will have a value, which is 1 without a condition,
times that value's mean; and the chance alone. Both are then sums over what may happen.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding, linear, pad

from pptpp.engines.learnt.standing import Arrival, Bins, Standing
from pptpp.engines.tracker import Tracker
from pptpp.query import Compiled

_WIDE, _NARROW = 128, 48
# The nodes that are visited most have weights of their own.
_MOST_NODES = 2048
# A feature that is one of so few whole numbers, such as a mark, also gets an indicator of each.
_MOST_LEVELS, _MOST_INDICATORS = 128, 512
# A time t is read as t / (t + s), for each s at these quantiles of its kind.
_LEVELS = (0.05, 0.3, 0.6, 0.85, 0.99)
# A row is unlike those learnt from if a feature is outside their range by this share of it.
_MARGIN = 0.25
# Bins are scored for so many rows at a time, which keeps the layers in the processor's cache.
_ROWS = 256
# Quantiles are taken of about so many rows.
_SAMPLE = 20_000


@dataclass(frozen=True)
class Network:
    """The `weights` that training moves, and the `scales` that it took from its first examples."""

    query: Compiled
    weights: dict[str, Tensor]
    scales: dict[str, Tensor]

    @staticmethod
    def untrained(
        query: Compiled, standing: Standing, arrival: Arrival, luck: Tensor, size: float
    ) -> "Network":
        """One for inputs like these, and for values that differ by about `size`."""
        features, graph = standing.features, query.graph
        column, level = _indicators(features)
        met = torch.cat([standing.name, arrival.node.flatten()])
        names, visits = met.unique(return_counts=True)
        squashed, sample = features.asinh(), arrival.times[:: 1 + len(features) // _SAMPLE, -1]
        times = sample.where(sample > 0, torch.nan).nanquantile(sample.new_tensor(_LEVELS), 0)
        scales = {
            "least": squashed.amin(0),
            "most": squashed.amax(0),
            "mean": squashed.mean(0),
            "spread": squashed.std(0, correction=0),
            "column": column,
            "level": level,
            "times": times.T.nan_to_num(1.0).contiguous(),
            "size": features.new_tensor(size),
            "nodes": names[visits.argsort(descending=True)[:_MOST_NODES]].sort().values,
        }
        # Scaled by its spread alone, a feature that is hardly ever set would swamp the others.
        scales["spread"] = scales["spread"].maximum((scales["most"] - scales["least"]) / 8) + 1e-6
        layers = {
            "first": (_WIDE, features.shape[1] + len(column)),
            "second": (_NARROW, _WIDE),
            "times": (_NARROW, times.numel()),
            "third": (_NARROW, _NARROW),
        }
        weights = {name: torch.randn(shape) / shape[1] ** 0.5 for name, shape in layers.items()}
        blank = {
            "node": (len(scales["nodes"]) + 1, _WIDE),
            "later node": (len(scales["nodes"]) + 1, _NARROW),
            "second bias": (_NARROW,),
            "third bias": (_NARROW,),
            "gap": (4, _NARROW),
            "gap bias": (4,),
            "marks": (len(graph.marks), 2, _NARROW),
            "marks bias": (len(graph.marks), 2),
        }
        if luck.shape[1]:
            blank["fields"] = (len(graph.marks), luck.shape[1], _NARROW + 1)
        weights |= {name: torch.zeros(shape) for name, shape in blank.items()}
        return Network(query, {k: each.to(features) for k, each in weights.items()}, scales)

    def inputs(self, features: Tensor) -> Tensor:
        """`features` within the range that was learnt from, standardised, and their indicators."""
        scales = self.scales
        inside = features.asinh().clamp_(scales["least"], scales["most"])
        indicators = features[:, scales["column"]] == scales["level"]
        return torch.cat([inside.sub_(scales["mean"]).div_(scales["spread"]), indicators], 1)

    def unlike(self, standing: Standing) -> Tensor:
        """Which rows have a node, a level or a size of a feature that no example came near."""
        scales, features = self.scales, standing.features
        least, most, column = scales["least"], scales["most"], scales["column"]
        squashed, margin = features.asinh(), _MARGIN * (most - least) + 1e-4
        outside = ((squashed < least - margin) | (squashed > most + margin)).any(1)
        new = (features[:, column] == scales["level"]).sum(1) < len(column.unique())
        return outside | new | (self._slot(standing.name) == 0)

    def _slot(self, name: Tensor) -> Tensor:
        """The row of each node's weights; 0 for all the nodes that have none of their own."""
        nodes = self.scales["nodes"]
        place = torch.searchsorted(nodes, name.contiguous()).clamp_(max=len(nodes) - 1)
        return (place + 1) * (nodes[place] == name)

    def summary(self, inputs: Tensor, name: Tensor) -> Tensor:
        """[rows, width]: what matters of the past."""
        weights = self.weights
        node = embedding(self._slot(name), weights["node"])
        first = torch.addmm(node, inputs, weights["first"].T)
        return linear(first.relu_(), weights["second"], weights["second bias"])

    def hidden(self, summary: Tensor, arrival: Arrival) -> Tensor:
        """[rows, gaps, width]: the same, and of each gap."""
        weights, times = self.weights, arrival.times[..., None]
        times = (times / (times + self.scales["times"])).flatten(2).mul_(4).sub_(2)
        node = embedding(self._slot(arrival.node), weights["later node"])
        layer = linear(times, weights["times"]).add(node).add_(summary[:, None]).relu_()
        return linear(layer, weights["third"], weights["third bias"]).relu_()

    def gap_logits(self, hidden: Tensor, terms: Tensor) -> Tensor:
        """[…, 2]: the mean, as a logit or in units of `size`, and the logit of the chance."""
        outputs = linear(hidden, self.weights["gap"], self.weights["gap bias"])
        if self.query.kind == "probability":
            return outputs[..., :2]
        growth = (outputs[..., 2:] * terms).sum(-1) / self.scales["size"]
        return torch.stack([outputs[..., 0] + growth, outputs[..., 1]], -1)

    def pairs(self, logits: Tensor) -> Tensor:
        """The scores that `logits` stand for."""
        query, (mean, chance) = self.query, logits.unbind(-1)
        if query.kind == "probability":
            mean = mean.sigmoid()
        else:
            mean = (mean * self.scales["size"]).clamp(*query.bounds)
        if query.conditional or query.may_be_missing:
            return torch.stack([mean * chance.sigmoid(), chance.sigmoid()], -1)
        return torch.stack([mean, torch.ones_like(mean)], -1)

    def by_bin(self, tracker: Tracker, summary: Tensor, standing: Standing, bins: Bins) -> Tensor:
        """G, [rows, bins, 2]."""
        arrival, scores = standing.arrival(tracker, bins.typical), []
        for at in range(0, len(summary), _ROWS):
            own = arrival.take(rows := slice(at, at + _ROWS))
            scores.append(self.gap_logits(self.hidden(summary[rows], own), own.terms))
        return self.pairs(torch.cat(scores)).double()

    def by_mark(self, hidden: Tensor, arrival: Arrival) -> Tensor:
        """Q after one gap of each row, [rows, marks, 2]."""
        weights = self.weights
        own = linear(hidden[:, 0], weights["marks"].flatten(0, 1), weights["marks bias"].flatten())
        logits = self.gap_logits(hidden, arrival.terms) + own.unflatten(1, (-1, 2))
        return self.pairs(logits).double()

    def by_fields(self, hidden: Tensor, mark: Tensor, luck: Tensor) -> Tensor:
        """F [rows], in units of `size`: what the `luck` of an event's fields adds to Q's value."""
        if "fields" not in self.weights:
            return hidden.new_zeros(len(mark))
        slopes = (self.weights["fields"][mark] * pad(hidden, (0, 1), value=1)[:, None]).sum(-1)
        return (slopes * luck).sum(1)


def _indicators(features: Tensor) -> tuple[Tensor, Tensor]:
    """The column and the level of each indicator."""
    found = [features.new_zeros(0, 2)]
    for column in (features == features.round()).all(0).nonzero()[:, 0].tolist():
        levels = features[:, column].unique()
        if 2 < len(levels) <= min(_MOST_LEVELS, _MOST_INDICATORS - sum(map(len, found))):
            found.append(torch.stack([torch.full_like(levels, column), levels], 1))
    columns, levels = torch.cat(found).unbind(1)
    return columns.long(), levels.contiguous()
