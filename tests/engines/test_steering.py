"""The surrogate and its look-ahead steer the tree engine, and never bias it."""

import pytest
import torch

import pptpp
from pptpp.engines.lookahead.preparing import Prepared
from pptpp.engines.lookahead.surrogate import MAX_ORDER, Alphabet, Surrogate
from tests.engines import truth
from tests.known import random_chain

RUNS = 150
NEW_CASES = pptpp.Log.from_arrays([0] * RUNS, [], ["a"])


def test_successors_match_a_plain_search_for_the_longest_context():
    alphabet = Alphabet.of(torch.arange(3), torch.ones(3))
    marks = torch.multinomial(
        torch.tensor([6.0, 3, 1]), 4000, True, generator=torch.Generator().manual_seed(0)
    )
    code, base = alphabet.start(500), alphabet.base
    for column in marks.view(8, 500):
        code = alphabet.push(code, column)
    surrogate = Surrogate.learn(code * 0, code, torch.rand(500, 5), 1, base, limit=40)
    codes, table = surrogate.code.tolist(), surrogate.successors(base)
    assert surrogate.depth.max() >= 4
    for state, own in enumerate(codes):
        for digit in range(1, base):
            suffixes = [(own * base + digit) % base**depth for depth in range(MAX_ORDER + 1)]
            reachable = [each for each in suffixes if each in codes and each // base in codes]
            assert codes[table[state, digit]] == max(reachable)


def test_a_markov_model_is_distilled_exactly_and_no_further():
    chain = pptpp.prepare(random_chain(), budget=40_000)
    assert Prepared.of(chain).surrogate.depth.max() == 2
    answer = pptpp.ask(chain, "τ(a) = 40", budget=2000, seed=0)
    assert answer.value == pytest.approx(truth.chain_hitting(chain, 0, 40), rel=1e-4)


def test_a_wrong_surrogate_adds_no_bias_and_its_error_bars_hold():
    chain = random_chain(0)
    chain.prepared = pptpp.prepare(random_chain(1), budget=20_000).prepared
    table = pptpp.ask(chain, "τ(a) = 9", NEW_CASES, budget=800, seed=0)
    expected = truth.chain_hitting(chain, 0, 9)
    assert abs(table["value"].mean() - expected) <= 4 * table["value"].sem()
    covered = (table["interval_low"] <= expected) & (expected <= table["interval_high"])
    assert covered.mean() >= 0.95 - 4 * (0.95 * 0.05 / RUNS) ** 0.5
    # Residuals cannot see how well a Markov model is stratified, so they overstate the error.
    assert table["stderr"].mean() < 10 * table["value"].std()


def test_each_engine_improves_on_the_last():
    chain, spread = random_chain(), []
    for engine in ("naive", "importance", "hybrid", "tree"):
        table = pptpp.ask(chain, "τ(a) = 7", NEW_CASES, engine=engine, budget=1000, seed=0)
        spread.append(table["value"].std())
    assert spread == sorted(spread, reverse=True)
    assert spread[3] < spread[1] / 10**0.5


def test_ask_leaves_the_model_as_it_was():
    chain = pptpp.prepare(random_chain(), budget=5000).train()
    before = {name: tensor.clone() for name, tensor in chain.prepared.items()}
    pptpp.ask(chain, "τ(a) = 20", budget=500)
    assert chain.training
    assert all(torch.equal(before[name], tensor) for name, tensor in chain.prepared.items())
    unprepared = random_chain()
    pptpp.ask(unprepared, "τ(a) = 20", budget=500)
    assert not unprepared.prepared
