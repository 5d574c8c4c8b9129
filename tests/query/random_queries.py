"""Hypothesis strategies for queries that use the whole language, and for cases with many ties."""

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from pptpp.query.recorded import Cases
from pptpp.query.syntax import tree

MARKS = ["a", "b", "c", "d"]


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def queries(*, timed=True, ends=True, bounded=False, only_formulas=False, names=MARKS[:3]):
    """With `bounded`, a few events decide every query."""
    mark = st.sampled_from(names).map(tree.Mark)
    several = st.lists(mark, max_size=2).map(lambda items: tree.OneOf(tuple(items)))
    rare = st.one_of(several, mark.map(tree.AllBut), st.just(tree.Anything()))
    sets = st.booleans().flatmap(lambda plain: mark if plain else st.one_of(mark, rare))
    patterns = st.sampled_from([1, 1, 1, 1, 2, 2, 3]).flatmap(lambda n: st.tuples(*[sets] * n))
    nth = st.sampled_from([1, 1, 1, 2])
    plain = st.builds(tree.Match, patterns, nth)
    first = st.one_of(plain, st.builds(tree.Match, st.tuples(mark)), *[st.just(tree.End())] * ends)
    occurrences = st.one_of(first, st.builds(tree.Match, patterns, nth, first))

    whole = st.integers(0, 4).map(lambda n: tree.Constant(float(n)))
    finite = st.one_of(whole, st.sampled_from([-1.0, 2.5]).map(tree.Constant))
    numbers = finite if bounded else st.one_of(finite, st.just(tree.NEVER))
    windows = st.sampled_from([0.0, 6.0, 12.0, 18.0, 42.0]).map(lambda m: tree.Constant(m, "min"))
    durations = st.one_of(windows, st.sampled_from([tree.NEVER, tree.Constant(-0.1, "h")]))

    def maybe_capped(terms, caps):
        return st.booleans().flatmap(
            lambda bare: terms if bare else st.one_of(terms, st.builds(tree.Capped, terms, caps))
        )

    taus = occurrences.map(tree.Tau)
    taus = st.builds(tree.Capped, taus, finite) if bounded else maybe_capped(taus, numbers)
    spans = [whole, *[occurrences] * (not bounded), *[st.none()] * ends, *[windows] * timed]
    counts = maybe_capped(st.builds(tree.Count, sets, st.one_of(spans)), numbers)
    delays = st.builds(tree.Delay, occurrences, occurrences)
    times = maybe_capped(st.one_of(occurrences.map(tree.Time), delays), durations)
    relations = st.sampled_from(["<", "<=", "=", "!=", ">", ">="])

    def comparisons(terms, constants):
        sides = [(terms, constants), (constants, terms), (terms, terms)]
        return st.one_of(st.builds(tree.Compare, left, relations, right) for left, right in sides)

    ranges = st.builds(
        lambda start, more, marks: tree.MarksIn(start, start + more, marks),
        st.integers(1, 3),
        st.integers(0, 1),
        sets,
    )
    directions = st.sampled_from(["followed", "preceded"])
    within = st.one_of(st.none(), *[windows] * timed)
    rules = st.builds(tree.Every, sets, directions, sets, st.one_of(st.none(), sets), within)
    kinds = [comparisons(taus, numbers), comparisons(counts, numbers), ranges]
    kinds += [comparisons(times, durations)] * 3 * timed + [rules] * ends
    formulas = st.recursive(
        st.sampled_from(kinds).flatmap(lambda kind: kind),
        lambda inner: st.one_of(
            inner.map(tree.Not),
            st.builds(tree.join, st.sampled_from(["and", "or"]), st.tuples(inner, inner)),
        ),
        max_leaves=3,
    )
    if only_formulas:
        return st.builds(tree.Query, st.just("probability"), formulas)
    given = st.one_of(st.none(), formulas)
    terms = st.one_of(taus, counts, *[times] * timed)
    return st.one_of(
        st.builds(tree.Query, st.just("probability"), formulas),
        st.builds(tree.Query, st.just("probability"), formulas, given),
        st.builds(tree.Query, st.just("mean"), terms, given),
        st.builds(tree.Query, st.just("quantile"), terms, given, st.sampled_from([0.5, 0.9])),
        st.builds(
            tree.Query, st.just("distribution"), terms | st.integers(1, 3).map(tree.MarkAt), given
        ),
    )


def random_cases(count, seed=0, longest=9):
    """Finished cases on a clock of tenths of an hour, which floats round, so ties abound."""
    random = np.random.default_rng(seed)
    lengths = random.integers(0, longest + 1, count)
    time = np.concatenate([np.cumsum(random.choice([0, 0, 1, 1, 2, 4], n)) / 10 for n in lengths])
    mark = random.choice(len(MARKS), len(time), p=[0.35, 0.3, 0.25, 0.1])
    return Cases.of(mark, time, lengths, np.ones(count, bool), np.zeros(count))
