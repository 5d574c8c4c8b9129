"""`evaluate`: how well a model predicts each next event of a log."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pptpp.display import drawing
from pptpp.display.tables import text_table
from pptpp.errors import Error
from pptpp.events import Log
from pptpp.learning import calibration
from pptpp.learning.encoding import encode_scored, unit_factor
from pptpp.learning.fields.values import check_fields
from pptpp.learning.pieces import Pieces
from pptpp.learning.predictive import predictive_batches
from pptpp.learning.reading import as_log
from pptpp.learning.scoring import Scored, check_finite
from pptpp.protocol import Model, outer_handlers, probe, running
from pptpp.protocol.ticks import recorded_gap

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """A model's scores on a log. Lower is better, but for `accuracy` and `f1`.

    Attributes:
        nll_time, nll_mark, nll_end: the negative log-likelihood of the gaps, of the marks given
            the gaps, and of ending or going on; each is a mean per case.
        nll_fields: the same for each field, by name, given the event's gap, mark and earlier
            fields. It includes whether the event has the field.
        nll: the sum of all those.
        nll_stderr: the standard error of `nll` over cases; NaN for a single case.
        nll_per_event: the whole negative log-likelihood divided by `events`.
        accuracy, f1: of the likeliest mark given the gap; F1 is weighted by each mark's count.
        ece: the expected calibration error of that mark, over 10 bins weighted by their counts.
        ece_paper: the same as Bosser and Ben Taieb (2023) define it, with bins weighted alike.
        time_calibration: the mean distance between a level and the share of gaps that fell below
            the predicted quantile at that level; NaN without gaps.
        per_case: the parts of the negative log-likelihood, by case.
    """

    cases: int
    events: int
    nll: float
    nll_stderr: float
    nll_per_event: float
    nll_time: float
    nll_mark: float
    nll_end: float
    nll_fields: dict[str, float]
    accuracy: float
    f1: float
    ece: float
    ece_paper: float
    time_calibration: float
    per_case: pd.DataFrame
    _events: dict[str, np.ndarray] = field(default_factory=dict)

    def to_dict(self) -> dict[str, float]:
        """The scores by name. That of the field "amount" is `nll_fields[amount]`."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        scores = {name: value for name, value in values.items() if isinstance(value, int | float)}
        return scores | {_column(name): value for name, value in self.nll_fields.items()}

    def __repr__(self) -> str:
        scores = {name: value for name, value in self.to_dict().items() if not math.isnan(value)}
        shown = [format(each, "," if isinstance(each, int) else ".4f") for each in scores.values()]
        return text_table(zip(scores, shown, strict=True), ("", "value"), right=["value"])

    def plot_reliability(self, ax: Axes | None = None) -> Axes:
        """Draw how often the likeliest mark was right, against the probability it was given."""
        correct = self._events["predicted"] == self._events["mark"]
        share, mean, accuracy = calibration.reliability(self._events["confidence"], correct)
        title = f"Marks: ECE {self.ece:.3f}"
        ax = drawing.unit_square(ax, title, "probability of the likeliest mark", "share")
        ax.bar(calibration.MIDPOINTS, share, 0.09, color=drawing.PALE, label="of all events")
        ax.plot(mean[share > 0], accuracy[share > 0], "o-", label="predicted rightly")
        ax.legend(loc="upper left", frameon=False, fontsize=9)
        return ax

    def plot_time_rescaling(self, ax: Axes | None = None) -> Axes:
        """Draw the distribution of each gap's predicted cdf, which a true model makes uniform."""
        if math.isnan(self.time_calibration):
            raise Error("No gap was scored, so there is no time-rescaling plot.")
        ranks = self._events["rank"]
        levels, shares = calibration.coverage(ranks)
        title = f"Gaps: calibration error {self.time_calibration:.3f}"
        ax = drawing.unit_square(ax, title, "predicted quantile", "share of gaps below it")
        band = 1.36 / math.sqrt(len(ranks))
        ax.fill_between(levels, levels - band, levels + band, color=drawing.PALE, label="95% band")
        ax.plot(levels, shares, label="observed")
        ax.legend(loc="upper left", frameon=False, fontsize=9)
        return ax


def evaluate(model: Model, log: Any) -> Evaluation:
    """Score `model` on each next event of `log`, given the events before it.

    >>> from pptpp.models import Poisson
    >>> from pptpp import read_log
    >>> log = read_log([[(1, "a"), (2, "a")]], start=0, until=10)
    >>> model = Poisson(["a"])
    >>> round(evaluate(model, log).nll_time + 2 * model.rate.log().item(), 3)  # 10 × the rate
    7.788
    """
    if not isinstance(model, Model):
        raise Error(f"evaluate takes a model and then a log, and got a {type(model).__name__}.")
    log = as_log(model, log)
    log = log.take(log.unwatched <= log.lengths)
    if not len(log.mark):
        raise Error("The log has no events to score.")
    check_fields(model, log)
    sites = probe(model, outer_handlers())
    data = encode_scored(model, log, sites)
    names = ["nll_time", "nll_mark", "nll_end", *map(_column, model.fields)]
    nll = torch.zeros(len(log), len(names), dtype=torch.float64, device=model.device)
    columns: dict[str, list[Tensor]] = defaultdict(list)
    with running(model, seed=0):
        left = _time_left(model, log) if sites.timed else None
        for batch in predictive_batches(model, data, Pieces.whole(log.lengths)):
            check_finite(model, data, batch)
            scores, event = batch.scores, batch.steps.event
            case = torch.as_tensor(batch.pieces.case, device=model.device)[batch.row]
            parts = [scores.gap, scores.mark, scores.end, *scores.fields.values()]
            nll.index_add_(0, case, -torch.stack(parts, 1))
            confidence, predicted = scores.sites["mark"].probs.expand(len(case), -1).max(-1)
            columns["confidence"].append(confidence[event])
            columns["predicted"].append(predicted[event])
            columns["mark"].append(batch.steps.mark[event])
            if left is not None:
                at = (data.offsets[case] + batch.position).clamp(max=len(left) - 1)
                columns["rank"].append(
                    _ranks(batch, left[at], data.resolution, model.conventions.tick)
                )
    events = {name: torch.cat(each).cpu().numpy() for name, each in columns.items()}
    per_case = pd.DataFrame(nll.cpu().numpy(), pd.Index(log.ids, name="case"), names)
    return _summary(model, per_case, events)


def _column(field: str) -> str:
    return f"nll_fields[{field}]"


def _time_left(model: Model, log: Log) -> Tensor:
    """For each event, the longest gap after which it would still have been in the log."""
    left = np.full(len(log.mark), np.inf)
    if log.until is not None and not isinstance(log.until, str):
        left = (log.elapsed()[log.case] - log.time + log.gaps) * unit_factor(model, log)
    return torch.as_tensor(left, device=model.device)


def _ranks(batch: Scored, left: Tensor, resolution: float, tick: float) -> Tensor:
    """Each gap's cdf given that it was short enough to be seen.

    A tie, or any gap on a coarse clock, covers a range of the cdf, and gets a random rank in it.
    """
    steps, gaps = batch.steps, recorded_gap(batch.scores.sites["gap"], tick)
    low, high = (torch.where(steps.tie, edge, steps.gap.double()) for edge in (0.0, resolution))
    if tick:
        low, high = low - tick / 2, low + tick / 2
    before, after, seen = (
        -gaps.log_survival(each).expm1() * (each > 0) for each in (low, high, left.maximum(high))
    )
    return (before.lerp(after, torch.rand_like(after)) / seen).nan_to_num(0.0)[steps.waited]


def _summary(model: Model, per_case: pd.DataFrame, events: dict[str, np.ndarray]) -> Evaluation:
    total, correct = per_case.sum(axis=1), events["predicted"] == events["mark"]
    ece, ece_paper = calibration.calibration_errors(events["confidence"], correct)
    time_calibration = math.nan
    if len(events.get("rank", ())):
        levels, shares = calibration.coverage(events["rank"])
        time_calibration = float(abs(shares - levels).mean())
    return Evaluation(
        cases=len(per_case),
        events=len(correct),
        nll=float(total.mean()),
        nll_stderr=float(total.sem()),
        nll_per_event=float(total.sum() / len(correct)),
        nll_time=float(per_case["nll_time"].mean()),
        nll_mark=float(per_case["nll_mark"].mean()),
        nll_end=float(per_case["nll_end"].mean()),
        nll_fields={name: float(per_case[_column(name)].mean()) for name in model.fields},
        accuracy=float(correct.mean()),
        f1=calibration.weighted_f1(events["mark"], events["predicted"]),
        ece=ece,
        ece_paper=ece_paper,
        time_calibration=time_calibration,
        per_case=per_case,
        _events=events,
    )
