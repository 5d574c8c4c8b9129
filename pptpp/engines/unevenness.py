"""Warn when a few paths carry an answer."""

import warnings

import numpy as np

from pptpp.engines.evidence import SUM, Evidence
from pptpp.query import Compiled

# Above this Pareto k, a sample mean and its error converge too slowly to trust (Vehtari et al.,
# Pareto smoothed importance sampling).
_UNRELIABLE = 0.7
# ArviZ takes a second to import, so the tail is fitted only if one path has this share or more.
_SUSPECT = 0.02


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


def unevenness(query: Compiled, evidence: Evidence) -> tuple[str, ...]:
    """A note if the paths' contributions have too heavy a tail to trust the error bar."""
    gains = np.abs(evidence.gains[:, SUM])
    gains = gains[gains > 0]
    if len(gains) < 100 or gains.max() < _SUSPECT * (gains.sum() + abs(evidence.sure[SUM])):
        return ()
    if gains.max() < 10 * np.median(gains) or (k := pareto_k(gains)) <= _UNRELIABLE:
        return ()
    figures = f"effective sample size {effective_count(gains):.0f}, Pareto k {k:.2f}"
    if query.kind == "mean" and query.bounds[1] == np.inf:
        return (
            f"The far tail rules this mean ({figures}), so it may be much larger than the error "
            "bar says. Ask for median(…), or cap it with min(…).",
        )
    return (
        f"The weights are too uneven to trust the error bar ({figures}). Raise the budget. "
        "The default engine, on a prepared model, is the least prone to this.",
    )
