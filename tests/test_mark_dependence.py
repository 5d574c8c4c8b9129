"""Where the mark depends on the gap, only a model that allows for it gets the answers right."""

import math

import pptpp
from pptpp.models.helpdesk import Helpdesk

QUERIES = ["P(X[2] = escalate | T(*, 2) > 2h)", "P(X[2] = escalate | T(*, 2) <= 30min)"]


def test_condlognormmix_recovers_the_answers_and_lognormmix_does_not():
    desk = Helpdesk()
    log = pptpp.simulate(desk, 2000, seed=0)
    conditional, independent = (
        pptpp.fit(log, kind, epochs=20) for kind in ("condlognormmix", "lognormmix")
    )
    for query in QUERIES:
        true, good, bad = (
            pptpp.ask(model, query, budget=20_000, seed=0).value
            for model in (desk, conditional, independent)
        )
        error = math.sqrt(true * (1 - true) / pptpp.observe(log, query).count())
        assert abs(good - true) < 4 * error < abs(bad - true)
