"""What the step promises to a user's proposal and selection, however they behave."""

import math

import pytest
import torch

import pptpp
from pptpp.engines import Engine, Independent, Proposal, Selection
from pptpp.protocol import Conventions
from tests.engines import truth
from tests.engines.test_forecasts import near, poisson
from tests.known import random_chain, random_desk


class Flat(Proposal):
    """Gaps that are uniform over their window."""

    def draw(self, particles, gap):
        low = torch.zeros_like(gap.high) if gap.low is None else gap.low
        drawn = low.lerp(gap.high, particles.uniforms("gap"))
        return drawn, gap.log_prob(drawn).exp() * (gap.high - low)


OPTIONS = {"engine": Engine(proposal=Flat(), allocation=Independent()), "budget": 4000, "seed": 0}


def test_a_proposal_is_weighed_given_the_silence():
    answer = pptpp.ask(poisson(1.0), "T(a, 2) <= 2t", [(1.0, "a")], now=3.0, **OPTIONS)
    assert near(answer, 1 - 3 * math.exp(-2))


def test_an_opening_event_is_not_weighed_by_a_proposal():
    model = poisson(1.0, (0.6, 0.4))
    model.conventions = Conventions(opens_with_event=True)
    answer = pptpp.ask(model, "T(b) <= 0t", **OPTIONS)
    assert near(answer, 0.4)
    assert near(pptpp.ask(model, "T(b) <= 3t", **OPTIONS), 1 - 0.6 * math.exp(-1.2))


def test_a_proposal_between_the_ticks_of_a_coarse_clock_is_refused():
    model = poisson(1.0)
    model.conventions = Conventions(resolution=1.0, coarse=True)
    with pytest.raises(pptpp.Error, match="between the ticks"):
        pptpp.ask(model, "T(a, 2) <= 2t", **OPTIONS)


class Greedy(Selection):
    def select(self, children):
        return children.keep(children.weight > 0)


def test_a_selection_that_ignores_its_width_is_held_to_the_budget():
    chain = random_chain()
    answer = pptpp.ask(chain, "τ(a) = 3", engine=Engine(selection=Greedy()), budget=600, seed=0)
    assert answer.calls == chain.emitted <= 600
    assert answer.interval[0] <= truth.chain_hitting(chain, 0, 3) <= answer.interval[1]


@pytest.mark.parametrize("engine", ["importance", "hybrid", "tree"])
def test_certain_bounds_rest_on_no_sampled_path(engine):
    chain, cases = random_chain(), pptpp.Log.from_arrays([0] * 50, [], ["a"])
    table = pptpp.ask(chain, "τ(a) <= 6", cases, engine=engine, budget=60, seed=0)
    expected = sum(truth.chain_hitting(chain, 0, number) for number in range(1, 7))
    assert (table["lower"] < table["value"]).all()
    assert (table["lower"] <= expected).all() and (expected <= table["upper"]).all()
    if engine == "importance":
        assert table["lower"].tolist() == pytest.approx([truth.chain_hitting(chain, 0, 1)] * 50)


def test_a_weight_that_underflows_never_draws_an_impossible_mark():
    class Faint(Selection):
        def select(self, children):
            kept = children.draw(children.weight.sign() * 5e-324)
            assert (children.weight[kept.row, kept.mark] > 0).all()
            return kept

    # The first mark decides the query, so it has no weight among the children.
    engine = pptpp.Engine(selection=Faint(), allocation=Independent())
    assert pptpp.ask(random_desk(), "τ(a) <= 3", engine=engine, budget=300, seed=0).value > 0
