"""How a case's budget is spread over the steps of a round.

A query with no short horizon first gets a small pilot round. Its `Profile` says how much of the
answer is still at stake at each step, and so what a path costs.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

# A case is not thinned below this many paths while much is at stake, so that what stays open when
# the budget ends is measured, and not lost to chance.
_FEWEST = 12
# Steering foresees the early steps well, so the last few get more: up to 1 + LATE times as much.
LATE = 3.0
LATE_DECAY = 0.6


def stake(open_mass: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """The open probability as a share of itself plus the rarer outcome found so far."""
    return open_mass / (open_mass + (yes + 1e-30).minimum(no + 1e-13))


@dataclass(frozen=True)
class Profile:
    """[steps, cases]: the `need` for rows at each step, from 0 to 1, and the rows that it will
    `demand` for each path of a round's size. `tail` [cases] is the demand of all later steps.
    """

    need: Tensor
    demand: Tensor
    tail: Tensor

    @staticmethod
    def flat(horizon: Tensor, steers: bool) -> "Profile":
        """Every step up to a short `horizon` matters alike."""
        steps = torch.arange(int(horizon.max()), device=horizon.device)[:, None]
        need = (steps < horizon).double()
        return Profile(need, need * _emphasis(steps, horizon, steers), horizon * 0)

    @staticmethod
    def measured(
        rows: Tensor, masses: Tensor, horizon: Tensor, *, paces: bool, steers: bool
    ) -> "Profile":
        """From a round's `rows` [steps, cases], per path of its size, and its `masses`.

        Those are [steps, cases, queries, 3]: what is open, yes and no after each step.
        """
        before = torch.cat([masses.new_tensor([1, 0, 0]).expand_as(masses[:1]), masses])
        open_mass, yes, no = before.unbind(-1)
        rarer = yes[-1].minimum(no[-1])
        to_come = 1 - torch.where(yes[-1] <= no[-1], yes, no) / rarer.clamp(min=1e-300)
        need = torch.where(rarer > 0, to_come.maximum(open_mass), stake(open_mass, yes, no))
        need = (need * (open_mass > 0)).amax(-1).clamp(max=1)
        steps = torch.arange(len(need), device=need.device)[:, None]
        length = (rows > 0).sum(0, keepdim=True)
        if paces:
            demand = need * _emphasis(steps, horizon, steers)
        else:
            alive = pad(rows, (0, 0, 0, 1))
            demand = alive.scatter(0, length, alive.gather(0, (length - 1).clamp(min=0)))
            demand = demand.minimum(4 * need)
        # What was still open when the round stopped may well last twice as long again.
        further = (horizon - length[0] - 1).minimum(2 * length[0]).clamp(min=0)
        return Profile(need, demand, demand.gather(0, length)[0] * further)

    def cost(self, step: int) -> Tensor:
        """The demand from `step` on."""
        return self.demand[step:].sum(0) + self.tail


def _emphasis(steps: Tensor, horizon: Tensor, steers: bool) -> Tensor:
    """How many rows a step deserves for its need."""
    # In a long tail each step settles less, and adds less variance.
    fading = torch.where(horizon.isinf(), (1 + steps / 16) ** -0.5, 1.0)
    return fading * (1 + steers * LATE * LATE_DECAY ** (horizon - 1 - steps).clamp(min=0))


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
        # A query that has lasted so long may well last half as long again.
        steps_left = horizon.clamp(1, 1 + step / 2)
        if self.profile is None:
            need = stake(*masses.unbind(-1)).amax(-1)
            generosity, fewest = 1 if self.paces else 4, (self.size * need).clamp(max=2)
        else:
            need, generosity = masses[..., 0].amax(-1), 16 if self.paces else 4
            if step < len(self.profile.need):
                need, demand = need.maximum(self.profile.need[step]), self.profile.demand[step]
                planned = torch.where(demand > 0, self.profile.cost(step) / demand, 0)
                steps_left = steps_left.maximum(planned)
            # Below this, one path stands for less than the answer's standard error.
            fewest = (8 * self.size.double().sqrt() * need).minimum(self.size).clamp(max=_FEWEST)
        affordable = (self.allowance - spent).clamp(min=0) / steps_left
        width = affordable.minimum(generosity * self.size * need).maximum(fewest)
        left = self.limit - spent
        out_of_calls = left < fewest.minimum(horizon)
        return width.minimum(left).clamp(max=self.most_rows).masked_fill(out_of_calls, 0)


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
