import numpy as np
import pytest

import pptpp
from pptpp.learning.fields.bins import step_of
from pptpp.learning.fields.summaries import summarise
from pptpp.models.fields.marginals import smoothed

RANDOM = np.random.default_rng(0)
SIZES = RANDOM.lognormal(3, 1.5, 3000)


def summaries(lengths=(3,) * 1000, **fields):
    mark = np.arange(sum(lengths)) % 3 == 2
    log = pptpp.Log.from_arrays(lengths, mark.astype(int), ["a", "b"], fields=fields)
    return summarise(log, log.field_kinds)


def rules(summary):
    return [
        {(term.kind, term.field): weight for weight, term in each.terms} for each in summary.rules
    ]


@pytest.mark.parametrize(
    ("values", "step"),
    [
        (SIZES.round(2), 0.01),
        (SIZES.round(2).astype(np.float32).astype(float).clip(max=999), 0.01),
        (np.append(-5 * SIZES.round(), 0.123), 5),
        ((SIZES * 4).round() / 4, 0.25),
        (1e-9 * SIZES.round(), 1e-9),
        (SIZES, 1e-7),
        (1.7e9 + SIZES.round(), 1),
        (-116 - (SIZES / 1e4).round(5), 1e-5),
        (np.append(SIZES.round(2), 999999999999), 0.01),
        (np.array([20.0, 60.0]), 1),
        (np.zeros(5), 1),
    ],
)
def test_the_grid_is_found(values, step):
    assert step_of(values) == step


def test_bins_keep_the_mean_of_a_heavy_tail_an_exact_zero_and_each_marks_sign():
    refund = np.arange(3000) % 3 == 2
    values = np.where(refund, -SIZES, SIZES * (np.arange(3000) % 5 > 0)).round(2)
    (summary,) = summaries(x=values)
    edges, chances = np.array(summary.edges), smoothed(summary).numpy()
    middles = (edges[:-1] + edges[1:] - 1) / 2 * summary.step
    for own, row in zip((values[~refund], values[refund]), chances, strict=True):
        assert row @ middles == pytest.approx(own.mean(), abs=own.std() / len(own) ** 0.5)
        assert row @ (middles * own.mean() < 0) < 1e-6
    assert chances[0, middles == 0] == pytest.approx((values[~refund] == 0).mean(), rel=0.01)
    assert (summary.quantile(0), summary.quantile(1)) == (values.min(), values.max())
    assert not summary.rules


@pytest.mark.parametrize("values", [[0.0], [7.5], [1e300, -1e-300, 3], [1, 1, 1, 2, 5, 5, 5]])
def test_odd_values_still_get_a_distribution(values):
    (summary,) = summaries([len(values)], x=np.array(values, float))
    assert (np.diff(summary.edges) > 0).all() and (smoothed(summary) > 0).all()


def test_multiples_products_and_running_totals_are_found_and_no_others():
    price, count = SIZES.round(2).reshape(-1, 3), RANDOM.integers(1, 5, (1000, 3))
    price[::2, 2] = (1.1 * price[::2, 1] + 1e-9).round(2)
    cost = (price * count).round(2)
    found = summaries(
        price=price.ravel(), count=count.ravel(), cost=cost.ravel(), total=cost.cumsum(1).ravel()
    )
    assert rules(found[0]) == [{("last", "price"): 1.1}]
    assert found[0].rules[0].shares == pytest.approx((0, 0.5), abs=0.02)
    assert rules(found[1]) == []
    assert rules(found[2]) == [{("product", "price"): 1}]
    assert rules(found[3]) == [{("last", "total"): 1, ("now", "cost"): 1}]
