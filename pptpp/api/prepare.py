"""`prepare`: work out once what later answers reuse."""

from typing import TypeVar

from pptpp.api.arguments import check_budget, check_seed, sites_of
from pptpp.engines.lookahead.preparing import distil
from pptpp.protocol import Model, running

AnyModel = TypeVar("AnyModel", bound=Model)


def prepare(model: AnyModel, *, budget: int | None = None, seed: int | None = 0) -> AnyModel:
    """Spend `budget` model calls on a surrogate that makes later answers more accurate.

    It is kept in the model, which is returned, and is saved with it. `fit` calls this. The default
    budget is 1,000,000 calls without time and 100,000 with it, and less for a large vocabulary.
    """
    sites = sites_of(model)
    if budget is None:
        budget = min(100_000 if sites.random else 1_000_000, 10**9 // len(model.marks))
    budget, seed = check_budget(budget), check_seed(seed)
    with running(model, seed):
        model.prepared = distil(model, sites, budget - sites.calls, seed).tensors()
    return model
