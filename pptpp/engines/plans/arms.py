"""The plans of the queries that share some paths, as tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pptpp.engines.tracker import Tracker
from pptpp.errors import Error, quoted
from pptpp.protocol import Event, Model, Sites
from pptpp.protocol.fields import lacking
from pptpp.query import Compiled, Plan, PlannedEvent, compile_query

# Where arms differ in their rates, candidates come this much faster than any arm needs. Otherwise
# an idle step would be all but impossible in one arm, and the ratios would jump.
_HEADROOM = 1.25
FINISHED = -1


@dataclass(frozen=True)
class Arms:
    """Plans as tensors: the `factors` [marks, arms] of the rates, and the planned `events`.

    Those are in order of their time from now. Each belongs to the arms that `own` [events, arms]
    it, and happens if it has no entry in `conditions` or that holds. The entry `FINISHED` is
    the formula that finishes the model's cases, if it has one: no event happens while it holds.
    """

    factors: Tensor
    events: Event
    own: Tensor
    conditions: dict[int, Tracker]

    @staticmethod
    def of(model: Model, sites: Sites, plans: Sequence[Plan | None]) -> "Arms | None":
        """One arm for each of `plans`, or one for all if they are alike. None without any plan."""
        if len({plan and plan.text for plan in plans}) == 1:
            plans = plans[:1]
        if not any(plans):
            return None
        like = torch.zeros(0, dtype=torch.float64, device=model.device)
        # An event that several arms plan alike is one event, so that they need not part there.
        owners: dict[tuple, list[int]] = {}
        planned = {}
        for arm, plan in enumerate(plans):
            times = [each.time for each in plan.events] if plan else []
            for number, each in enumerate(plan.events if plan else ()):
                place, condition = number - times.index(each.time), each.condition
                what = each.mark, frozenset(each.fields.items()), condition and condition.text
                key = (each.time, place, what)
                owners.setdefault(key, []).append(arm)
                planned[key] = each
        keys = sorted(planned, key=lambda key: key[:2])
        events = [planned[key] for key in keys]
        for each in events:
            _check_support(model, sites, each)
        time, fields = like.new_tensor([each.time for each in events]), {}
        if tick := model.conventions.tick:
            time = (time / tick + 1e-6).floor() * tick
        for name, kind in model.fields.items():
            none = lacking(kind, like.new_zeros(()))
            fields[name] = none.new_tensor([each.fields.get(name, none.item()) for each in events])
        mark = like.new_tensor([each.mark for each in events]).long()
        own = [[arm in owners[key] for arm in range(len(plans))] for key in keys]
        conditions = {at: each.condition for at, each in enumerate(events) if each.condition}
        if events and model.conventions.finishing:
            conditions[FINISHED] = _finishing(model)
        ones = [1.0] * len(model.marks)
        return Arms(
            like.new_tensor([list(plan.factors) if plan else ones for plan in plans]).T,
            Event(gap=time, mark=mark, time=time, fields=fields),
            like.new_tensor(own).view(len(keys), len(plans)),
            {number: Tracker(each.graph, like.device) for number, each in conditions.items()},
        )

    @property
    def pace(self) -> float:
        """C: how many times faster than the model's events the candidates come."""
        differ = bool((self.factors != self.factors[:, :1]).any())
        return max(float(self.factors.max()), 1.0) * (_HEADROOM if differ else 1)


def _finishing(model: Model) -> Compiled:
    text, problem = model.conventions.finishing.text, "it has a deadline by the calendar."
    try:
        formula = compile_query(
            text,
            model.marks,
            unit=model.unit,
            timed=True,
            ends=True,
            scope="case",
            fields=model.fields,
        )
        if isinstance(formula, Compiled) and not formula.graph.by_case:
            return formula
    except Error as error:
        problem = f"\n{error}"
    raise Error(
        "A planned event skips cases that have finished, and the formula that finishes them cannot "
        f"be read in this model's futures: {problem}"
    )


def _check_support(model: Model, sites: Sites, event: PlannedEvent) -> None:
    for name, value in event.fields.items():
        if name in sites.supports and not sites.supports[name].check(torch.tensor(value)):
            raise Error(
                f"The plan gives the field {quoted(name)} the value {value:g}, which is outside "
                f"what {type(model).__name__} allows: {sites.supports[name]}."
            )
