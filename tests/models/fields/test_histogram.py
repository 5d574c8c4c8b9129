import pytest
import torch

from pptpp.models.fields.histogram import Histogram, on_grid

ROWS, STEP = 40, 0.1
EDGES = torch.tensor([-7.0, -2, 0, 1, 4, 12]).double()
GRID = on_grid(torch.arange(-10.0, 16).double(), STEP)


@pytest.fixture(params=[0, 3])
def law(request):
    """Spikes fall in and beyond the bins, and on each other; some have no weight."""
    random = torch.Generator().manual_seed(0)
    logits = torch.randn(ROWS, 5 + request.param, generator=random)
    logits[::3, -1] = -torch.inf if request.param else 0
    spikes = GRID[torch.randint(len(GRID), (ROWS, request.param), generator=random)]
    return Histogram(logits.log_softmax(1), EDGES, STEP, spikes)


def masses(law):
    """[grid, rows], from the definition."""
    weights = law.log_weights.double().softmax(1)
    index = torch.arange(-10, 16)[:, None]
    inside = (index >= EDGES[:-1]) & (index < EDGES[1:])
    spiked = (GRID[:, None, None] == law.spikes) * weights[:, 5:]
    return (inside / EDGES.diff()) @ weights[:, :5].T + spiked.sum(-1)


def test_the_likelihood_is_the_mass_of_a_grid_point_over_the_step(law):
    inside = slice(3, 22)
    found = law.log_prob(GRID[inside, None]).exp() * STEP
    torch.testing.assert_close(found, masses(law)[inside], rtol=1e-5, atol=0)
    assert law.log_prob(torch.tensor([[-1e300], [1e300], [0.123]]).double()).isfinite().all()


def test_the_cdf_steps_exactly_at_each_value(law):
    total, close = masses(law).cumsum(0), {"atol": 1e-6, "rtol": 0}
    torch.testing.assert_close(law.cdf(GRID[:, None]), total, **close)
    just_below = GRID.nextafter(GRID - 1)[:, None]
    torch.testing.assert_close(law.cdf(just_below), total - masses(law), **close)


def test_the_quantile_is_the_least_value_whose_cdf_reaches_the_level(law):
    levels = torch.rand(500, ROWS, generator=torch.Generator().manual_seed(1)).double()
    expected = GRID[(masses(law).cumsum(0)[:, None] < levels).sum(0)]
    assert torch.equal(law.icdf(levels), expected)
    assert law.icdf(torch.tensor([[0.0], [1.0]])).isfinite().all()
