import math

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

import pptpp
from pptpp.learning import encode, fit, unreadable
from pptpp.learning.fields.values import kinds_to_learn


class Shop(pptpp.Model):
    def __init__(self, teams=("south", "north", "7")):
        super().__init__(["order"], fields={"amount": float, "team": teams})
        self.loc = torch.nn.Parameter(torch.zeros(()))

    def start(self, cases):
        return torch.zeros(len(cases))

    def emit(self, state):
        pyro.sample("mark", dist.Categorical(torch.ones(1)))
        pyro.sample("has amount", dist.Bernoulli(torch.tensor(0.75)))
        pyro.sample("amount", dist.LogNormal(self.loc, 1.0))
        pyro.sample("team", dist.Categorical(torch.tensor([0.5, 0.5, 0.0])))

    def update(self, state, event):
        return state


def orders(amount, team, fields=("team", "amount")):
    frame = pd.DataFrame({"amount": amount, "team": team, "mark": "order"})
    frame["case"] = [f"c{at // 2}" for at in frame.index]
    return pptpp.read_log(frame, time=False, mark="mark", fields=list(fields), until="last")


def test_a_logs_levels_become_the_models():
    events = encode(Shop(), orders([1.5, None, 3], ["north", "south", None])).events
    assert events.fields["team"].tolist() == [[1, 0], [-1, -1]]
    assert events.fields["amount"].nan_to_num(-1).tolist() == [[1.5, -1], [3, -1]]
    assert encode(Shop(), orders([1.5], [7])).events.fields["team"].tolist() == [[2]]


def test_only_the_cases_with_an_impossible_value_are_unreadable():
    log = orders([1, 2, 3, -4.5, 5, 6], ["north"] * 4 + ["sourth", "north"])
    reasons = unreadable(Shop(), log)
    assert reasons.keys() == {1, 2}
    assert 'Event 2 has the value -4.5 of "amount", which is outside the support' in reasons[1]
    assert '"sourth" of "team"' in reasons[2] and 'Did you mean "south"' in reasons[2]
    with pytest.raises(pptpp.Error, match=r'Case "c1".*-4\.5'):
        fit(log, Shop())


def test_a_value_of_probability_0_is_named():
    with pytest.raises(pptpp.Error, match=r'event 2.*the value "7", of case "c0".*site "team"'):
        pptpp.evaluate(Shop(), orders([1, 2], ["north", "7"]))


@pytest.mark.parametrize(
    "verb", [lambda log: fit(log, Shop()), lambda log: pptpp.evaluate(Shop(), log)]
)
def test_a_log_without_a_field_of_the_model_is_refused(verb):
    with pytest.raises(pptpp.Error, match=r'field "team".*read_log\(fields=\)'):
        verb(orders([1.0], ["north"], ["amount"]))


def test_a_model_without_fields_says_that_it_leaves_them_out():
    log = pptpp.read_log([[(1, "order", {"amount": 2.5})]], start=0, until=3)
    with pytest.warns(UserWarning, match='Poisson has no field "amount"'):
        fit(log, "poisson", epochs=1)


def test_a_users_program_is_fitted_scored_and_saved(tmp_path):
    log = orders([math.e, None, math.e**3, math.e**2], ["north"] * 4)
    pptpp.save(fit(log, Shop()), tmp_path / "shop.pptpp")
    model = pptpp.load(tmp_path / "shop.pptpp", Shop)
    assert model.loc.item() == pytest.approx(2, abs=0.01)
    scores = pptpp.evaluate(model, log)
    amount = 6 + 1 + 1.5 * math.log(2 * math.pi) - math.log(0.75**3 * 0.25)
    expected = {"amount": amount / 2, "team": 2 * math.log(2)}
    assert scores.nll_fields == pytest.approx(expected, rel=1e-3)
    assert scores.nll == pytest.approx(sum(expected.values()), rel=1e-3)
    assert scores.to_dict()["nll_fields[team]"] == scores.nll_fields["team"]
    with pytest.raises(pptpp.Error, match="was saved with the fields"):
        pptpp.load(tmp_path / "shop.pptpp", Shop(("north", "south", "7")))


def test_rare_and_new_levels_are_pooled_but_a_misspelt_one_is_not():
    teams = np.array(["north"] * 60 + [f"{at}@example.org" for at in range(30)])
    kinds = kinds_to_learn(orders(1.0, teams))
    assert kinds["team"] == ("north", "(other)")
    model = Shop(("south", *kinds["team"]))
    assert encode(model, orders(1.0, ["west"])).events.fields["team"].tolist() == [[2]]
    assert 'Did you mean "north"' in unreadable(model, orders(1.0, ["North"]))[0]
