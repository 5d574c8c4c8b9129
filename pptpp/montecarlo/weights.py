"""Diagnostics of importance weights."""

import warnings

import numpy as np


def effective_count(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    largest = np.abs(weights).max(initial=0.0)
    if not 0 < largest < np.inf:
        return 0.0
    return float((weights / largest).sum() ** 2 / np.square(weights / largest).sum())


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
