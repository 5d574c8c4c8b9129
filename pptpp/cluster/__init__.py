"""Scoring and backtests on Dask.

A log is dealt into shards of whole cases, and each worker runs the ordinary `ask` on a shard. A
case's random numbers come from the seed and its id, so the deal changes no answer.
"""

from pptpp.cluster.connection import Cluster

__all__ = ["Cluster"]
