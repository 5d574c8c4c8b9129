import itertools

import numpy as np
import pytest
from hypothesis import given

import pptpp
from pptpp.query.syntax import tree
from tests.known import random_chain
from tests.query.random_queries import queries, seeded

MODEL = random_chain()
WORDS = np.array(list(itertools.product(range(5), repeat=4)))
LOG = pptpp.Log.from_arrays([4] * len(WORDS), WORDS.ravel(), list("abcde"))


@seeded(40)
@given(queries(timed=False, ends=False, bounded=True, only_formulas=True))
def test_exact_matches_enumeration_and_complements_sum_to_one(query):
    padded = np.pad(WORDS, ((0, 0), (2, 0)), constant_values=5)
    chances = MODEL.probs.double().numpy()[padded[:, :-2], padded[:, 1:-1], WORDS].prod(axis=1)
    holds = pptpp.ask(MODEL, query, engine="exact").value
    fails = pptpp.ask(MODEL, tree.Not(query.subject), engine="exact").value
    assert holds + fails == pytest.approx(1, abs=1e-6)
    assert holds == pytest.approx(chances[pptpp.observe(LOG, query).to_numpy(bool)].sum(), abs=1e-6)
