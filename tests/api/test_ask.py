import json
import math

import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

import pptpp
from pptpp.models.helpdesk import Helpdesk
from pptpp.query import tau
from tests.engines import truth
from tests.known import Chain, random_chain, random_desk

TICKETS = pd.DataFrame(
    [
        ("NA", "2025-03-01 09:00", "open"),
        ("NA", "2025-03-01 10:00", "reply"),
        ("007", "2025-03-01 08:00", "open"),
        ("007", "2025-03-01 09:30", "close"),
        ("odd", "2025-03-01 09:00", "opne"),
        ("late", "2025-03-02 09:00", "open"),
    ],
    columns=["case", "time", "mark"],
)


def test_a_log_gives_a_row_a_case_and_reports_bad_cases_in_theirs():
    table = pptpp.ask(Helpdesk(), "T(close) <= 4h", TICKETS, now="2025-03-01 12:00", seed=0)
    rows = table.set_index("case")
    listed = pptpp.ask(Helpdesk(), "T(close) <= 4h", [(0, "open"), (1, "reply")], now=3, seed=0)
    error = math.hypot(listed.stderr, rows.at["NA", "stderr"])
    assert abs(rows.at["NA", "value"] - listed.value) < 4 * error
    assert rows.at["NA", "now"] == pd.Timestamp("2025-03-01 12:00")
    assert rows.loc["007", ["value", "stderr", "calls", "stopped"]].tolist() == [0, 0, 0, "done"]
    assert '"opne"' in rows.at["odd", "error"]
    assert "starts after" in rows.at["late", "error"]
    assert rows["error"].isna().tolist() == rows["value"].notna().tolist()


def test_scope_case_counts_the_history_and_a_series_gives_each_now():
    now = pd.Series({"NA": "2025-03-01 14:00", "007": "2025-03-01 10:00"})
    rows = pptpp.ask(Helpdesk(), "scope case; T(close) <= 4h", TICKETS, now=now).set_index("case")
    assert rows["value"][["NA", "007"]].tolist() == [0, 1]
    assert "no time" in rows.at["late", "error"]


def test_dates_and_numbers_give_one_answer():
    dates = [
        (pd.Timestamp("2025-03-01 09:00"), "open"),
        (pd.Timestamp("2025-03-01 10:30"), "reply"),
    ]
    options = {"budget": 1000, "seed": 0}
    dated = pptpp.ask(Helpdesk(), "T(close) <= 4h", dates, now="2025-03-01 11:00", **options)
    plain = pptpp.ask(Helpdesk(), "T(close) <= 4h", [(0, "open"), (1.5, "reply")], now=2, **options)
    assert dated.value == pytest.approx(plain.value)
    assert "from now = 2025-03-01 11:00" in str(dated)


@pytest.mark.parametrize("engine", ["exact", "naive", "importance", "beam", "hybrid", "tree"])
def test_a_file_shares_calls_between_queries_with_common_prefixes(tmp_path, engine):
    path, chain = tmp_path / "hits.pq", random_chain()
    path.write_text("let x = a\nthird: τ(x) = 3\nfifth: τ(x) = 5\nsixth: τ(x) = 6\nnext: X[1]\n")
    table = pptpp.ask(chain, path, engine=engine, budget=4000, seed=0)
    shared = chain.emitted
    hits = table[table["statistic"].isna()]
    assert hits["name"].tolist() == ["third", "fifth", "sixth"]
    for number, row in zip((3, 5, 6), hits.itertuples(), strict=True):
        expected = truth.chain_hitting(chain, 0, number)
        if engine == "beam":
            assert row.lower - 1e-6 <= expected <= row.upper + 1e-6
        else:
            assert abs(row.value - expected) <= 4 * row.stderr + 1e-6
    assert table[table["statistic"] == "pmf"]["value"].sum() == pytest.approx(1)
    alone = [
        pptpp.ask(chain, q, engine=engine, budget=4000, seed=0) for q in table["query"].unique()
    ]
    assert shared < sum(answer.calls for answer in alone)


def test_a_query_built_in_python():
    assert (
        pptpp.ask(random_chain(), tau("a") == 2).value
        == pptpp.ask(random_chain(), "τ(a) = 2").value
    )


@pytest.mark.parametrize("engine", ["naive", "auto"])
def test_a_precision_stops_early_or_says_that_it_was_missed(engine):
    desk = random_desk()
    met = pptpp.ask(desk, "T(a) <= 2h", engine=engine, rtol=0.03, seed=0)
    assert met.stopped == "precision"
    assert met.calls < 50_000
    assert (met.interval[1] - met.interval[0]) / 2 <= 0.03 * met.value
    assert abs(met.value - truth.desk_deadline(desk, 0, 2.0)) < 4 * met.stderr
    missed = pptpp.ask(desk, "T(a) <= 2h", engine=engine, atol=1e-7, budget=5000, seed=0)
    assert missed.stopped == "budget"
    assert "precision" in missed.notes[0]


def test_a_mean_with_mass_on_never_is_infinite_and_says_the_rest():
    answer = pptpp.ask(random_desk(), "E[T(a)]", budget=2000, seed=0)
    assert answer.value == math.inf
    assert "never with probability 0." in answer.notes[0]
    assert "Without that, the mean is" in answer.notes[0]


def test_quantiles_of_a_count_are_exact_where_all_is_enumerated():
    chain = random_chain()
    answer = pptpp.ask(chain, "quantile(N(a, 5), 0.9)")
    below, upto = (
        truth.chain_mean(chain, 5, lambda text, k=k: text.count("a") <= k)
        for k in (answer.value - 1, answer.value)
    )
    assert below < 0.9 <= upto
    assert answer.stderr == 0


def test_answers_show_user_text_as_text():
    chain = random_chain()
    chain.marks = ("<b>", *chain.marks[1:])
    for query in ('X[1] = "<b>"', "X[1]"):
        answer = pptpp.ask(chain, query)
        assert "<b>" in str(answer)
        assert "<b>" not in answer._repr_html_()
        json.dumps(answer.to_dict())


class Faulty(Chain):
    def __init__(self, emit):
        super().__init__({})
        self.step = emit

    def emit(self, state):
        self.step(state[1])


def uniform(state):
    pyro.sample("mark", dist.Categorical(torch.ones(5)))


def nan_after_c(state):
    pyro.sample(
        "mark",
        dist.Categorical(logits=torch.where(state == 2, math.nan, 0.0)[:, None].expand(-1, 5)),
    )


@pytest.mark.parametrize(
    ("emit", "message"),
    [
        (nan_after_c, r'Faulty.emit, the site "mark" has a probability that is NaN.*event 2'),
        (
            lambda s: (pyro.sample("gap", dist.LogNormal(math.nan, 1.0)), uniform(s)),
            '"gap" gave NaN',
        ),
        (lambda s: (pyro.sample("end", dist.Bernoulli(math.nan)), uniform(s)), '"end" has a prob'),
        (lambda s: (uniform(s), pyro.sample("gap", dist.Exponential(1.0))), "out of place"),
        (lambda s: pyro.sample("mark", dist.Categorical(torch.ones(4))), "4 classes for 5 marks"),
        (lambda s: None, "never sampled"),
        (
            lambda s: (pyro.sample("gap", dist.Exponential(torch.ones(len(s), 1))), uniform(s)),
            "shape",
        ),
        (lambda s: (pyro.sample("gap", dist.Normal(1.0, 1.0)), uniform(s)), "negative"),
    ],
)
def test_a_faulty_model_is_named(emit, message):
    with pytest.raises(pptpp.Error, match=message):
        pptpp.ask(Faulty(emit), "X[3] = a", budget=500, seed=0)


def test_a_case_on_which_the_model_fails_does_not_stop_the_rest():
    log = pptpp.read_log([["a"], ["c"], ["b"]])
    table = pptpp.ask(Faulty(nan_after_c), "X[1] = a", log)
    assert table["value"].tolist() == pytest.approx([0.2, math.nan, 0.2], nan_ok=True)
    assert "NaN" in table["error"][1]


def test_a_model_that_takes_no_empty_batch_pays_one_call_for_its_probe():
    seen = []
    model = Faulty(lambda state: (state.max(), seen.append(len(state)), uniform(state)))
    answer = pptpp.ask(model, "τ(a) = 9", budget=200, seed=0)
    assert answer.calls == sum(seen) <= 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"query": "τ(aa) < τ(b)"}, r'\^+ the model has no mark "aa"'),
        ({"query": "τ(a < τ(b)"}, r"\^"),
        ({"query": "T(a) <= 1h"}, "time"),
        ({"query": "P(X[1] = a | X[2] = a and X[2] = b)"}, "probability zero"),
        ({"history": ["a", "z"]}, 'no mark "z"'),
        ({"engine": "trea"}, 'Did you mean "tree"'),
        ({"budget": 0}, "budget"),
        ({"budget": "many"}, "budget"),
        ({"rtol": -1}, "rtol"),
        ({"seed": 1.5}, "seed"),
        ({"model": "tickets.pptpp"}, "pptpp.load"),
        ({"query": "missing.pq"}, "missing.pq"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(pptpp.Error, match=message):
        pptpp.ask(**{"model": random_chain(), "query": "X[1] = a"} | arguments)


def test_a_distribution_refuses_what_it_does_not_have():
    marks, times = (pptpp.ask(random_desk(), q, budget=300, seed=0) for q in ("X[1]", "T(a)"))
    for misuse in (
        lambda: marks.cdf(1),
        lambda: marks.pmf("z"),
        times.pmf,
        lambda: times.quantile(2),
    ):
        with pytest.raises(pptpp.Error):
            misuse()
