"""How a case's budget is spread over the steps of a round.

A query with no short horizon first gets a small pilot round. Its `Profile` says how much of the
answer is still at stake at each step, and so what a path costs.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

# A case is never thinned below this many paths while much is at stake, so that what stays open
# when the budget ends is measured, and not lost to chance.
_FEWEST = 12
# Steering foresees the early steps well, so the last few get more: up to 1 + LATE times as much.
LATE = 3.0
LATE_DECAY = 0.6


def stake(open_mass: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """The open probability as a share of itself plus the rarer outcome found so far."""
    return open_mass / (open_mass + (yes + 1e-30).minimum(no + 1e-13))


@dataclass(frozen=True)
class Profile:
    """[steps, cases]: the `need` for rows at each step, and the `demand`, per path of the size."""

    need: Tensor
    demand: Tensor

    @staticmethod
    def flat(horizon: Tensor, steers: bool) -> "Profile":
        """Every step up to a short `horizon` matters alike."""
        steps = torch.arange(int(horizon.max()), device=horizon.device)[:, None]
        need = (steps < horizon).double()
        return Profile(need, need * _lateness(steps, horizon, steers))

    @staticmethod
    def measured(
        rows: Tensor, masses: Tensor, horizon: Tensor, *, paces: bool, steers: bool
    ) -> "Profile":
        """From a round's `rows` [steps, cases], per path of its size, and its `masses`.

        Those are [steps, cases, queries, 3]: what is open, yes and no after each step.
        """
        before = torch.cat([masses.new_tensor([1, 0, 0]).expand_as(masses[:1]), masses[:-1]])
        open_mass, yes, no = before.unbind(-1)
        all_yes, all_no = masses[-1, ..., 1], masses[-1, ..., 2]
        rarer = all_yes.minimum(all_no)
        to_come = 1 - torch.where(all_yes <= all_no, yes, no) / rarer.clamp(min=1e-300)
        need = torch.where(rarer > 0, to_come.maximum(open_mass), stake(open_mass, yes, no))
        need = (need * (open_mass > 0)).amax(-1).clamp(max=1)
        steps = torch.arange(len(need), device=need.device)[:, None]
        demand = need * _lateness(steps, horizon, steers) if paces else rows.minimum(4 * need)
        return Profile(need, demand)


def _lateness(steps: Tensor, horizon: Tensor, steers: bool) -> Tensor | float:
    return 1 + LATE * LATE_DECAY ** (horizon - 1 - steps).clamp(min=0) if steers else 1.0


@dataclass(frozen=True)
class Schedule:
    """Each tensor is [cases]. A round has about `size` paths, and aims to spend `allowance` calls.

    It may not pass `limit` calls, nor `most_rows` rows in a step. A pilot has no `profile`.
    """

    size: Tensor
    allowance: Tensor
    limit: Tensor
    most_rows: int
    profile: Profile | None
    paces: bool

    def width(self, step: int, spent: Tensor, masses: Tensor, horizon: Tensor) -> Tensor:
        """How many rows each case may have at `step`, with `horizon` steps left at the most."""
        open_mass = masses[..., 0].amax(-1)
        if self.profile is None:
            # With nothing known, a query that has lasted so long may well last as long again.
            need, steps_left = stake(*masses.unbind(-1)).amax(-1), horizon.clamp(max=1 + step)
            generosity = 1 if self.paces else 4
        else:
            need, steps_left = open_mass, torch.ones_like(horizon)
            if step < len(self.profile.need):
                demand = self.profile.demand[step:]
                need = need.maximum(self.profile.need[step])
                steps_left = demand.sum(0) / demand[0].clamp(min=1e-300)
            steps_left = steps_left.maximum(horizon.clamp(max=1 + step / 4))
            generosity = 16 if self.paces else 4
        affordable = (self.allowance - spent).clamp(min=0) / steps_left.clamp(min=1)
        fewest = (4 * self.size * need).minimum(self.size).clamp(max=_FEWEST)
        width = affordable.minimum(generosity * self.size * need).maximum(fewest)
        return width.minimum(self.limit - spent).clamp(max=self.most_rows)


@dataclass(frozen=True)
class SearchSchedule(Schedule):
    """For a search that samples nothing: one round, as wide as the budget allows.

    With `spread` the budget is shared among the steps left; without, any step may take it all.
    """

    spread: bool

    def width(self, step: int, spent: Tensor, masses: Tensor, horizon: Tensor) -> Tensor:
        left = self.limit - spent
        steps_left = torch.where(horizon <= 1000, horizon, 8.0 + step / 2).clamp(min=1)
        width = (left / steps_left).clamp(min=1).minimum(left) if self.spread else left + 0.5
        negligible = stake(*masses.unbind(-1)).amax(-1) < 1e-15
        return width.clamp(max=self.most_rows).masked_fill(negligible, 0)
