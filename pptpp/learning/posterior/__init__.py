"""The posterior of a model's `PyroSample`s: a guide that is tested, and NUTS where it fails."""

from pptpp.learning.posterior.fitting import CHAINS, fit_posterior

__all__ = ["CHAINS", "fit_posterior"]
