"""Plain, slow answers for Markov models, with no graph and no engine."""

import itertools

import numpy as np
from scipy.linalg import expm

from tests.known import NONE


def enumerate_chain(chain, length, history=()):
    """Every future of `length` marks, as (text, probability)."""
    probs = chain.probs.double().cpu().numpy()
    past = [NONE, NONE, *map("abcde".index, history)]
    for future in itertools.product(range(5), repeat=length):
        path = [*past[-2:], *future]
        chance = np.prod([probs[tuple(path[at : at + 3])] for at in range(length)])
        yield "".join("abcde"[mark] for mark in future), chance


def chain_mean(chain, length, outcome, history=()):
    return sum(chance * outcome(text) for text, chance in enumerate_chain(chain, length, history))


def chain_hitting(chain, mark, number):
    """P(τ(mark) = number), by the forward recursion."""
    probs = chain.probs.double().cpu().numpy()
    mass = np.zeros((6, 6))
    mass[NONE, NONE] = 1
    for _ in range(number):
        onward = np.einsum("ij,ijk->jk", mass, probs)
        hit = onward[:, mark].sum()
        onward[:, mark] = 0
        mass = np.pad(onward, ((0, 0), (0, 1)))
    return hit


def tables(desk):
    return (table.double().cpu().numpy() for table in (desk.end, desk.rate, desk.probs))


def desk_race(desk, first, second, state=NONE):
    """P(τ(first) < τ(second)), by a linear solve."""
    end, _, probs = tables(desk)
    step = np.pad((1 - end)[:, None] * probs, ((0, 0), (0, 1)))
    win = step[:, first].copy()
    step[:, [first, second]] = 0
    return np.linalg.solve(np.eye(6) - step, win)[state]


def desk_deadline(desk, mark, hours, state=NONE, silence=0.0):
    """P(T(mark) <= hours), by a matrix exponential; state 6 is the hit."""
    end, rate, probs = tables(desk)
    generator = np.zeros((7, 7))
    generator[:6, :5] = rate[:, None] * probs * (1 - end[:5])
    generator[:6, mark], generator[:6, 6] = 0, rate * probs[:, mark]
    generator[range(6), range(6)] -= rate
    running = (1 - end[state]) * np.exp(-rate[state] * silence)
    return running / (running + end[state]) * expm(generator * hours)[state, 6]


def desk_duration(desk):
    """E[T(end)] of a new case."""
    end, rate, probs = tables(desk)
    step = np.pad((1 - end)[:, None] * probs, ((0, 0), (0, 1)))
    return np.linalg.solve(np.eye(6) - step, (1 - end) / rate)[NONE]
