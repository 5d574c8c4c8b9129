"""The live particles of a batch of cases."""

from dataclasses import dataclass, replace

from torch import Tensor

from pptpp.engines.tracker import Cursor
from pptpp.montecarlo import Groups, Streams
from pptpp.protocol import State
from pptpp.protocol.ensemble import UnderDraws
from pptpp.protocol.transition import Window


@dataclass(frozen=True)
class Population:
    """One row a particle: the model's `state`, the probability `weight` that it stands for, the
    `time` of its last event from its case's start, and where it is in each query (`cursors`).

    `window` holds the silence that has passed since that event. A particle is `whole` if no
    sampling of marks led to it. Rows are grouped by `cases`, and within those by `runs`, which
    never mix; `run_cases` groups the runs by case.
    """

    state: State
    weight: Tensor
    time: Tensor
    window: Window
    cursors: tuple[Cursor, ...]
    whole: Tensor
    cases: Groups
    runs: Groups
    run_cases: Groups
    streams: Streams

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def node(self) -> Tensor:
        """Each particle's node in the graph of the query, or of the first of several."""
        return self.cursors[0].node

    @property
    def shown(self) -> "Population":
        """As an engine's parts see it: with the model's own state, under any draw of its priors."""
        return replace(self, state=self.state.own) if isinstance(self.state, UnderDraws) else self

    def uniforms(self, purpose: str) -> Tensor:
        """One uniform number a particle, fixed by the seed, the case, the step and `purpose`."""
        return self.streams.uniforms(purpose, self.cases.index, self.cases.rank)

    def offsets(self, purpose: str) -> Tensor:
        """One uniform number a run."""
        return self.streams.uniforms(purpose, self.run_cases.index, self.run_cases.rank)
