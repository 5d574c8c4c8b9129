"""Diagnostics of importance weights."""

import warnings

import numpy as np

# Below this effective count, a self-normalised mean and its error are those of one or two draws.
_FEWEST_EFFECTIVE = 5


def effective_count(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    largest = np.abs(weights).max(initial=0.0)
    if not 0 < largest < np.inf:
        return 0.0
    return float((weights / largest).sum() ** 2 / np.square(weights / largest).sum())


def collapsed(effective: float, count: float) -> bool:
    """Whether so few of `count` weights are `effective` that their spread shows no error."""
    return effective < min(_FEWEST_EFFECTIVE, count / 2)


def pareto_k(weights: np.ndarray) -> float:
    """The shape of the generalised Pareto tail of positive `weights`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import arviz

        if hasattr(arviz, "psislw"):
            return float(arviz.psislw(np.log(weights))[1])
        from arviz_stats.base import array_stats

        # ArviZ 1 takes log-likelihoods here, and negates them.
        return float(array_stats.psislw(-np.log(weights))[1])
