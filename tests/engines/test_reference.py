"""The batched step equals the plain loops of `reference`, on the same uniforms, and is pure."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pptpp.api.present import present_of
from pptpp.api.situations import situate
from pptpp.engines import Engine, Independent, Selection, reference
from pptpp.engines.budget.schedule import Progress, Schedule
from pptpp.engines.builtin import ENGINES
from pptpp.engines.genealogy import outcomes_of
from pptpp.engines.initial import initialise
from pptpp.engines.lookahead.twisting import Twist
from pptpp.engines.loop import run_round
from pptpp.engines.step import Position, Round, step
from pptpp.engines.task import Task
from pptpp.engines.tracker import Tracker
from pptpp.estimates.estimators import mean
from pptpp.models.helpdesk import Helpdesk
from pptpp.protocol import probe, running
from pptpp.protocol.present import Filter
from pptpp.query import compile_query
from tests.bayesian import Regimes
from tests.known import random_chain, random_desk

SIZE = 40


class Unlimited(Independent):
    def width(self, schedule, progress):
        return schedule.limit


class Multinomial(Selection):
    def select(self, children):
        return children.multinomial(children.runs.sizes)


def setting(model, text, engine):
    sites = probe(model)
    query = compile_query(text, model.marks, unit=model.unit, timed=sites.timed, ends=sites.ends)
    present = present_of(situate(model, sites, None, None, None), np.zeros(1, int), 3)
    task = Task(model, sites, (query,), (Tracker(query.graph, model.device),), present)
    plenty = torch.tensor([1e4]).double()
    schedule = Schedule(torch.tensor([SIZE]), plenty, plenty, SIZE, None, True)
    return Round(task, engine, schedule, present.streams)


@pytest.mark.parametrize(
    ("selection", "plain"),
    [(Selection(), reference.one_each), (Multinomial(), reference.multinomial)],
)
@pytest.mark.parametrize(
    ("model", "text"),
    [
        (random_chain(), "P(X[1] = a | N(b, 5) >= 2)"),
        (random_desk(), "T(a) <= 2h and τ(a) <= 6"),
        (random_desk(), "τ(b after a) <= 5 and T(b after a) - T(a) <= 1h"),
        (Helpdesk(), "E[min(T(reply, 2), 5h)]"),
        (Regimes(), "N(b, 1t) >= 2 and τ(b, 2) <= 5"),
    ],
)
def test_the_step_equals_the_reference(model, text, selection, plain):
    fast = setting(model, text, Engine(selection=selection, allocation=Unlimited()))
    task = fast.task
    with running(model, 0):
        done = run_round(
            fast, Filter(model, task.sites, task.present) if task.sites.latent else None
        )
    options = {"certain": fast.certain, "interacting": False, "foreseen": False}
    ((outcomes,),) = outcomes_of(done.steps, done.start.unit, [SIZE], **options)
    value, stderr = reference.estimate(model, task.queries[0], SIZE, fast.streams, plain)
    found = mean(outcomes, task.queries[0].bounds)
    assert 0 < value == pytest.approx(found.value, rel=1e-6)
    # The estimator widens the error by up to √1.5, for being measured on few units.
    assert 0.999 * stderr < found.stderr
    assert found.notes or found.stderr < 1.23 * stderr


def test_a_step_changes_nothing_that_it_is_given():
    model = random_desk()
    fast = setting(model, "T(a) <= 2h", replace(ENGINES["tree"], allocation=Unlimited()))
    fast = replace(fast, schedule=replace(fast.schedule, limit=torch.tensor([200.0]).double()))
    with running(model, 0):
        start = initialise(
            fast.task, None, torch.tensor([4]), torch.tensor([5]), fast.streams, False
        )
        twist = Twist.of(fast.task, 1000, None).begin(start.particles.cases.index)
        before = Position(
            start.particles,
            Progress.at_start(start.calls, 1),
            twist,
            torch.zeros(1, 2),
            torch.zeros(1),
        )
        (first, one), (again, other) = step(fast, before), step(fast, before)
    assert len(first.particles) and before.progress.steps == 0 and not before.twist.observations
    for name in ("weight", "time", "state", "node"):
        assert torch.equal(getattr(first.particles, name), getattr(again.particles, name))
    assert torch.equal(one.corrected, other.corrected)
    assert torch.equal(first.progress.banked, again.progress.banked)
