"""Answers on Markov chains, held to those of the Storm model checker."""

import pytest

import pptpp
from tests.known import random_chain, random_desk

stormpy = pytest.importorskip("stormpy")

# In both programs s is the last mark (a is 0; 5 is none yet), p the one before, and n counts a.
VARIABLES = "p: [0..5] init 5; s: [0..5] init 5; n: [0..12] init 0;"
DISCRETE = {
    "X[1] = a": "P=? [X s=0]",
    "X[4] in {a, b}": "P=? [F[4,4] s<=1]",
    "X[1..4] in ~c": "P=? [s!=2 U[4,4] s!=2]",
    "τ(a) = 4": "P=? [s!=0 U[4,4] s=0]",
    "τ(e) <= 12": "P=? [F<=12 s=4]",
    "2 <= τ(c) <= 5": "P=? [s!=2 U[2,5] s=2]",
    "τ(a) < τ(b)": "P=? [s!=1 U s=0]",
    "τ(e) < τ({c, d})": "P=? [s!=2 & s!=3 U s=4]",
    "τ(a then b) <= 6": "P=? [F<=6 p=0 & s=1]",
    "τ(a, 2) <= 6": "P=? [F<=6 n=2]",
    "τ(b after a) <= 6": "P=? [F<=6 n>0 & s=1]",
    "N(a, 10) = 3": "P=? [F[10,10] n=3]",
    "N(a, before b) >= 2": "P=? [s!=1 U n=2]",
    "E[N(a, 6)]": 'R{"count"}=? [I=6]',
    "E[τ(a)]": 'R{"one"}=? [F s=0]',
}
CONTINUOUS = {
    "T(a) <= 2h": "P=? [F<=2 s=0]",
    "T({b, d}) <= 45min": "P=? [F<=0.75 s=1 | s=3]",
    "1h <= T(a) <= 3h": "P=? [s!=0 U[1,3] s=0]",
    "T(end) <= 2h": "P=? [F<=2 over]",
    "N(a, 3h) >= 2": "P=? [F<=3 n>=2]",
    "τ(a) < τ(b) and T(a) <= 1h": "P=? [s!=1 U<=1 s=0]",
    "T(a then b) <= 2h": "P=? [F<=2 p=0 & s=1]",
    "T(b after a) <= 3h": "P=? [F<=3 n>0 & s=1]",
    "τ(c) < never": "P=? [F s=2]",
    "N(a) = 1": "P=? [F over & n=1]",
    "every b is preceded by a": "P=? [s!=1 U n>0 | over & s!=1]",
    "every a is directly followed by b": "P=? [(p!=0 | s=1) U (p!=0 | s=1) & over & s!=0]",
    "E[T(end)]": 'R{"one"}=? [F over]',
    # Storm's instantaneous reward, I=2, underflows on this chain, so count transitions.
    "E[N(a, 2h)]": 'R{"arrivals"}=? [C<=2]',
    "E[min(T(a), 4h)]": 'R{"waiting"}=? [C<=4]',
}


def _step(mark):
    return f"(p'=s) & (s'={mark}) & (n'=min(n+{int(mark == 0)}, 12))"


def _discrete(model):
    probs = model.probs.double()
    probs /= probs.sum(-1, keepdim=True)
    return (
        "dtmc",
        VARIABLES,
        [
            f"[] p={p} & s={s} -> "
            + " + ".join(f"{probs[p, s, mark]:.17f}: {_step(mark)}" for mark in range(5))
            for p in range(6)
            for s in range(6)
        ],
    )


def _continuous(model):
    """Whether the case is over is drawn along with each mark, and an ended case stays put."""
    rates = model.rate[:, None] * model.probs
    return (
        "ctmc",
        f"{VARIABLES} over: bool init false;",
        ["[] over -> 1: true"]
        + [
            f"[m{mark}] !over & s={s} -> {rates[s, mark] * chance:.17f}: "
            f"{_step(mark)} & (over'={over})"
            for s in range(6)
            for mark in range(5)
            for over, chance in [("true", model.end[mark]), ("false", 1 - model.end[mark])]
        ],
    )


def storm(program, formula, folder):
    kind, variables, commands = program
    rewards = {"one": "true: 1", "count": "true: n", "waiting": "n=0: 1"}
    if kind == "ctmc":
        rewards["arrivals"] = "[m0] true: 1"
    lines = [kind, "module case", variables, *(f"{c};" for c in commands), "endmodule"]
    lines += [f'rewards "{name}" {reward}; endrewards' for name, reward in rewards.items()]
    (folder / "case.pm").write_text("\n".join(lines))
    prism = stormpy.parse_prism_program(str(folder / "case.pm"), prism_compatibility=True)
    properties = stormpy.parse_properties(formula, prism)
    chain = stormpy.build_model(prism, properties)
    return float(stormpy.model_checking(chain, properties[0])[chain.initial_states[0]])


@pytest.mark.parametrize("query", [*DISCRETE, *CONTINUOUS])
def test_answers_agree_with_storm(query, tmp_path):
    if query in DISCRETE:
        model = random_chain()
        truth = storm(_discrete(model), DISCRETE[query], tmp_path)
    else:
        model = random_desk()
        truth = storm(_continuous(model), CONTINUOUS[query], tmp_path)
    answer = pptpp.ask(model, query, budget=20_000, seed=0)
    assert answer.stderr < 0.05 * truth
    assert answer.value == pytest.approx(truth, abs=4 * answer.stderr + 2e-5)
