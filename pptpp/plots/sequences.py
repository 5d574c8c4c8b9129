"""The commonest routes through a log: the orders in which its cases' marks come."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from pptpp.display import drawing
from pptpp.errors import Error
from pptpp.events import Log, read_log
from pptpp.plots.cases import check_rows, draw_cases
from pptpp.units import span_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Routes are told apart by so many events, after those with which all cases begin.
_DEPTH = 10


def routes(log: Any, n: int = 8, *, ax: Axes | None = None) -> Axes:
    """Draw the `n` commonest routes of `log` with their shares, and each event's median time.

    An arrow ends a route on which some cases go on.
    """
    log = log if isinstance(log, Log) else read_log(log)
    if not len(log):
        raise Error("This log has no cases.")
    beginnings = log.mark[log.offsets[:-1, None] + np.arange(log.lengths.min())]
    shared = int((beginnings == beginnings[0]).all(0).cumprod().sum())
    lengths, taken = np.minimum(log.lengths, shared + _DEPTH), defaultdict(list)
    for case, (first, length) in enumerate(zip(log.offsets, lengths, strict=False)):
        taken[log.mark[first + shared : first + length].tobytes()].append(case)
    top = sorted(taken.values(), key=len, reverse=True)[: check_rows(n)]
    # Of the events with which all cases begin, only the last is drawn.
    events = [
        log.offsets[cases][:, None] + np.arange(max(shared - 1, 0), lengths[cases[0]])
        for cases in top
    ]
    over = log.finished & (lengths == log.lengths)
    drawn = Log.from_arrays(
        [each.shape[1] for each in events],
        np.concatenate([log.mark[each[0]] for each in events]),
        log.marks,
        finished=np.array([over[cases].all() for cases in top]),
    )
    title = f"The commonest {len(top)} of {len(taken):,} routes, in {len(log):,} cases"
    shares = [f"{100 * len(cases) / len(log):.3g}%" for cases in top]
    if ax is None:
        (ax,) = drawing.panels(1, (drawing.WIDE[0], 1.3 + 0.35 * max(len(top), 4)))
    ax = draw_cases(drawn, title, shares, ax)[0]
    label = "events in order" + f", from number {shared:,}" * (shared > 1)
    if log.time is not None:
        label += ", with the median time from the case's start"
        times = np.concatenate([np.median(log.time[each], 0) for each in events])
        for x, y, time in zip(drawn.numbers, drawn.case, times, strict=True):
            ax.text(x, y + 0.2, span_text(time, log.unit), ha="center", va="top", size=6.5)
    ax.xaxis.label.set_text(label)
    ax.set(xticks=[], xlim=(0.6, drawn.lengths.max() + 0.6))
    return ax
