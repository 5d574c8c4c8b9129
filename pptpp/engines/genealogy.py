"""The books of one round: what each row banked, and from which independent draw it descends."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pptpp.engines.children import Kept
from pptpp.estimates.outcomes import Leaves, Outcomes
from pptpp.montecarlo import Groups


@dataclass
class Page:
    """One step's rows. Each has a `parent` on the page before, and was kept with `chance`.

    A row is `whole` if every mark on its way was kept for certain. `gain` is [rows, queries, 4].
    `steer` [rows, queries, 2] is what the look-ahead expects of the row's children less what it
    expected of the row: over a round it sums to 0 on average, and cancels the luck of selection.
    """

    case: Tensor
    unit: Tensor
    parent: Tensor
    chance: Tensor
    whole: Tensor
    gain: Tensor
    steer: Tensor


class Ledger:
    """Rows that descend from one independent draw form a unit; `unit` is -1 before any draw.

    A `nested` round has no units: its error comes from the residuals of its one family tree.
    """

    def __init__(
        self, cases: Groups, unit: Tensor, queries: int, *, certain: bool, nested: bool
    ) -> None:
        self.cases, self.queries, self.certain, self.nested = cases.count, queries, certain, nested
        self.unit_case = [cases.index.new_zeros(int(unit.max()) + 1)]
        self.unit_case[0][unit[unit >= 0]] = cases.index[unit >= 0]
        self.unit_step = [torch.zeros_like(self.unit_case[0])]
        self.unsure = torch.zeros(cases.count, queries, dtype=torch.float64, device=unit.device)
        self.leaves: list[list[tuple[Tensor, ...]]] = [[] for _ in range(queries)]
        self.pages: list[Page] = []
        one = torch.ones_like(unit, dtype=torch.float64)
        self._turn(cases.index, unit, unit * 0, one, one == 1)

    @property
    def page(self) -> Page:
        return self.pages[-1]

    def _turn(
        self, case: Tensor, unit: Tensor, parent: Tensor, chance: Tensor, whole: Tensor
    ) -> None:
        gain, steer = (chance.new_zeros(len(case), self.queries, size) for size in (4, 2))
        self.pages.append(Page(case, unit, parent, chance, whole, gain, steer))

    def bank(self, query: int, row: Tensor, weight: Tensor, value: Tensor, *, keep: bool) -> None:
        """Enter decided children on which the condition held; `keep` them for a distribution."""
        page, never = self.page, value == torch.inf
        entries = torch.stack([weight * value.masked_fill(never, 0), weight, weight * never], 1)
        page.gain[:, query, :3].index_add_(0, row, entries)
        if keep:
            certain = page.whole[row] & self.certain
            self.leaves[query].append((page.case[row], value, weight, page.unit[row], certain))

    def descend(self, kept: Kept) -> None:
        """Open the next step's page."""
        page, sampled = self.page, kept.chance < 1
        case, unit = page.case[kept.row], page.unit[kept.row]
        fresh = sampled & (unit < 0)
        if not self.nested and fresh.any():
            unit = torch.where(fresh, fresh.cumsum(0) - 1 + sum(map(len, self.unit_case)), unit)
            self.unit_case.append(case[fresh])
            self.unit_step.append(torch.full_like(case[fresh], len(self.pages)))
        self._turn(case, unit, kept.row, kept.chance, page.whole[kept.row] & ~sampled)

    def close(self, sizes: list[float], *, by_path: bool, steered: bool) -> list[list[Outcomes]]:
        """The outcomes [case][query]. With `by_path`, each unit is a single path."""
        case, unit, whole, gain, steer = (
            torch.cat([getattr(page, name) for page in self.pages])
            for name in ("case", "unit", "whole", "gain", "steer")
        )
        sure = whole & self.certain
        corrected = gain + torch.nn.functional.pad(steer, (0, 2))
        total, raw, certain = (
            _sum_by(case, part, self.cases).cpu().numpy()
            for part in (corrected, gain, gain * sure[:, None, None])
        )
        certain[..., -1] = 0
        unit_case, stratum = torch.cat(self.unit_case), torch.cat(self.unit_step)
        units = _sum_by(unit + 1, corrected, len(unit_case) + 1)[1:]
        place = torch.cat([unit.new_full((1,), -1), self._places(unit_case)])
        gains = (
            self._by_case(unit_case, units) if by_path else self._by_case(case[~sure], gain[~sure])
        )
        if self.nested:
            unit_case, units = self._residuals()
            stratum = self._places(unit_case)
        by_case = self._by_case(unit_case, units, stratum)
        leaves = [self._leaves(entries, place) for entries in self.leaves]
        unsure = self.unsure.tolist() if self.certain else [[1.0] * self.queries] * self.cases
        return [
            [
                Outcomes(
                    total=total[case, query],
                    raw=raw[case, query],
                    units=by_case[case][0][:, query],
                    stratum=by_case[case][1],
                    gains=gains[case][0][:, query],
                    sure=certain[case, query],
                    unsure=unsure[case][query],
                    size=sizes[case],
                    leaves=leaves[query][case],
                    steered=steered,
                )
                for query in range(self.queries)
            ]
            for case in range(self.cases)
        ]

    def _places(self, case: Tensor) -> Tensor:
        """Each entry's place among those of its case."""
        ordered, order = case.sort(stable=True)
        return torch.empty_like(case).index_put_((order,), Groups(ordered, self.cases).rank)

    def _by_case(self, case: Tensor, *columns: Tensor) -> list[tuple[np.ndarray, ...]]:
        if self.cases == 1:
            return [tuple(column.cpu().numpy() for column in columns)]
        ordered, order = case.sort(stable=True)
        cuts = Groups(ordered, self.cases).edges[1:-1].tolist()
        return list(zip(*(np.split(c[order].cpu().numpy(), cuts) for c in columns), strict=True))

    def _leaves(self, entries: list[tuple[Tensor, ...]], place: Tensor) -> list[Leaves | None]:
        if not entries:
            return [None] * self.cases
        case, value, weight, unit, certain = map(torch.cat, zip(*entries, strict=True))
        return [
            Leaves(*own) for own in self._by_case(case, value, weight, place[unit + 1], certain)
        ]

    def _residuals(self) -> tuple[Tensor, Tensor]:
        """Terms whose squares sum to the variance of a nested round, and their cases.

        A row's residual is what its whole family came to less what was expected of it. A row kept
        with chance π, whose ancestors' chances multiply to A, adds A(1 - π) times its square.
        Systematic sampling cancels whatever neighbours share, so their mean is taken off first.
        """
        ancestors = [torch.ones_like(self.pages[0].chance)]
        for before, page in zip(self.pages, self.pages[1:], strict=False):
            ancestors.append((ancestors[-1] * before.chance)[page.parent])
        cases, terms, below = [], [], None
        for page, reach in zip(reversed(self.pages), reversed(ancestors), strict=True):
            residual = page.gain + torch.nn.functional.pad(page.steer, (0, 2))
            if below is not None:
                residual.index_add_(0, *below)
            below = (page.parent, residual)
            light = page.chance < 1
            case, own = page.case[light], residual[light]
            groups = Groups(case, self.cases)
            first, count = groups.edges[case], groups.sizes[case]
            neighbours = sum(own[first + (groups.rank + side) % count] for side in (-1, 1)) / 2
            own = torch.where((count > 2)[:, None, None], (own - neighbours) / 1.5**0.5, own)
            cases.append(case)
            terms.append(own * (reach * (1 - page.chance))[light].sqrt()[:, None, None])
        return torch.cat(cases), torch.cat(terms)


def _sum_by(index: Tensor, values: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, index, values)
