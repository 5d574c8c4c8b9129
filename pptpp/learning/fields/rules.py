"""Finding what a number often equals exactly, such as `last amount + sum of expenses`.

A candidate is a multiple of one term, a term plus a constant, or a sum of two or three terms with
signs. If an event's value has the probability q so far, then a rule that holds with the chance w
makes it (1 − w) q + w where it hits, and (1 − w) q elsewhere. The candidate that most raises the
likelihood is taken, again and again, while that gain is more than chance would give.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from pptpp.models.fields.spikes import HALF_UP
from pptpp.protocol.conventions import Rule, Term

_MOST_RULES = 8
# Sums are made of this many terms, those most related to the number.
_SUMMED = 12
_CHANCES = np.array([0.005, 0.02, 0.08, 0.25, 0.5, 0.9])
# A rule must gain this many nats, and this many more an event.
_LEAST_GAIN, _LEAST_GAIN_EACH = 15.0, 0.005

Candidate = dict[int, float]


def find_rules(
    names: Sequence[Term],
    terms: np.ndarray,
    values: np.ndarray,
    chance: np.ndarray,
    row: np.ndarray,
    rows: int,
    step: float,
) -> tuple[Rule, ...]:
    """The rules for `values` [events], whose probability without any is `chance`.

    `terms` is [events, names], with NaN for a missing one, and its last column is 1. Each rule has
    a share for each of the `rows`, of which `row` gives each event's.
    """
    candidates = list(_candidates(names, terms, values, step))
    if not candidates:
        return ()
    weights = np.zeros((len(names), len(candidates)))
    for at, candidate in enumerate(candidates):
        weights[list(candidate), at] = list(candidate.values())
    applies = (~np.isnan(terms[:, :-1])).astype(float) @ np.abs(weights[:-1]) > 0
    points = np.rint(np.nan_to_num(terms) @ weights * (HALF_UP / step))
    hits = applies & (points == np.rint(values / step)[:, None])
    # Of equal candidates the shortest wins, and a longer one must explain more than one event more.
    cost = 5.0 * np.array([len(each) for each in candidates])
    chosen: list[int] = []
    likelihood, exact = chance, hits.astype(np.float32)
    while len(chosen) < _MOST_RULES:
        boost = np.log1p((_CHANCES / (1 - _CHANCES))[:, None] / likelihood).astype(np.float32)
        gains = boost @ exact + np.log1p(-_CHANCES)[:, None] * applies.sum(0) - cost
        best = int(gains.max(0).argmax())
        if gains.max() < _LEAST_GAIN + _LEAST_GAIN_EACH * len(values):
            break
        chosen.append(best)
        cost[best] = np.inf
        shares, likelihood = _mixed(chance, hits[:, chosen], applies[:, chosen], row, rows)
    return tuple(
        Rule(
            tuple((weight, names[term]) for term, weight in candidates[each].items()),
            tuple(shares[:, at].tolist()),
        )
        for at, each in enumerate(chosen, 1)
    )


def _candidates(
    names: Sequence[Term], terms: np.ndarray, values: np.ndarray, step: float
) -> Iterator[Candidate]:
    one, filled = len(names) - 1, np.nan_to_num(terms[:, :-1])
    distinct = {filled[:, at].tobytes(): at for at in reversed(range(one)) if filled[:, at].any()}
    usable = sorted(distinct.values())
    for at in usable:
        known = filled[:, at] != 0
        ratios, offsets = values[known] / filled[known, at], values[known] - filled[known, at]
        multiples = [1.0, -1.0, *_commonest(ratios.round(2)), *_commonest(ratios.round(4))]
        yield from ({at: multiple} for multiple in dict.fromkeys(multiples))
        for offset in _commonest((offsets / step).round()):
            yield {at: 1.0, one: offset * step}
    summed = sorted(sorted(usable, key=lambda at: -_related(terms[:, at], values))[:_SUMMED])
    for signs in ((1, 1), (1, -1), (1, 1, 1), (1, 1, -1), (1, -1, -1)):
        for order in dict.fromkeys(itertools.permutations(map(float, signs))):
            for some in itertools.combinations(summed, len(order)):
                yield dict(zip(some, order, strict=True))


def _commonest(numbers: np.ndarray) -> list[float]:
    distinct, counts = np.unique(numbers[numbers != 0], return_counts=True)
    return [float(distinct[at]) for at in np.argsort(-counts, kind="stable")[:3] if counts[at] > 2]


def _related(term: np.ndarray, values: np.ndarray) -> float:
    """The covariance of the two's ranks where both are known, times the share of such events."""
    known = ~np.isnan(term)
    ranks = [np.sort(each).searchsorted(each) / len(each) for each in (term[known], values[known])]
    return float(abs((ranks[0] - ranks[0].mean()) @ ranks[1])) / len(values)


def _mixed(
    chance: np.ndarray, hits: np.ndarray, applies: np.ndarray, row: np.ndarray, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest shares [rows, 1 + rules] of no rule and of each, and each event's probability.

    An event chooses among the rules that apply to it in proportion to their shares.
    As in EM, each pass imputes the choices and then fits the shares to them.
    """
    parts, offered = np.column_stack([chance, hits]), np.column_stack([chance > 0, applies])
    members = np.eye(rows)[row].T
    floor = (members.sum(1, keepdims=True) + 2) ** -2.0
    shares = np.ones((len(members), parts.shape[1]))
    for _ in range(20):
        total = (shares[row] * offered).sum(1, keepdims=True)
        joint = shares[row] * parts
        chosen = members @ (joint / joint.sum(1, keepdims=True))
        shares = chosen / (members @ (offered / total)).clip(min=1e-9)
        shares[:, 0] += floor[:, 0] ** 0.5
        shares = (shares / shares.sum(1, keepdims=True)).clip(min=floor)
    shares /= shares.sum(1, keepdims=True)
    return shares, (shares[row] * parts).sum(1) / (shares[row] * offered).sum(1)
