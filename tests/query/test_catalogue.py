import itertools
import re
from pathlib import Path

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

import pptpp
from pptpp.query import compile_query, read_queries
from pptpp.query.syntax import tree

FOLDER = Path(__file__).parents[2] / "queries"

# Each template as a regular expression on the whole case.
DECLARE = {
    "existence": ".*a.*",
    "existence_twice": ".*a.*a.*",
    "absence": "[^a]*",
    "at_most_once": "[^a]*a?[^a]*",
    "exactly_once": "[^a]*a[^a]*",
    "init": "a.*",
    "last": ".*a",
    "choice": ".*[ab].*",
    "exclusive_choice": "[^b]*a[^b]*|[^a]*b[^a]*",
    "responded_existence": "[^a]*|.*b.*",
    "coexistence": "c*|.*a.*b.*|.*b.*a.*",
    "response": "(.*b)?[^a]*",
    "alternate_response": "([^a]|ac*b)*",
    "chain_response": "([^a]|ab)*",
    "precedence": "c*(a.*)?",
    "alternate_precedence": "([^b]|ac*b)*",
    "chain_precedence": "([^b]|ab)*",
    "succession": "c*(a.*b)?c*",
    "alternate_succession": "(c|ac*b)*",
    "chain_succession": "(c|ab)*",
    "not_coexistence": "[^a]*|[^b]*",
    "not_succession": "[^a]*[^b]*",
    "not_chain_succession": "(?!.*ab).*",
    # Events are an hour apart.
    "timely_response": "(?!.*a(?!.?b)).*",
    "timely_precedence": "(?!.*(?<!a)(?<!a.)b).*",
}
WORDS = ["".join(word) for n in range(7) for word in itertools.product("abc", repeat=n)]


@pytest.mark.parametrize("name", read_queries(FOLDER / "declare.pq"))
def test_declare_templates_match_their_regular_expressions(name):
    query = read_queries(FOLDER / "declare.pq")[name]
    truth = [bool(re.fullmatch(DECLARE[name], word)) for word in WORDS]
    marks = [["abc".index(letter) for letter in word] for word in WORDS]
    hours = [float(i) for word in WORDS for i in range(len(word))]
    log = pptpp.Log.from_arrays(
        list(map(len, WORDS)), np.hstack(marks).astype(int), list("abc"), hours, unit="h"
    )
    assert pptpp.observe(log, query).tolist() == truth
    graph = compile_query(query, "abc", unit="h", timed=True, ends=True).graph
    short = marks[:121]
    assert [graph.follow(word, range(len(word)), True)[1] for word in short] == truth[:121]


class Uniform(pptpp.Model):
    def __init__(self, marks, ends, fields):
        super().__init__(marks=marks, unit="h", fields=fields)
        self.ends = ends

    def start(self, cases):
        return torch.zeros(len(cases))

    def emit(self, state):
        if self.ends:
            pyro.sample("end", dist.Bernoulli(state + 0.15))
        pyro.sample("gap", dist.Exponential(state + (0.001 if self.fields else 0.3)))
        pyro.sample("mark", dist.Categorical(torch.ones(len(state), len(self.marks))))
        for name in self.fields:
            pyro.sample(name, dist.LogNormal(state + 3, 1.0))

    def update(self, state, event):
        return state


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.pq")), ids=lambda path: path.stem)
def test_every_file_is_answered_and_holds_no_trap(path):
    queries = read_queries(path)
    nodes = [node for query in queries.values() for node in query.walk()]
    marks = sorted({node.name for node in nodes if isinstance(node, tree.Mark)} | {"other"})
    fields = {node.name: float for node in nodes if isinstance(node, tree.Field)}
    model = Uniform(marks, path.stem not in ("paper", "aftershocks", "spending"), fields)
    known = {
        "service": {"now": "2026-03-02 10:00", "attributes": {"sla": 8}},
        "totals": {"history": pptpp.read_log([[(1, "other")]] * 5, start=0, until=2)},
    }
    table = pptpp.ask(model, path, budget=2_000, seed=0, **known.get(path.stem, {}))
    assert table["error"].isna().all(), table["error"].dropna().tolist()
    assert len(table) >= len(queries)
    assert table["value"].notna().any()
    assert [pptpp.explain(query).warnings for query in queries.values()] == [[]] * len(queries)


def test_the_sepsis_file_fits_the_sepsis_log(data):
    log = pptpp.read_log(data / "logs" / "sepsis.csv", finished=True)
    seen = {name: pptpp.observe(log, q) for name, q in read_queries(FOLDER / "sepsis.pq").items()}
    shares = [seen[name].mean() for name in ("icu_first", "returns", "antibiotics_in_an_hour")]
    assert shares == pytest.approx([0.105, 0.280, 0.326], abs=5e-4)
