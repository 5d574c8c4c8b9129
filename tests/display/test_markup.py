"""How things show in a notebook and in a terminal."""

import html

import pytest

import pptpp
from pptpp.models import Poisson
from pptpp.models.helpdesk import Helpdesk
from pptpp.query import tau

MARK = "<script>$x$"
LOG = pptpp.read_log([[(1, MARK), (2, "b")]], start=0, until=3, unit="d")


@pytest.mark.parametrize(
    "make",
    [
        lambda: LOG,
        lambda: pptpp.inspect(LOG),
        lambda: Poisson([MARK]),
        lambda: tau(MARK) < 3,
        lambda: pptpp.explain(tau(MARK) < 3),
        lambda: pptpp.ask(Poisson([MARK, "b"]), tau(MARK) < 3, budget=100),
        lambda: pptpp.ask(Poisson([MARK, "b"]), "X[1]", budget=100),
    ],
)
def test_a_mark_stays_text(make):
    shown = make()
    page = shown._repr_html_()
    assert "<script" not in page and MARK in html.unescape(page)
    assert "mathjax_ignore" in page.partition(">")[0]
    assert "object at" not in repr(shown)


def facts(model):
    return dict(line.split(maxsplit=1) for line in repr(model).splitlines()[1:])


def test_a_model_says_what_it_is():
    assert repr(Helpdesk()).startswith("Helpdesk\n")
    assert facts(Helpdesk()) == {
        "marks": '4: "open", "reply", "escalate", "close"',
        "time": "in h",
        "endings": 'cases end, closed by "close"',
        "parameters": "0",
        "fitted": "no",
        "prepared": "no",
    }
    fitted = facts(pptpp.fit(LOG, "poisson", epochs=1))
    assert (fitted["time"], fitted["endings"]) == ("in d", "none")
    assert fitted["fitted"].startswith("on 1 case; it ran out") and fitted["prepared"] == "yes"


def test_a_model_that_is_half_written_still_prints():
    shown = facts(pptpp.Model([f"m{i}" for i in range(5000)]))
    assert "no start" in shown["fault"]
    assert shown["marks"].startswith("5,000") and len(shown["marks"]) < 80
