"""Where cases stand now, and the model's state given all that is known of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from pptpp.errors import Error
from pptpp.montecarlo import Groups, Laplace, Streams, fit_laplace, stencil
from pptpp.protocol.filtering import particle_filter
from pptpp.protocol.latents import NoLatents, NormalScores, stream_scores
from pptpp.protocol.likelihood import steps_of
from pptpp.protocol.marginal import MOST_ITERATIONS
from pptpp.protocol.model import Model
from pptpp.protocol.records import Histories, Record
from pptpp.protocol.sites import Sites
from pptpp.protocol.states import State
from pptpp.protocol.transition import Window, impossible_silence

# A proposal that has had fewer iterations than this may be worse than the prior.
_FEWEST_ITERATIONS = 3
# An iteration costs about dimensions² / 2 particles, so beyond this the prior serves as well.
_MOST_DIMENSIONS = 32


@dataclass(frozen=True)
class Present:
    """Where each case stands.

    `now` is the time from its start, or NaN for just after its last event, when a tie may still
    follow. A case that is `finished` has no future. A single new case without a date has equally
    likely `starts` on the calendar. `facts` has the dates and attributes that queries read.
    Where each case's state is `absorbed` already, its history need hold only the last events.
    """

    histories: Histories
    now: Tensor
    finished: Tensor
    streams: Streams
    starts: Tensor | None = None
    facts: dict[tuple[str, str], Tensor] = field(default_factory=dict)
    absorbed: Sequence[State] = ()

    def __len__(self) -> int:
        return len(self.now)

    def take(self, cases: Tensor) -> Present:
        histories, streams = self.histories.take(cases), self.streams.take(cases)
        facts = {key: values[cases] for key, values in self.facts.items()}
        now, finished = self.now[cases], self.finished[cases]
        absorbed = self.absorbed and [self.absorbed[case] for case in cases.tolist()]
        return Present(histories, now, finished, streams, self.starts, facts, absorbed)

    def state(self, model: Model) -> State:
        """The state of a model without latent sites: a row for each history, or for each start."""
        if self.absorbed:
            return model.join(self.absorbed)
        histories = self.histories
        if self.starts is not None:
            each = histories.take(torch.zeros_like(self.starts, dtype=torch.long))
            histories = replace(each, cases=replace(each.cases, origin=self.starts))
        with NoLatents(model):
            return model.absorb(histories)

    @cached_property
    def last(self) -> Tensor:
        """The time of each case's last event; 0 if it has had none."""
        times = torch.nn.functional.pad(self.histories.events.time, (1, 0))
        return times.gather(1, self.histories.length[:, None])[:, 0]

    def window(self, model: Model, sites: Sites) -> Window:
        """What each case's next gap is conditioned on."""
        conventions = model.conventions
        opening = (self.histories.length == 0) & conventions.opens_with_event
        # Events at `now` are in the history, so a known `now` rules out a further tie.
        silence = (self.now - self.last).clamp(min=conventions.past_ties).nan_to_num(0)
        silence = silence.masked_fill(opening, 0)
        return Window(
            silence=silence if sites.timed and silence.any() else None,
            opening=opening if opening.any() else None,
        )


@dataclass(frozen=True)
class Filter:
    """Conditions a model's latent sites on the events and the silence of a batch of cases.

    Sites that are drawn once, in `start`, come from the `proposal` if there is one.
    """

    model: Model
    sites: Sites
    present: Present
    proposal: Laplace | None = None

    @cached_property
    def record(self) -> Record:
        """The histories, each followed by its silence."""
        histories, silence = (
            self.present.histories,
            self.present.window(self.model, self.sites).silence,
        )
        none = torch.zeros_like(histories.length)
        silence = none.double() if silence is None else silence
        return Record(histories, none > 0, silence, none, self.model.conventions.resolution)

    @cached_property
    def cost(self) -> Tensor:
        """The model calls that one particle of each case takes."""
        return steps_of(self.model, self.record).scored.sum(1)

    @property
    def informed(self) -> Tensor:
        """Whether anything is known of each case that could weigh its particles."""
        return (self.cost > 0) | self.sites.observes

    def adapted(self, allowance: Tensor) -> tuple[Filter, Tensor]:
        """With a proposal fitted to each case's posterior within `allowance` calls, and the calls.

        Draws from the prior alone miss a posterior that a long history has made narrow. The fit
        needs an exact likelihood, so it is not for a model that also draws in `update`.
        """
        dimensions = len(self.sites.coordinates)
        if not 0 < dimensions <= _MOST_DIMENSIONS or self.sites.dynamic:
            return self, torch.zeros_like(self.cost)
        points = len(stencil(dimensions))

        def log_likelihood(case: Tensor, z: Tensor) -> Tensor:
            # Discrete sites get the same draw at every point, which keeps the surface smooth.
            streams = self.present.streams.at("fit")
            return self._run(
                case, torch.zeros_like(case), Groups(case, len(self.cost)), streams, z
            )[1]

        most = (allowance // (points * self.cost.clamp(min=1))).long().clamp(max=MOST_ITERATIONS)
        most = most * (most >= _FEWEST_ITERATIONS) * self.informed
        proposal, iterations = fit_laplace(log_likelihood, dimensions, most)
        return replace(self, proposal=proposal), iterations * points * self.cost

    def particles(self, cases: Groups, islands: Groups, streams: Streams) -> tuple[State, Tensor]:
        """A state for each row of `cases`, and log weights whose mean estimates the likelihood."""
        case, z, log_ratio = cases.index, None, torch.zeros((), device=cases.index.device)
        if self.proposal is not None:
            draw = stream_scores(streams.at("proposal"), case, cases.rank)
            scores = torch.stack([draw(*each) for each in self.sites.coordinates], 1)
            z, log_ratio = self.proposal.draw(
                case, scores, streams.uniforms("mix", case, cases.rank)
            )
        state, log_weight, lost = self._run(case, cases.rank, islands, streams, z)
        for failed in (~cases.logsumexp(log_weight).isfinite() & (cases.sizes > 0)).nonzero()[
            :1, 0
        ]:
            own = case == failed
            if (position := int(lost[own].max())) == self.present.histories.length[failed]:
                raise impossible_silence()
            problem = "NaN" if log_weight[own].isnan().any() else "probability 0"
            raise Error(f"The model gives {problem} to event {position + 1} of the history.")
        return state, log_weight + log_ratio

    def _run(
        self, case: Tensor, rank: Tensor, islands: Groups, streams: Streams, z: Tensor | None
    ) -> tuple[State, Tensor, Tensor]:
        """Each particle's last state and log weight, and the steps for which that was finite."""

        def scores_at(events: int, slots: Tensor) -> NormalScores:
            drawn = stream_scores(streams.at(events), case[slots], rank[slots])
            given = (
                {} if z is None or events else dict(zip(self.sites.coordinates, z.T, strict=True))
            )
            return lambda *site: given[site] if site in given else drawn(*site)

        states, slots, lasted = [], [], torch.zeros_like(case)
        log_weight = torch.zeros_like(case, dtype=torch.float64)
        for stage in particle_filter(self.model, self.sites, self.record, case, islands, scores_at):
            lasted[stage.slots] += stage.after.isfinite()
            log_weight[stage.slots] = stage.after
            if len(rows := stage.last.nonzero()[:, 0]):
                states.append(self.model.select(stage.state, rows))
                slots.append(stage.slots[rows])
        state = self.model.select(self.model.join(states), torch.cat(slots).argsort())
        return state, log_weight, lasted


def filter_collapsed(model: Model, remedy: str = "") -> Error:
    """The error for a filter whose weight has gone to a few particles."""
    return Error(
        f"Hardly any draws of the latent sites of {type(model).__name__} explain this history, so "
        f"no answer can be trusted. {remedy}A model that keeps a site's posterior in its state, "
        "and draws it afresh in update, needs far fewer."
    )
