"""One round: first particles, then steps until none is left."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from pptpp.engines.budget.schedule import Progress
from pptpp.engines.genealogy import Generation
from pptpp.engines.initial import Start, initialise
from pptpp.engines.lookahead.twisting import Twist
from pptpp.engines.step import Position, Round, step
from pptpp.errors import Error
from pptpp.protocol.present import Filter


@dataclass(frozen=True)
class Trajectory:
    """A finished round: its `start`, the record of its `steps`, and where it stood at the `end`."""

    setting: Round
    start: Start
    steps: list[Generation]
    end: Position

    @property
    def rows(self) -> torch.Tensor:
        """[steps, cases]: the number of particles."""
        return torch.stack([each.cases.sizes for each in self.steps])


def run_round(
    setting: Round,
    history: Filter | None = None,
    twist: Twist | None = None,
    report: Callable[[int], object] = lambda calls: None,
) -> Trajectory:
    """Run a round to its end. `report` is told of model calls as they are made."""
    task, size = setting.task, setting.schedule.size
    foreseen = twist is not None and twist.foresees
    runs, rows = setting.engine.allocation.layout(size.clamp(min=1), task.sites, foreseen)
    if setting.schedule.profile is None and task.sites.random and setting.engine.selection.unbiased:
        # A pilot needs no error bar, and its last particles could all die out in separate runs.
        runs, rows = torch.ones_like(runs), runs * rows
    start = initialise(task, history, runs * (size > 0), rows, setting.streams, setting.certain)
    report(int(start.calls.sum()))
    position = Position(
        start.particles,
        Progress.at_start(start.calls, len(task.queries)),
        twist and twist.begin(start.particles.cases.index),
        unwatched=start.calls.new_zeros(len(size), 3),
        remaining=torch.zeros_like(start.calls),
    )
    steps: list[Generation] = []
    while len(position.particles):
        report(len(position.particles))
        try:
            position, record = step(setting, position)
        except Error as error:
            raise Error(f"{error} (At future event {len(steps) + 1}.)") from error
        steps.append(record)
    return Trajectory(setting, start, steps, position)
