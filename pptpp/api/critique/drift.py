"""Whether a log's last third is like its first. The model has no part in this.

Late cases have been watched for less long, so each is paired with an early one, and both are cut
to the shorter watch. Neighbouring cases share good and bad weeks, so the error of a third's mean
comes from the differences between its consecutive blocks.
"""

import math
from dataclasses import dataclass

import numpy as np

from pptpp.api.critique.sampling import Sample
from pptpp.api.critique.significance import normal_score
from pptpp.events import Log, clock
from pptpp.events.watching.timeline import shares_clock

# The fewest and the most blocks in a third.
_BLOCKS = (4, 30)
# A block has at least this many cases, or this many events of a long one, to outlast its bursts.
_CASES, _EVENTS = 5, 100


@dataclass(frozen=True)
class Thirds:
    """The first and then the last third of the trials, each in order of time, in `blocks`."""

    log: Log
    counted: np.ndarray
    blocks: int
    described: str

    @staticmethod
    def of(found: Sample, source: Log, seed: int) -> "Thirds | None":
        """None if the log is too small, or does not say which of its cases came first."""
        trials, third = found.trials, len(found.trials) // 3
        block = math.ceil(_EVENTS / found.window) if found.window else _CASES
        blocks = min(third // block, _BLOCKS[1])
        on_clock = shares_clock(trials.log if found.window else source)
        if blocks < _BLOCKS[0] or not (on_clock or found.window):
            return None
        starts = trials.log.origin if on_clock else trials.past.stop
        order = starts.argsort(kind="stable")
        if starts[order[third - 1]] == starts[order[-third]]:
            return None
        both = trials.take(np.append(order[:third], order[-third:]))
        pairs = np.random.default_rng(seed).permutation(third)
        partner = np.append(third + pairs, pairs.argsort())
        both = both.cut(both.until[partner], both.most[partner])
        early, late = (
            clock.written(source, moment)[: 16 if source.dated else None]
            if on_clock
            else f"event {moment:,}"
            for moment in starts[order[[third - 1, -third]]]
        )
        what = "windows" if found.window else "cases"
        said = f"the {third:,} {what} that began by {early} with the {third:,} from {late} on"
        return Thirds(both.log, both.counted & both.counted[partner], blocks, said)

    def compare(self, values: np.ndarray) -> tuple[float, float, float]:
        """Of a query's `values` on `log`: the early mean, the late one, and the z of the rise."""
        values = np.where(self.counted, values, np.nan).reshape(2, -1)
        counts = (~np.isnan(values)).sum(1)
        early, late = np.nansum(values, 1) / counts.clip(1)
        if not counts.all() or math.isclose(early, late, rel_tol=1e-9):
            return early, late, 0.0
        # Blocks can agree by luck, so z is no more than it would be for independent cases.
        z = abs(late - early) / math.sqrt(np.nanvar(values) * (1 / counts).sum())
        edges = np.arange(self.blocks) * values.shape[1] // self.blocks
        sums = np.add.reduceat(np.nan_to_num(values - [[early], [late]]), edges, axis=1)
        variances = self.blocks * (np.diff(sums) ** 2).mean(1) / 2 / counts**2
        if variance := variances.sum():
            each = 2 * (self.blocks - 1) ** 2 / (3 * self.blocks - 4)
            freedom = each * variance**2 / (variances**2).sum()
            z = min(z, normal_score((late - early) / math.sqrt(variance), freedom))
        return early, late, math.copysign(z, late - early)
