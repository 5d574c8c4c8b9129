"""ETAS against Omori's law summed event by event, and against a branching simulation."""

import math

import numpy as np
import pandas as pd
import pytest
import torch

import pptpp
from pptpp import learning
from pptpp.models import Etas

TRUE = {"background": 0.5, "productivity": 0.1, "alpha": 1.2, "c": 0.01, "p": 1.4, "beta": 2.3}


def catalogue(days):
    """Each generation of aftershocks in turn, with magnitudes from 0 in steps of 0.1."""
    random, (background, productivity, alpha, c, p, beta) = np.random.default_rng(0), TRUE.values()
    times, rows = random.uniform(0, days, random.poisson(background * days)), []
    while len(times):
        sizes = (random.geometric(-math.expm1(-0.1 * beta), len(times)) - 1) / 10
        rows.append(pd.DataFrame({"time": times, "magnitude": sizes}))
        parents = times.repeat(random.poisson(productivity * np.exp(alpha * sizes) / (p - 1)))
        times = parents + c * random.pareto(p - 1, len(parents))
        times = times[times < days]
    return pd.concat(rows).sort_values("time", ignore_index=True)


def read(frame, days, field="magnitude"):
    return pptpp.read_log(frame, case=False, fields=[field], start=0, until=days)


def known(**values):
    model = Etas(["event"])
    model.step = 0.1
    for name, value in (TRUE | values).items():
        setattr(model, name, torch.tensor(value))
    return model


def aftershocks(frame, until, p):
    """The mean number of direct aftershocks of the events before `until`, up to then."""
    sizes, ages = np.exp(TRUE["alpha"] * frame["magnitude"]), (until - frame["time"]).clip(0)
    return (TRUE["productivity"] * sizes * (1 - (1 + ages / TRUE["c"]) ** (1 - p))).sum() / (p - 1)


@pytest.mark.parametrize("p", [0.7, 1.05, 2.0])
def test_the_likelihood_is_that_of_omoris_law(p):
    frame = catalogue(200)
    time, size = frame["time"].to_numpy(), np.exp(TRUE["alpha"] * frame["magnitude"].to_numpy())
    kernel = np.tril((1 + abs(time[:, None] - time) / TRUE["c"]) ** -p / TRUE["c"], -1)
    rates = TRUE["background"] + TRUE["productivity"] * kernel @ size
    truth = np.log(rates).sum() - TRUE["background"] * 200 - aftershocks(frame, 200, p)
    found = -pptpp.evaluate(known(p=p), read(frame, 200)).nll_time
    assert found == pytest.approx(truth, abs=1e-4 * len(frame), rel=1e-4)


def test_the_next_event_after_a_large_one():
    model, history = known(), [(1.0, "event", {"magnitude": 3.0})]
    shock = pd.DataFrame({"time": [1.0], "magnitude": [3.0]})
    due = 0.5 * 0.2 + aftershocks(shock, 1.3, 1.4) - aftershocks(shock, 1.1, 1.4)
    answer = pptpp.ask(model, "T(event) <= 0.2t", history, now=1.1, budget=100, seed=0)
    assert answer.value == pytest.approx(-math.expm1(-due), rel=1e-3)
    drawn = pptpp.simulate(model, 4000, history=history, now=1.1, until=1.3, seed=0)
    sizes = np.delete(drawn.fields["magnitude"], drawn.offsets[:-1])
    assert abs((drawn.lengths > 1).mean() - answer.value) < 4 * 0.5 / math.sqrt(4000)
    assert abs((sizes >= 0.3).mean() - math.exp(-0.69)) < 4 * 0.5 / math.sqrt(len(sizes))
    assert (sizes == sizes.round(1)).all()


def test_fit_recovers_the_process_whatever_the_name_and_unit_of_the_field():
    frame = catalogue(2000)
    log = read(frame.assign(tremor=(100 + 10 * frame["magnitude"]).round()), 2000, "tremor")
    model = learning.fit(log, "etas")
    found = {name: getattr(model, name).item() for name in TRUE}
    found |= {name: 10 * found[name] for name in ("alpha", "beta")}
    gain = (
        -pptpp.evaluate(model, log).nll_time + pptpp.evaluate(known(), read(frame, 2000)).nll_time
    )
    # Twice the gain over the truth is chi-squared with 5 degrees of freedom.
    assert 0 < 2 * gain < 20 and found == pytest.approx(TRUE, rel=0.3)
    assert found["beta"] == pytest.approx(2.3, abs=4 * 2.3 / math.sqrt(len(frame)))


@pytest.mark.parametrize(
    ("fields", "words"),
    [([], "given none"), (["magnitude", "depth"], '"depth"'), (["zone"], "a category")],
)
def test_anything_but_one_number_is_refused(fields, words):
    frame = catalogue(20).assign(depth=3.5, zone="north")
    with pytest.raises(pptpp.Error, match=f"ETAS takes one numeric field.*{words}"):
        pptpp.fit(pptpp.read_log(frame, case=False, mark=False, fields=fields), "etas")
