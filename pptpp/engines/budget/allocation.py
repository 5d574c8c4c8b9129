"""How a case's particles are laid out in runs, and how many it may have at each step."""

import torch
from torch import Tensor

from pptpp.engines.budget.schedule import Progress, Schedule
from pptpp.protocol import Sites

# With fewer runs the error bar is itself too noisy, and with more each is too small to gain from
# resampling. Between the two, a run has about `_RUN` particles.
FEWEST_RUNS, _MOST_RUNS, _RUN = 8, 20, 16


class Allocation:
    """Independent runs, whose spread is the error bar. This is right for any selection."""

    # Whether a run's particles are resampled to fill its width, or are only ever shed.
    interacting = True

    def layout(self, size: Tensor, sites: Sites, foreseen: bool) -> tuple[Tensor, Tensor]:
        """(runs, first particles of a run) for about `size` particles of each case.

        With one run of many first particles, the error bar comes from the spread between their
        families; with one of one, from the sampling within it. The query's value is `foreseen` if
        the look-ahead predicts it.
        """
        runs = (size // _RUN).clamp(FEWEST_RUNS, _MOST_RUNS).minimum(size)
        return runs, size // runs

    def width(self, schedule: Schedule, progress: Progress) -> Tensor:
        """How many particles each case may have at the next step; 0 stops it."""
        return schedule.width(progress)


class Independent(Allocation):
    """The error bar is the spread between first particles. For selections that never resample."""

    interacting = False

    def layout(self, size: Tensor, sites: Sites, foreseen: bool) -> tuple[Tensor, Tensor]:
        return torch.ones_like(size), size


class Search(Allocation):
    """One run from one particle; or, where gaps or latent sites are drawn, runs of `run_width`."""

    def __init__(self, run_width: int) -> None:
        self.run_width = run_width

    def layout(self, size: Tensor, sites: Sites, foreseen: bool) -> tuple[Tensor, Tensor]:
        one = torch.ones_like(size)
        runs = (size // self.run_width).maximum(size.clamp(max=FEWEST_RUNS))
        return runs if sites.random else one, one
