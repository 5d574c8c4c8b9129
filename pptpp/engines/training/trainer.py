"""Fit the network to rollouts by temporal differences, with every known expectation summed.

With V a row's value, δ its error, and primes for the row that its path goes on in, the targets are

    q = by_fields + onward × (V' + λ δ')                     for Q + F at the drawn gap and mark
    g = by_marks + Σ open × Q + (Σ open) × (q - Q - F)       for G at the drawn bin
    δ = goes × (g - G)                 where V = at_once + Σ chance × G

Where a path was not followed, q - Q - F counts as 0. That error and g - G are the noise
that the control variate leaves in a step, so fitting them is minimising an answer's variance.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from pptpp.engines.learnt.network import Network
from pptpp.engines.learnt.standing import Arrival, Bins
from pptpp.engines.tracker import Tracker
from pptpp.engines.training.rollouts import Lot
from pptpp.query import Compiled

# For each lot: λ of each working out of the targets, and the passes over them that follow it.
_PHASES = ((1.0, 1), (0.9, 1), (0.8, 2), (0.7, 2), (0.7, 2))
_RATE, _DECAY, _WARM_UP = 4e-3, 0.05, 0.03
# A pass has about this many updates, with batches within these sizes.
_UPDATES, _BATCH = 150, (64, 512)
_ROWS = 8192


@dataclass
class Trainer:
    """Trains a `network` on `lots` lots, one after another."""

    network: Network
    tracker: Tracker
    optimiser: torch.optim.Optimizer
    lots: int
    passes: int = 0

    @staticmethod
    def of(query: Compiled, tracker: Tracker, first: Lot, lots: int) -> "Trainer":
        """With a network that starts from the best fit of the mean's terms to plain returns."""
        arrival = _drawn(tracker, first)
        rows = len(first.gap)
        zero = first.at_once.new_zeros(())
        blank = zero.expand(rows, 2)
        value, chance = _targets(first, 1.0, blank, blank, blank, blank, blank)[:, 0].unbind(1)
        mean = value.sum() / chance.sum().clamp(min=1e-30)
        size = float((value - mean * chance).abs().sum() / chance.sum().clamp(min=1e-30)) or 1.0
        network = Network.untrained(query, first.standing, arrival, first.luck, size)
        bias = network.weights["gap bias"]
        bias[1] = chance.mean().logit(1e-6)
        if query.kind == "probability":
            bias[0] = mean.logit(1e-6)
        else:
            terms = pad(arrival.terms[:, 0].double() / size, (1, 0), value=1)
            weight = 1 / terms.abs().sum(1, keepdim=True)
            sides = terms * weight * chance[:, None], value[:, None] / size * weight
            fitted = torch.linalg.lstsq(*(side.cpu() for side in sides), driver="gelsd").solution
            bias[[0, 2, 3]] = fitted[:, 0].to(bias)
        weights = [each.requires_grad_() for each in network.weights.values()]
        groups = [
            {"params": [each for each in weights if each.dim() > 1], "weight_decay": _DECAY},
            {"params": [each for each in weights if each.dim() == 1], "weight_decay": 0.0},
        ]
        return Trainer(network, tracker, torch.optim.AdamW(groups, fused=True), lots)

    def learn(self, lot: Lot) -> None:
        """Go through all the phases on one lot."""
        network = self.network
        inputs, arrival = network.inputs(lot.standing.features), _drawn(self.tracker, lot)
        useful = (lot.goes > 0).nonzero()[:, 0]
        batch = min(max(len(useful) // _UPDATES, _BATCH[0]), _BATCH[1])
        passes = self.lots * sum(count for _, count in _PHASES)
        for trace, count in _PHASES:
            targets = _targets(lot, trace, *self._scores(lot, inputs)).float()
            for _ in range(count):
                batches = useful[torch.randperm(len(useful), device=useful.device)].split(batch)
                for number, rows in enumerate(batches, 1):
                    done = (self.passes + number / len(batches)) / passes
                    rate = _RATE * min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
                    own = inputs[rows], lot.standing.name[rows], arrival.take(rows)
                    self._update(rate, *own, lot.mark[rows], lot.luck[rows], targets[rows])
                self.passes += 1

    def _scores(self, lot: Lot, inputs: Tensor) -> list[Tensor]:
        """Σ chance × G, G at the drawn bin, Σ open × Q, and Q and F as they were drawn."""
        network, found = self.network, []
        for at in range(0, len(inputs), _ROWS):
            standing = lot.standing.take(rows := slice(at, at + _ROWS))
            bins = Bins(lot.bins.edges[rows], lot.bins.typical[rows], lot.bins.chance[rows])
            summary = network.summary(inputs[rows], standing.name)
            by_bin = network.by_bin(self.tracker, summary, standing, bins)
            arrival = standing.arrival(self.tracker, lot.gap[rows, None])
            by_mark = network.by_mark(hidden := network.hidden(summary, arrival), arrival)
            by_fields = network.by_fields(hidden[:, 0], lot.mark[rows], lot.luck[rows])
            each = torch.arange(len(summary), device=summary.device)
            found.append(
                (
                    (bins.chance[..., None] * by_bin).sum(1),
                    by_bin[each, bins.holding(lot.gap[rows])[:, 0]],
                    (lot.open[rows, :, None] * by_mark).sum(1),
                    by_mark[each, lot.mark[rows]],
                    pad(by_fields[:, None] * network.scales["size"], (0, 1)),
                )
            )
        return list(map(torch.cat, zip(*found, strict=True)))

    @torch.enable_grad()
    def _update(
        self,
        rate: float,
        inputs: Tensor,
        name: Tensor,
        arrival: Arrival,
        mark: Tensor,
        luck: Tensor,
        targets: Tensor,
    ) -> None:
        network, weights, size = self.network, self.network.weights, self.network.scales["size"]
        hidden = network.hidden(network.summary(inputs, name), arrival)
        own = (weights["marks"][mark] * hidden[:, 1:]).sum(-1) + weights["marks bias"][mark]
        logits = network.gap_logits(hidden, arrival.terms) + pad(own[:, None], (0, 0, 1, 0))
        self.optimiser.zero_grad()
        slope = self._slope(logits.detach(), arrival.terms, targets[:, :2])
        slope[:, 1] *= (mark >= 0)[:, None]
        error = network.by_fields(hidden[:, 1], mark, luck) - targets[:, 2, 0] / size
        weight = (mark >= 0) * _weight(arrival.terms[:, 1], size)
        (((logits * slope).sum() + (weight * error**2).sum() / 2) / len(mark)).backward()
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        self.optimiser.step()

    def _slope(self, logits: Tensor, terms: Tensor, targets: Tensor) -> Tensor:
        """The gradient of the cross-entropy of a chance, and of the squared error of a mean."""
        network, (value, chance) = self.network, targets.unbind(-1)
        if network.query.kind == "probability":
            error = chance * logits[..., 0].sigmoid() - value
        else:
            size = network.scales["size"]
            error = (chance * logits[..., 0] - value / size) * _weight(terms, size)
        doubtful = network.query.conditional or network.query.may_be_missing
        return torch.stack([error, (logits[..., 1].sigmoid() - chance) * doubtful], -1)


def _weight(terms: Tensor, size: Tensor) -> Tensor:
    """Without it, rows whose terms are large would be all that is learnt from."""
    return (1 + terms.abs().sum(-1) / size) ** -2


def _drawn(tracker: Tracker, lot: Lot) -> Arrival:
    """After the typical gap of each row's drawn bin, and after the drawn gap itself."""
    typical = lot.bins.typical.gather(1, lot.bins.holding(lot.gap))
    return lot.standing.arrival(tracker, torch.cat([typical, lot.gap[:, None]], 1))


def _targets(
    lot: Lot,
    trace: float,
    over_bins: Tensor,
    of_bin: Tensor,
    over_marks: Tensor,
    of_mark: Tensor,
    of_fields: Tensor,
) -> Tensor:
    """[rows, 3, 2]: the targets of G, Q and F, from the last step back."""
    ahead, targets = lot.at_once + over_bins, lot.at_once.new_zeros(len(lot.gap), 3, 2)
    followed = (lot.open.sum(1) * (lot.mark >= 0))[:, None]
    for rows in reversed(lot.steps):
        q = lot.by_fields[rows] + lot.onward[rows, None] * ahead[lot.child[rows]]
        for_mark, for_fields = q - of_fields[rows], q - of_mark[rows]
        g = lot.by_marks[rows] + over_marks[rows] + followed[rows] * (for_mark - of_mark[rows])
        ahead[rows] += trace * lot.goes[rows, None] * (g - of_bin[rows])
        targets[rows] = torch.stack([g, for_mark, for_fields], 1)
    return targets
