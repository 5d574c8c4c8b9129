"""Queries on small models, with true values that need no engine and no data.

The values come from enumeration, linear solves, matrix exponentials and closed forms. On a Markov
chain the look-ahead of `tree` is often exact, so three of the kinds of model are not such chains.
"""

import math
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from scipy import stats

import pptpp
from pptpp.models import Hawkes
from tests.engines import truth
from tests.known import NONE, random_chain, random_desk

MARKS = "abcde"
SEEDS = range(2)
_BASELINE, _BRANCHING, _DECAY = 0.5, 0.6, 2.0
_LENGTH = 7
# What each of these says of the next seven marks, written as text.
_OF_A_CHAIN = {
    "X[7] = a": lambda marks: marks[6] == "a",
    "X[6] != b and X[7] = e": lambda marks: marks[5] != "b" and marks[6] == "e",
    "N(a, 7) = 3": lambda marks: marks.count("a") == 3,
    "N(e, 7) >= 3": lambda marks: marks.count("e") >= 3,
    "E[N({a, b}, 7)]": lambda marks: marks.count("a") + marks.count("b"),
    "N(a, 7) > N(b, 7)": lambda marks: marks.count("a") > marks.count("b"),
    "τ(c then d) <= 7": lambda marks: "cd" in marks,
    "τ(b after a) <= 7": lambda marks: "b" in marks.partition("a")[2],
}


@dataclass(frozen=True)
class Line:
    """A query, the `history` and `now` that it is asked from, and its true `value`."""

    model: str
    query: str
    value: float
    history: tuple = ()
    now: float | None = None


class Urn(pptpp.Model):
    """Pólya's urn: each mark that is drawn becomes likelier, so counts are beta-binomial."""

    def __init__(self):
        super().__init__(marks=list("abc"))

    def start(self, cases):
        return torch.tensor([1.0, 2.0, 3.0]).expand(len(cases), 3)

    def emit(self, state):
        pyro.sample("mark", dist.Categorical(state / state.sum(-1, keepdim=True)))

    def update(self, state, event):
        return state + torch.nn.functional.one_hot(event.mark, 3)


class Renewal(pptpp.Model):
    """Gamma gaps of shape 2 and rate 1, so the k-th event comes at a gamma time of shape 2k."""

    def __init__(self):
        super().__init__(marks=["a", "b"], unit="h")

    def start(self, cases):
        return torch.ones(len(cases))

    def emit(self, state):
        pyro.sample("gap", dist.Gamma(2 * state, state))
        pyro.sample("mark", dist.Categorical(torch.tensor([0.3, 0.7]).expand(len(state), 2)))

    def update(self, state, event):
        return state


def models():
    """By name; the first word is the kind."""
    kinds = {"chain": random_chain, "desk": random_desk}
    found = {f"{kind} {seed}": make(seed) for kind, make in kinds.items() for seed in SEEDS}
    hawkes = Hawkes(["a"], unit="h", baseline=_BASELINE, branching=_BRANCHING, decay=_DECAY)
    return found | {"urn": Urn(), "renewal": Renewal(), "hawkes": hawkes}


def lines():
    kinds = {
        "chain": _of_a_chain,
        "desk": _of_a_desk,
        "urn": _of_the_urn,
        "renewal": _of_the_renewal,
        "hawkes": _of_the_hawkes,
    }
    named = models().items()
    return [Line(name, *row) for name, model in named for row in kinds[name.split()[0]](model)]


def _of_a_chain(chain):
    for history in ((), ("c", "a")):
        futures = list(truth.enumerate_chain(chain, _LENGTH, history))
        for query, outcome in _OF_A_CHAIN.items():
            yield query, sum(chance * outcome(marks) for marks, chance in futures), history
    for mark, number in (("a", 12), ("a", 40), ("e", 25), ("e", 60)):
        yield f"τ({mark}) = {number}", truth.chain_hitting(chain, MARKS.index(mark), number)


def _of_a_desk(desk):
    for history, state in (((), NONE), (((0.5, "d"),), 3)):
        for first, second in ("ab", "ec"):
            value = truth.desk_race(desk, MARKS.index(first), MARKS.index(second), state)
            yield f"τ({first}) < τ({second})", value, history
        for mark, hours in (("a", 0.02), ("b", 1), ("c", 10)):
            value = truth.desk_deadline(desk, MARKS.index(mark), hours, state)
            yield f"T({mark}) <= {hours}h", value, history
    for silence in (1, 8):
        value = truth.desk_deadline(desk, 0, 2, state=3, silence=silence)
        yield "T(a) <= 2h", value, ((0.5, "d"),), 0.5 + silence
    yield "E[T(end)]", truth.desk_duration(desk)


def _of_the_urn(urn):
    for history, own, others in (((), 1, 5), (("a", "a", "c"), 3, 6)):
        for length, count in ((12, 3), (20, 0), (20, 12), (30, 25)):
            value = stats.betabinom.pmf(count, length, own, others)
            yield f"N(a, {length}) = {count}", value, history
        for number in (12, 30):
            none = stats.betabinom.pmf(0, [number - 1, number], own, others)
            yield f"τ(a) = {number}", none[0] - none[1], history
        # The draws are exchangeable.
        yield "X[15] = a", own / (own + others), history
        yield "E[N(a, 20)]", 20 * own / (own + others), history


def _of_the_renewal(renewal):
    for count, hours in ((2, 1), (3, 6), (5, 4), (8, 20), (10, 8)):
        yield f"N(*, {hours}h) >= {count}", stats.gamma.cdf(hours, 2 * count)
    for hours in (0.5, 4, 15):
        by_then = [stats.gamma.cdf(hours, 2 * number) for number in range(1, 100)]
        yield f"T(a) <= {hours}h", sum(0.3 * 0.7**at * each for at, each in enumerate(by_then))
        yield f"E[N(a, {hours}h)]", 0.3 * sum(by_then)


def _of_the_hawkes(hawkes):
    fading = _DECAY * (1 - _BRANCHING)
    for history, now in (((), 0), (((1, "a"), (1.2, "a")), 1.5)):
        # The intensity above the baseline at `now`, whose mean tends to its steady value.
        excess = sum(_BRANCHING * _DECAY * math.exp(-_DECAY * (now - at)) for at, _ in history)
        steady = _BASELINE / (1 - _BRANCHING)
        for hours in (0.5, 3, 10):
            passing = (_BASELINE + excess - steady) * -math.expm1(-fading * hours) / fading
            yield f"E[N(a, {hours}h)]", steady * hours + passing, history, now or None
