"""`critique` on models that are known to be true, or wrong in a known way."""

import pickle

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroSample

import pptpp
from benchmarks import faults
from pptpp.api.compile import compile_for
from pptpp.models.helpdesk import Helpdesk
from pptpp.protocol import probe
from tests.known import random_chain, random_desk, steady_shop

QUICK = {"budget": 15_000}


class Steady(pptpp.Model):
    """A Poisson process. Its log rate varies by case with this `spread`."""

    def __init__(self, rate=1.0, spread=0.0, marks="a"):
        super().__init__(list(marks))
        self.rate, self.spread = rate, spread

    def start(self, cases):
        level = torch.zeros(len(cases))
        return pyro.sample("level", dist.Normal(level, self.spread)) if self.spread else level

    def emit(self, state):
        pyro.sample("gap", dist.Exponential(self.rate * state.exp()))
        pyro.sample("mark", dist.Categorical(torch.ones(len(self.marks))))

    def update(self, state, event):
        return state


class BySize(Steady):
    def start(self, cases):
        return cases.attributes["size"].log()


@pytest.fixture(scope="module")
def orders():
    return faults.export(500, seed=0)


@pytest.mark.parametrize("fault", faults.FAULTS)
def test_a_planted_fault_is_found(fault, orders):
    assert faults.finding(fault, orders, size=2.5, budget=20_000)


def test_the_true_model_has_no_miss_and_its_table_says_what_observe_does(orders):
    table = pptpp.critique(faults.Orders(), orders, budget=20_000)
    assert isinstance(table, pd.DataFrame) and len(table) > 150
    assert list(table)[:4] == ["query", "observed", "predicted", "z"]
    assert table["z"].abs().is_monotonic_decreasing
    assert table.misses.empty and table.drift.empty and "No drift shows" in str(table)
    assert {"N(pay) <= 1", "every ship is directly preceded by pay"} <= set(table["query"])
    for row in table.groupby("kind").head(3).itertuples():
        seen = pptpp.observe(orders, row.query).astype(float)
        assert (seen.mean(), seen.count()) == (pytest.approx(row.observed), row.cases)
    assert pickle.loads(pickle.dumps(table)).checked == "500 cases"


def test_any_names_give_queries_that_paste_and_predictions_that_ask_repeats():
    model = steady_shop(end=0.3)
    model.marks = ('say "end"', "end", "T", "7", "τ\n{a, b}")
    model.probs = torch.full((2, 6, 5), 0.2)
    log = pptpp.simulate(model, 300, seed=0)
    table, sites = pptpp.critique(model, log, **QUICK), probe(model)
    for row in table.groupby("kind").head(5).itertuples():
        compile_for(model, sites, row.query)
        assert pptpp.observe(log, row.query).astype(float).mean() == pytest.approx(row.observed)
    # The lengths are geometric, with a deviation of 2.8, and there are ten replicas.
    length = table.set_index("query").loc["E[N(*)]", "predicted"]
    assert length == pytest.approx(1 / 0.3, abs=4 * 2.8 / 3000**0.5)


@pytest.mark.parametrize(
    ("cases", "until", "checked"), [(150, 8, "150 cases"), (1, 1500, "windows of")]
)
def test_a_model_without_time_or_endings(cases, until, checked):
    log = pptpp.simulate(random_chain(), cases, until=until, seed=0)
    true = pptpp.critique(random_chain(), log, **QUICK)
    assert true.misses.empty and checked in true.checked
    for query in true["query"][::10]:
        compile_for(random_chain(), probe(random_chain()), query)
    assert "order" in set(pptpp.critique(random_chain(1), log, **QUICK).misses["kind"])


def test_one_long_sequence_that_speeds_up():
    gaps = np.random.default_rng(0).exponential(size=6000)
    steady, faster = (
        pptpp.read_log([[(time, "a") for time in each.cumsum()]], start=0)
        for each in (gaps, gaps / np.repeat([1, 1, 1.5], 2000))
    )
    true, wrong = (pptpp.critique(Steady(), log, budget=100_000) for log in (steady, faster))
    assert true.misses.empty and true.drift.empty and "windows" in true.thirds
    assert len(wrong.misses) and (wrong.drift["query"].str[0] == "T").any()


@pytest.mark.parametrize(("cases", "until"), [(300, 5), (3, 100)])
def test_latent_sites_are_drawn_anew_or_inferred_from_the_history(cases, until):
    log = pptpp.simulate(Steady(spread=1.0), cases, until=until, seed=0)
    assert pptpp.critique(Steady(spread=1.0), log, **QUICK).misses.empty
    assert len(pptpp.critique(Steady(), log, **QUICK).misses)


def test_marks_that_were_picked_for_being_common_are_no_miss():
    model = Steady(marks=range(800))
    assert pptpp.critique(model, pptpp.simulate(model, 100, until=12, seed=0), **QUICK).misses.empty


def test_doubt_about_a_prior_is_no_miss():
    log, model = pptpp.simulate(Steady(1.3), 300, until=5, seed=0), Steady()
    assert len(pptpp.critique(model, log, **QUICK).misses)
    model.rate = PyroSample(dist.LogNormal(0.0, 0.3))
    assert pptpp.critique(model, log).misses.empty
    model.posterior = {"rate": torch.linspace(0.99, 1.01, 50)}
    assert len(pptpp.critique(model, log).misses)


def test_each_replica_has_its_case_s_attributes():
    random = np.random.default_rng(0)
    size = random.choice([2.0, 5.0], 80)
    case = np.arange(80).repeat(random.poisson(5 * size))
    frame = pd.DataFrame({"case": case, "time": random.uniform(0, 5, len(case)), "mark": "a"})
    log = pptpp.read_log(frame.assign(size=size[case]), start=0, until=5, attributes=["size"])
    assert pptpp.critique(BySize(), log, **QUICK).misses.empty


def test_a_process_that_changes_has_drifted():
    log = faults.export(500, seed=1, late=faults.Orders("order", size=3))
    table = pptpp.critique(faults.Orders(), log, budget=15_000)
    assert "check" in table.drift["query"][0] and "has drifted" in str(table)


def test_a_large_log_is_sampled_and_a_model_that_runs_away_is_cut_off():
    log, endless = pptpp.simulate(random_desk(), 20_000, seed=0), random_desk()
    endless.end = endless.end * 0
    table = pptpp.critique(endless, log, budget=5000)
    assert "length" in set(table.misses["kind"]) and "of 20,000 cases" in table.notes[0]
    assert endless.emitted < 12 * 5000


def test_cases_that_the_model_cannot_read_are_named():
    frame = pptpp.simulate(Helpdesk(), 60, seed=0).to_frame()
    frame.loc[1, "mark"] = "merge"
    table = pptpp.critique(Helpdesk(), pptpp.read_log(frame, unit="h"), budget=3000)
    assert table.checked == "59 cases" and '"merge"' in table.notes[0]
    with pytest.raises(pptpp.Error, match="can read no case"):
        pptpp.critique(Helpdesk(), pptpp.read_log(frame.assign(mark="x"), unit="h"))
    with pytest.raises(pptpp.Error, match="read without it"):
        pptpp.critique(steady_shop(), pptpp.simulate(random_desk(), 5, seed=0))
    with pytest.raises(pptpp.Error, match="budget"):
        pptpp.critique(Helpdesk(), frame, budget=0)


def test_a_fit_ends_with_a_line_only_where_it_reports(capsys):
    log = pptpp.simulate(Helpdesk(), 100, seed=0)
    pptpp.fit(log, "semi-markov", epochs=1)
    assert capsys.readouterr().out == ""
    pptpp.fit(log, "semi-markov", epochs=1, validation=0.2, progress=True)
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("Critique on validation data") and "on 20 cases" in line
