"""Every built-in model, fitted and saved, gives every engine the share of its simulated cases."""

import math

import pytest

import pptpp
from pptpp import learning
from pptpp.models import MODELS
from tests.known import DEVICE
from tests.learning.samples import suited, tickets

LOG = pptpp.read_log(tickets(12))
CASES = 2000


# A whole life under Pareto/NBD may be of any length, so its own tests put it to the engines.
@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind != "pareto-nbd"])
def test_every_engine_agrees_with_simulation(kind, tmp_path):
    pptpp.save(learning.fit(suited(LOG, kind), kind, epochs=2, device=DEVICE), tmp_path / "model")
    model, query = pptpp.load(tmp_path / "model", device=DEVICE), "X[3] = close"
    timed = model.unit is not None
    share = pptpp.observe(pptpp.simulate(model, CASES, seed=0), query).mean()
    error = math.sqrt(share * (1 - share) / CASES)
    assert share > 0.02
    for engine in ("naive", "importance", "beam", "hybrid", "tree", "auto" if timed else "exact"):
        answer = pptpp.ask(model, query, engine=engine, budget=2000, seed=0)
        margin = 4 * math.hypot(error, 0 if math.isnan(answer.stderr) else answer.stderr)
        assert answer.value - margin < share < answer.value + answer.undecided + margin, engine
