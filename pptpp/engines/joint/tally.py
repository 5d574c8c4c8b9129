"""The sums of all rounds, and from them each total's `Draws`."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pptpp.engines.joint.cohorts import Census, Cohort
from pptpp.engines.joint.paths import Summand
from pptpp.estimates.totals import Draws


class Tally:
    """For each summand, `settled` [groups, queries] is the sum over the cases that need no path.

    `live` [groups] counts the others. `from_finished` says whether a finished case adds anything.
    """

    def __init__(self, summands: Sequence[Summand], census: Census) -> None:
        self.summands, self.census = summands, census
        self.settled = [np.zeros((census.groups, len(each.queries))) for each in summands]
        self.live, self.from_finished = np.zeros(census.groups), False
        self._rounds: list[list[np.ndarray]] = []
        self._units: list[np.ndarray] = []

    @property
    def units(self) -> int:
        """The number of independent units so far."""
        return len(np.unique(np.concatenate(self._units)))

    def settle(self, cohort: Cohort, outcomes: Sequence[Tensor], live: Tensor) -> None:
        """Count the `outcomes` [cases, queries] of each summand, for cases that are not `live`."""
        group = cohort.group.cpu().numpy()
        self.live += np.bincount(group, live.cpu().numpy(), len(self.live))
        for settled, summand, found in zip(self.settled, self.summands, outcomes, strict=True):
            added = summand.added(found, torch.zeros_like(found)).masked_fill(live[:, None], 0)
            np.add.at(settled, group, added.cpu().numpy())
            self.from_finished |= bool(added[cohort.present.finished].any())

    def add(self, sums: Sequence[Tensor], unit: np.ndarray) -> None:
        """Keep a round: each summand's sums (see `Paths.add_to`), and each draw's unit."""
        self._rounds.append([each.cpu().numpy() for each in sums])
        self._units.append(unit)

    def draws(self, summand: int, group: int, query: int) -> Draws:
        """The total of one query in one group."""
        settled = float(self.settled[summand][group, query])
        parts = [each[summand][:, group, query] for each in self._rounds]
        value, cut = np.concatenate(parts or [np.zeros((1, 2))]).T
        value = value + settled
        ends = self.summands[summand].bounds
        low, high = (value + np.where(cut > 0, end, 0.0) * cut for end in ends)
        cases = float(self.live[group] + self.census.most) * (settled < math.inf)
        least, most = (settled + (cases and end and cases * end) for end in ends)
        paths = self.live[group] + self.census.expected / self.census.groups
        unit = np.concatenate(self._units or [np.zeros(1, int)])
        undecided = min(float(cut.mean() / (paths or 1)), 1.0)
        return Draws(value, low, high, unit, (least, most), settled, undecided)
