"""How a case's budget is spread over the steps of a round.

A query with no short horizon first gets a small pilot round. Its `Profile` says how much of the
answer is still at stake at each step, and so what a path costs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from pptpp.estimates.outcomes import GIVEN, SUM
from pptpp.query import Compiled

# A case is not thinned below this many paths while much is at stake, so that what stays open when
# the budget ends is measured, and not lost to chance.
_FEWEST = 12
# A pilot stops once the stake is below this.
_SEEN_ENOUGH = 0.12
# Steering foresees the early steps well, so the last few get more: up to 1 + LATE times as much.
LATE = 3.0
LATE_DECAY = 0.6


def stake(open_mass: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """The open probability as a share of itself plus the rarer outcome found so far."""
    return open_mass / (open_mass + (yes + 1e-30).minimum(no + 1e-13))


class Stakes:
    """Keeps count, through a round, of what is open and what was banked for yes and for no."""

    def __init__(self, queries: Sequence[Compiled], like: Tensor) -> None:
        self.is_formula = like.new_tensor([query.measure == "truth" for query in queries]) > 0
        unbounded = [query.kind == "mean" and query.bounds[1] == math.inf for query in queries]
        self.grows = like.new_tensor(unbounded) if any(unbounded) else None
        self.banked = like.new_zeros(len(like), len(queries), 4)
        self.steps, self.lasted = 0, torch.ones_like(self.banked[..., 0])

    def after(self, gain: Tensor, open_mass: Tensor) -> Tensor:
        """[cases, queries, 3]: open, yes and no, after a step that banked `gain`."""
        self.banked += gain
        given = self.banked[..., GIVEN]
        yes = torch.where(self.is_formula, self.banked[..., SUM], given)
        no = torch.where(self.is_formula, (given - yes).clamp(min=0), given)
        if self.grows is not None:
            # A path that has lasted many times the usual adds about that many times as much.
            self.steps, self.lasted = self.steps + 1, self.lasted + open_mass
            open_mass = (open_mass * (1 + self.grows * self.steps / self.lasted / 2)).clamp(max=1)
        return torch.stack([open_mass, yes, no], -1)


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
        # What was still open when the round stopped may well last as long again.
        further = (horizon - length[0] - 1).minimum(length[0]).clamp(min=0)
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
            need = need * (need > _SEEN_ENOUGH)
            wanted, fewest = (
                self.size * need * (1 if self.paces else 4),
                (need > 0) * self.size.clamp(max=2),
            )
        else:
            need = masses[..., 0].amax(-1)
            if step < len(self.profile.need):
                need, demand = need.maximum(self.profile.need[step]), self.profile.demand[step]
                planned = torch.where(demand > 0, self.profile.cost(step) / demand, 0)
                steps_left = steps_left.maximum(planned)
            # Spare calls go to the steps that matter. A thin tail would cost more time than calls.
            wanted = self.size * need * (0.6 + 8 * need.sqrt() if self.paces else 4)
            # Below this, one path stands for less than the answer's standard error.
            fewest = (8 * self.size.double().sqrt() * need).minimum(self.size).clamp(max=_FEWEST)
        affordable = (self.allowance - spent).clamp(min=0) / steps_left
        width = affordable.minimum(wanted).maximum(fewest)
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
