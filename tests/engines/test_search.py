"""`exact` and `beam`, which sample nothing on a model without time."""

import math

import pytest

import pptpp
from pptpp.engines import Beam
from pptpp.engines.builtin.exact import enumeration_calls
from pptpp.query import compile_query
from tests.engines import truth
from tests.known import random_chain, random_desk


def test_exact_matches_enumeration_at_the_predicted_cost():
    chain = random_chain()
    answer = pptpp.ask(chain, "τ(a) = 5", engine="exact")
    assert answer.value == pytest.approx(truth.chain_hitting(chain, 0, 5), rel=1e-6)
    graph = compile_query("τ(a) = 5", chain.marks, unit=None, timed=False, ends=False).graph
    assert answer.calls == enumeration_calls(graph) == 1 + 4 + 16 + 64 + 256
    assert answer.lower == answer.value == answer.upper


def test_exact_refuses_past_its_budget_and_with_time():
    assert pptpp.ask(random_chain(), "τ(a) = 5", engine="exact", budget=341).calls == 341
    with pytest.raises(pptpp.Error, match="budget"):
        pptpp.ask(random_chain(), "τ(a) = 5", engine="exact", budget=340)
    with pytest.raises(pptpp.Error, match="model with time"):
        pptpp.ask(random_desk(), "X[1] = a", engine="exact")


def test_auto_is_exact_where_that_fits():
    engines = [pptpp.ask(random_chain(), "τ(a) = 5", budget=b, seed=0).engine for b in (341, 340)]
    assert engines == ["exact", "tree"]


@pytest.mark.parametrize("beam", [Beam(width=7), Beam(coverage=0.8), Beam(tail_split=True), Beam()])
def test_beam_bounds_hold_and_account_for_everything(beam):
    chain = random_chain()
    answer = pptpp.ask(chain, "τ(a) < τ(b) and τ(a) <= 7", engine=beam, budget=300)
    expected = truth.chain_mean(chain, 7, lambda text: "a" in text.split("b")[0])
    assert answer.value == answer.lower < expected < answer.upper
    assert answer.undecided == pytest.approx(answer.upper - answer.lower)
    assert math.isnan(answer.stderr)


def test_beam_of_width_one_is_greedy():
    chain, path, chance = random_chain(), [5, 5], 1.0
    for _ in range(3):
        best, mark = chain.probs[path[-2], path[-1], 1:].max(0)
        path, chance = [*path, int(mark) + 1], chance * float(best)
    answer = pptpp.ask(chain, "τ(a) = 4", engine=Beam(width=1))
    assert answer.value == pytest.approx(chance * float(chain.probs[path[-2], path[-1], 0]))
    assert answer.calls == 4


def test_coverage_keeps_that_share_of_each_step():
    answer = pptpp.ask(random_chain(), "X[4] = a", engine=Beam(coverage=0.9))
    assert 0 < answer.undecided <= 1 - 0.9**3


def test_beam_with_time_is_a_bound_only_on_average():
    desk = random_desk()
    answer = pptpp.ask(desk, "T(a) <= 2h", engine=Beam(width=2), budget=4000, seed=0)
    assert (answer.lower, answer.upper) == (0, 1)
    assert "only on average" in answer.notes[0]
    assert answer.value < truth.desk_deadline(desk, 0, 2.0) < answer.interval[1]


@pytest.mark.parametrize("options", [{"width": 0}, {"coverage": 2}, {"width": 3, "coverage": 0.5}])
def test_bad_beams_are_refused(options):
    with pytest.raises(pptpp.Error):
        Beam(**options)
