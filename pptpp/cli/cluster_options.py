"""The options of every command that can run on a Dask cluster."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pptpp.cluster import Cluster


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    """Add --workers and --scheduler."""
    group = parser.add_argument_group("on Dask").add_mutually_exclusive_group()
    group.add_argument("--workers", type=int, metavar="N", help="start N processes on this machine")
    group.add_argument("--scheduler", metavar="ADDRESS", help="join a cluster that is running")


def cluster_from(args: argparse.Namespace) -> Cluster | None:
    """The cluster that those options ask for, if any. The caller closes it."""
    if args.workers is None and args.scheduler is None:
        return None
    from pptpp.cluster import Cluster

    return Cluster(args.workers, scheduler=args.scheduler)
