"""From a known process with fields, through a log and a fit, to answers and simulations."""

import numpy as np
import pytest
import torch

import pptpp
from pptpp import learning
from pptpp.models import TallyMix
from tests.fined import FIELDS, fines, fines_log

CASES = 1500


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("fines") / "fines.pptpp"
    fitted = learning.fit(fines_log(CASES), options={"width": 16, "components": 4}, epochs=12)
    pptpp.save(fitted, path)
    return pptpp.load(path)


def sent(amount, clerk="c1"):
    return [
        (0, "open", {"amount": amount, "clerk": clerk}),
        (1, "send", {"fee": 10, "clerk": clerk}),
    ]


def learnt(share, cases):
    """`share`, to within four standard errors of so many cases."""
    return pytest.approx(share, abs=4 * (share * (1 - share) / cases) ** 0.5)


@pytest.mark.parametrize(("amount", "chance"), [(30.25, 0.8), (120.5, 0.3)])
def test_an_amount_tells_whether_and_what_is_paid(model, amount, chance):
    def ask(query):
        return pptpp.ask(model, query, sent(amount), budget=4000, seed=0).value

    # About a fifth of the cases have an amount near each of these.
    assert ask("N(pay) > 0") == learnt(chance, CASES / 5)
    assert ask("E[sum(pay.paid) | N(pay) > 0]") == pytest.approx(amount + 10, rel=0.05)
    in_full = f"P(N(pay[paid = {amount + 10}]) > 0 | N(pay) > 0)"
    assert ask(in_full) == learnt(0.7, CASES * chance / 5)


def test_simulated_values_look_like_the_logs(model):
    made = pptpp.simulate(model, 3000, seed=0).to_frame()
    numbers = made[FIELDS[:-1]].stack().dropna()
    assert (numbers == numbers.round(2)).all() and (numbers >= 0).all()
    assert (made["paid"].notna() == (made["mark"] == "pay")).all()
    assert (made["fee"].dropna() == 0).mean() == learnt(0.3, CASES)
    clerks = made.dropna(subset="clerk").groupby("case")["clerk"]
    assert (clerks.first() == clerks.last()).mean() == learnt(0.8 + 0.2 / 30, CASES)
    running = made.groupby("case")["paid"].cumsum().round(2)
    assert (running == made["total"])[running.notna()].mean() > 0.99
    mean, spread = np.exp(4 + 0.7**2 / 2), np.sqrt(np.expm1(0.7**2))
    assert made["amount"].mean() == pytest.approx(mean, rel=4 * spread / CASES**0.5)


def test_the_likelihood_of_a_number_is_near_the_true_one(model):
    entropy = 4 + np.log(0.7) + np.log(2 * np.pi * np.e) / 2
    scores = pptpp.evaluate(model, fines_log(1000, seed=1))
    assert scores.nll_fields["amount"] == pytest.approx(entropy, abs=4 * 1.0 / 1000**0.5)


def test_new_levels_wild_values_and_none_at_all_are_taken(model):
    frame = fines(30, seed=2, clerks=500)
    frame.loc[[0, 1], ["amount", "fee"]] = [[1e300, 3.14159], [-5, -1e12]]
    assert np.isfinite(pptpp.evaluate(model, frame).nll)
    for history in (sent(1e300, "new"), [(0, "open"), (1, "send")]):
        assert 0 <= pptpp.ask(model, "N(pay) > 0", history, budget=200, seed=0).value <= 1


def test_a_log_without_time_gets_its_fields_too():
    frame = fines(200).drop(columns="time")
    log = pptpp.read_log(frame, time=False, closing="close", fields=["amount", "fee", "paid"])
    model = learning.fit(log, options={"width": 16, "layers": 1, "embedding": 8}, epochs=40)
    history = [("open", {"amount": 30}), ("send", {"fee": 10})]
    query = "P(N(pay[paid = 40]) > 0 | N(pay) > 0)"
    assert pptpp.ask(model, query, history, budget=2000, seed=0).value == learnt(0.7, 100)


def test_multiples_of_multiples_do_not_run_away():
    random = np.random.default_rng(0)
    values = random.integers(1, 100, (100, 1)) * 2.0 ** np.arange(4)
    times = random.exponential(size=(100, 4)).cumsum(1).ravel()
    log = pptpp.Log.from_arrays(
        [4] * 100, [0] * 400, ["bet"], times, {"stake": values.ravel()}, can_end=False
    )
    model = learning.fit(log, epochs=1)
    stakes = (
        pptpp.simulate(model, 20, until=40, seed=0).to_frame().groupby("case", sort=False)["stake"]
    )
    assert (stakes.nth(1).to_numpy() == 2 * stakes.first()).mean() > 0.9
    assert stakes.max().max() < 3 * values.max()


@pytest.mark.parametrize("fields", [{"x": float}, {"y": ["a", "b"]}])
def test_a_model_that_was_never_fitted_keeps_the_protocol(fields):
    torch.manual_seed(0)
    pptpp.check(TallyMix(["a", "b"], fields=fields, width=4, hidden=4))
