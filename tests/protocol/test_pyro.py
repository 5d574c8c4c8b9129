"""Each of Pyro's statements and handlers means what it does in plain Pyro, or is refused.

The tests follow the manual's table. The truth is plain Pyro's own score of the same statements.
"""

import math

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import TraceEnum_ELBO
from pyro.nn import PyroParam, PyroSample

import pptpp
from pptpp.learning import record
from pptpp.models import Hawkes
from tests.bayesian import GammaPoisson

CHANCES = torch.tensor([[0.9, 0.1], [0.2, 0.8]])
SEEN, ONE = torch.tensor(0.9), torch.tensor(1.0)
LOG = pptpp.read_log([["a", "b"], ["b"]], until="last")


class Coin(pptpp.Model):
    """One of two coins, picked by `statements`, gives the marks."""

    def __init__(self, statements, in_emit=lambda: None, in_update=lambda: None):
        super().__init__(["a", "b"])
        self.statements, self.in_emit, self.in_update = statements, in_emit, in_update

    def start(self, cases):
        return self.statements().long().expand(len(cases))

    def emit(self, state):
        self.in_emit()
        pyro.sample("mark", dist.Categorical(CHANCES[state]))

    def update(self, state, event):
        self.in_update()
        return state


@pytest.fixture(autouse=True)
def own_parameters():
    with pyro.get_param_store().scope():
        yield


def pick(**options):
    return pyro.sample("coin", dist.Bernoulli(0.4), **options)


def observed(obs=SEEN):
    coin = pick()
    pyro.sample("clue", dist.Normal(coin, 0.5), obs=obs)
    return coin


def with_factor():
    coin = pick()
    pyro.factor("bonus", 2 * coin)
    return coin


def evidence_under(handler):
    def statements():
        coin = pick()
        with handler():
            pyro.sample("clue", dist.Normal(coin, 0.5), obs=SEEN)
        return coin

    return statements


def joint(statements):
    """Plain Pyro's probability of each coin together with the evidence."""
    traces = (poutine.trace(poutine.condition(statements, {"coin": ONE * at})) for at in (0, 1))
    return torch.stack([each.get_trace().log_prob_sum() for each in traces]).exp()


def assert_answers(model, posterior, history=()):
    answer = pptpp.ask(model, "X[1] = b", list(history), budget=4000, seed=0)
    truth = float(posterior / posterior.sum() @ CHANCES[:, 1])
    assert abs(answer.value - truth) <= 4 * answer.stderr + 1e-6 < 0.05


WORKS = {
    "sample": pick,
    "obs": observed,
    "factor": with_factor,
    "condition": poutine.condition(lambda: observed(None), {"clue": SEEN}),
    "mask": evidence_under(lambda: poutine.mask(mask=False)),
    "scale": evidence_under(lambda: poutine.scale(scale=0.3)),
    "block": evidence_under(poutine.block),
    "deterministic": lambda: pyro.deterministic("copy", pick()),
    "enumerate": lambda: pick(infer={"enumerate": "parallel"}),
}


@pytest.mark.parametrize("name", WORKS)
def test_a_statement_in_start_means_what_it_does_in_pyro(name):
    model, prior = Coin(WORKS[name]), joint(WORKS[name])
    pptpp.check(model)
    assert_answers(model, prior)
    assert_answers(model, prior * CHANCES[:, 0], ["a"])
    share = pptpp.simulate(model, 3000, until=1, seed=0).mark.mean()
    assert share == pytest.approx(float(prior / prior.sum() @ CHANCES[:, 1]), abs=4 * 3000**-0.5)

    cases = torch.stack([prior @ CHANCES.prod(1), prior @ CHANCES[:, 1]])
    pyro.set_rng_seed(0)
    fitted_by = poutine.trace(model.eval()).get_trace(record(model, LOG), unrolled=True)
    # 512 particles give each case's likelihood to about 4%.
    assert fitted_by.log_prob_sum().item() == pytest.approx(float(cases.log().sum()), abs=0.2)
    given = float((cases / prior.sum()).log().mean())
    assert -pptpp.evaluate(model, LOG).nll == pytest.approx(given, abs=0.1)


@pytest.mark.parametrize(
    "statements",
    [
        poutine.do(pick, {"coin": ONE}),
        poutine.replay(
            pick, poutine.trace(lambda: pyro.sample("coin", dist.Delta(ONE))).get_trace()
        ),
    ],
)
def test_a_handler_inside_the_model_sets_a_latent_site(statements):
    assert statements() == 1
    assert_answers(Coin(statements), torch.tensor([0.0, 1.0]))


def test_a_penalty_is_fitted():
    class Penalised(pptpp.Model):
        def __init__(self):
            super().__init__(["a"])
            self.rate = PyroParam(torch.tensor(5.0), dist.constraints.positive)

        def start(self, cases):
            pyro.factor("penalty", -3 * self.rate)
            return torch.zeros(len(cases))

        emit, update = GammaPoisson.emit, GammaPoisson.update
        emitted = 0

    log = pptpp.read_log([[(0.5, "a"), (0.7, "a")]] * 4, start=0, until=1)
    model = pptpp.learning.fit(log, Penalised(), learning_rate=0.1)
    assert model.rate.item() == pytest.approx(2 / (1 + 3), rel=0.02)
    plain, fast = (
        poutine.trace(model).get_trace(record(model, log), unrolled=each) for each in (False, True)
    )
    assert fast.log_prob_sum().item() == pytest.approx(plain.log_prob_sum().item())


def in_plate():
    with pyro.plate("three", 3):
        return pick()


def in_place(self, state, event):
    state += 1
    return state.clamp(max=1)


def sometimes(self, state, event):
    return pick().long() if (event.mark == 1).any() else state


def changed(**methods):
    return type("Coin", (Coin,), methods)(lambda: ONE)


REFUSED = {
    "update.*is observed": lambda: Coin(pick, in_update=lambda: pyro.factor("f", ONE)),
    "emit.*is given a value": lambda: Coin(pick, in_emit=lambda: pyro.factor("f", ONE)),
    '"mark" is given a value': lambda: changed(
        emit=lambda *given: poutine.condition(Coin.emit, {"mark": ONE.long()})(*given)
    ),
    '"coin" is masked or scaled': lambda: Coin(poutine.scale(pick, 2.0)),
    '"mark" is masked or scaled': lambda: changed(
        emit=lambda *a: poutine.mask(Coin.emit, False)(*a)
    ),
    "pyro.plate": lambda: Coin(in_plate),
    "pyro.param": lambda: Coin(lambda: pyro.param("p", ONE)),
    "cannot see|another result": lambda: Coin(poutine.block(pick)),
    "start draws random|another result": lambda: Coin(dist.Bernoulli(0.5).sample),
    "in place": lambda: changed(update=in_place, start=lambda s, c: torch.zeros(len(c)).long()),
    "some batches and not for others": lambda: changed(update=sometimes),
}
VERBS = {
    "ask": lambda model: pptpp.ask(model, "X[3] = a", ["b"], budget=500),
    "simulate": lambda model: pptpp.simulate(model, 50, until=3, seed=0),
    "fit": lambda model: pptpp.fit(pptpp.read_log([["b", "a"]], until="last"), model),
    "evaluate": lambda model: pptpp.evaluate(model, pptpp.read_log([["b", "a"]], until="last")),
    "check": pptpp.check,
}


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("words", REFUSED)
def test_every_verb_refuses_with_the_reason(words, verb):
    with pytest.raises(pptpp.Error, match=words):
        VERBS[verb](REFUSED[words]())


def test_a_prior_on_a_property_is_refused_and_one_on_its_source_is_used():
    model = Hawkes(["a"], branching=0.0)
    model.log_baseline = PyroSample(dist.Delta(torch.tensor([2.0]).log()).to_event(1))
    answer = pptpp.ask(model, "T(a) <= 1t", budget=100, seed=0)
    assert answer.value == pytest.approx(-math.expm1(-2), rel=1e-5)
    model.baseline = PyroSample(dist.Gamma(1.0, 1.0))
    with pytest.raises(pptpp.Error, match="is a property"):
        pptpp.check(model)


def test_after_a_fit_a_prior_reads_as_its_posterior_mean_and_is_still_a_site():
    model = GammaPoisson()
    model.posterior = {"rate": torch.tensor([1.0, 3.0])}
    answer = pptpp.ask(model, "T(a) <= 1t", budget=4000, seed=0)
    assert abs(answer.value - (1 - (math.exp(-1) + math.exp(-3)) / 2)) < 4 * answer.stderr
    assert answer.doubt > 0.1 and model.rate == 2
    assert "rate" in poutine.trace(model).get_trace(model.blank_cases(1)).stochastic_nodes


@pytest.mark.parametrize("handler", [poutine.condition, poutine.do])
def test_a_handler_around_a_verb_fixes_a_prior(handler):
    fitted = GammaPoisson()
    fitted.posterior = {"rate": torch.tensor([1.0, 3.0])}
    for model in (GammaPoisson(), fitted):
        with handler(data={"rate": torch.tensor(0.25)}):
            answer = pptpp.ask(model, "T(a) <= 1t", budget=100, seed=0)
            log = pptpp.simulate(model, 20, until=100, seed=0)
        assert answer.value == pytest.approx(-math.expm1(-0.25), rel=1e-5)
        assert log.lengths.mean() == pytest.approx(25, abs=4 * (25 / 20) ** 0.5)


def test_around_ask_condition_informs_what_a_site_depends_on_and_do_does_not():
    model = Coin(lambda: observed(None))
    with poutine.condition(data={"clue": SEEN}):
        assert_answers(model, joint(observed))
    with poutine.do(data={"clue": SEEN}):
        assert_answers(model, joint(pick))
    with poutine.do(data={"coin": ONE}):
        assert_answers(model, torch.tensor([0.0, 1.0]), ["a"])


def test_conditioning_a_prior_weighs_the_priors_that_it_depends_on():
    model = GammaPoisson()
    model.clue = PyroSample(lambda self: dist.Exponential(self.rate))
    with poutine.condition(data={"clue": torch.tensor(3.0)}):
        answer = pptpp.ask(model, "T(a) <= 1t", budget=20_000, seed=0)
    # Gamma(3, 2) becomes Gamma(4, 5); without the weights the answer would be 0.70.
    assert abs(answer.value - (1 - (5 / 6) ** 4)) < 4 * answer.stderr < 0.18


@pytest.mark.parametrize(
    ("words", "handler"),
    [
        ("part of an event", lambda: poutine.do(data={"mark": ONE})),
        ("part of an event", lambda: poutine.condition(data={"mark_0": ONE})),
        ('Did you mean "coin"', lambda: poutine.condition(data={"con": ONE})),
        ("TraceMessenger", poutine.trace),
        ("ScaleMessenger", lambda: poutine.scale(scale=2.0)),
        ("BlockMessenger", poutine.block),
    ],
)
def test_other_handlers_around_a_verb_are_refused(words, handler):
    for name, verb in VERBS.items():
        fixes = name in ("ask", "simulate")
        with handler(), pytest.raises(pptpp.Error, match=words if fixes else "Messenger"):
            verb(Coin(pick))


def plain_program(marks):
    """`Coin(observed)` on three cases, written out in plain Pyro."""
    with pyro.plate("cases", 3):
        coin = observed().long()
        for step in range(marks):
            pyro.sample(f"mark_{step}", dist.Categorical(CHANCES[coin]))


GIVEN = {"coin": torch.tensor([1.0, 0.0, 1.0])}


@pytest.mark.parametrize(
    "handler",
    [
        lambda program: program,
        lambda program: poutine.condition(program, GIVEN),
        lambda program: poutine.do(program, GIVEN),
        lambda program: poutine.replay(program, poutine.trace(plain_program).get_trace(1)),
        lambda program: poutine.block(program, hide=["mark_0"]),
        lambda program: poutine.mask(program, torch.tensor([True, False, True])),
        lambda program: poutine.scale(program, 3.0),
        lambda program: poutine.seed(program, 5),
    ],
)
def test_handlers_act_on_the_whole_program_as_on_one_in_plain_pyro(handler):
    model, found = Coin(observed), []
    for program in (lambda: model(model.blank_cases(3), steps=2), lambda: plain_program(2)):
        pyro.set_rng_seed(0)
        trace = poutine.trace(handler(program)).get_trace()
        found.append((trace.log_prob_sum().item(), trace.nodes["mark_1"]["value"].tolist()))
    assert found[0] == found[1]


def test_substitute_replaces_a_weight():
    model = GammaPoisson()
    del model.rate
    model.rate = PyroParam(ONE, dist.constraints.positive)
    data = record(model, pptpp.read_log([[(1, "a")]], start=0, until=2))
    changed = poutine.substitute(model, {"rate": 3 * ONE})
    assert poutine.trace(changed).get_trace(data).log_prob_sum().item() == pytest.approx(
        math.log(3) - 6
    )


def test_nothing_after_a_drawn_ending_is_scored():
    model = Coin(lambda: ONE, in_emit=lambda: pyro.sample("end", dist.Bernoulli(0.5)))
    pyro.set_rng_seed(0)
    trace = poutine.trace(model).get_trace(model.blank_cases(40), steps=2)
    trace.compute_log_prob()
    first, second = (trace.nodes[f"end_{step}"]["value"] == 1 for step in (0, 1))
    for site, over in (("mark_0", first), ("end_1", first), ("mark_1", first | second)):
        assert torch.equal(trace.nodes[site]["log_prob"] == 0, over)


def test_enumeration_is_refused():
    model = Coin(WORKS["enumerate"])
    with pytest.raises(pptpp.Error, match="cannot be enumerated"):
        TraceEnum_ELBO(max_plate_nesting=1).loss(model, lambda data: None, record(model, LOG))
