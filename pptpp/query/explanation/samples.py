"""Events and a case to make examples from."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from pptpp.query.automaton.graph import Graph
from pptpp.query.automaton.labels import name_text
from pptpp.query.deadlines import Facts, attributes_in, dated_part
from pptpp.query.syntax import tree

_ATTRIBUTE = 2.0
_MONDAY = np.datetime64("2026-01-05")


class Sample(NamedTuple):
    """An event without its time. `fields` has only those that it has, as a log holds them."""

    mark: int
    fields: dict[str, Any]

    def named(self, graph: Graph) -> dict[str, Any]:
        """The fields as a history gives them."""
        kinds = graph.setting.fields
        return {k: v if kinds[k] is float else kinds[k][v] for k, v in self.fields.items()}

    def text(self, graph: Graph) -> str:
        values = [
            f"{tree.Field(name)} = "
            + (name_text(value, tree.Value) if isinstance(value, str) else f"{value:.15g}")
            for name, value in self.named(graph).items()
        ]
        return name_text(graph.marks[self.mark]) + f"[{' and '.join(values)}]" * bool(values)


def sample_events(graph: Graph) -> list[Sample]:
    """One event of each class, and more where the query reads their marks or values."""
    first = np.unique(graph.event_class, return_index=True)[1]
    marks, *cells = np.unravel_index(first, graph.event_class.shape)
    read = {
        each.field.name for each in graph.machine.query.walk() if isinstance(each, tree.Aggregate)
    }
    samples = []
    for index, mark in enumerate(marks.tolist()):
        choices = {
            name: values
            for name, own in zip(graph.splits, cells, strict=True)
            if (values := _values(graph, name, own[index], name in read))
        }
        for each in itertools.islice(itertools.product(*choices.values()), 4):
            samples.append(Sample(mark, dict(zip(choices, each, strict=True))))
    more = range(min(4, len(graph.marks)) * (graph.measure == "mark"))
    samples += [Sample(mark, {}) for mark in more if mark not in marks]
    return sorted(samples, key=lambda sample: sample.mark)


def _values(graph: Graph, name: str, cell: int, is_read: bool) -> list[Any]:
    """Round values in one cell of a field; none in the cell of missing values."""
    split, samples = graph.splits[name], graph.samples[name]
    if cell == len(samples) - 1:
        return []
    if split.dtype.kind != "f":
        return [int(samples[cell])]
    low, high = [-math.inf, *split.tolist(), math.inf][cell : cell + 2]
    near = [edge for edge in (low, high) if math.isfinite(edge)]
    near += [
        abs(node.amount)
        for node in graph.machine.query.walk()
        if isinstance(node, tree.Compare)
        for node in node.children()
        if isinstance(node, tree.Constant) and not node.unit and math.isfinite(node.amount)
    ] * is_read
    rough = [share * each for each in near for share in (0.5, 1.5, 1.0)] + [10, 25, -10]
    tried = [float(f"{each:.2g}") for each in rough if abs(each) > 1e-300] + [
        0.0,
        float(samples[cell]),
    ]
    inside = [value for value in dict.fromkeys(tried) if low < value <= high]
    return inside[: 1 + is_read]


def sample_case(graph: Graph) -> tuple[Facts, str]:
    """A case with all that the query reads of one, and what that is in words; "" if nothing."""
    query = graph.machine.query
    days = [np.datetime64(node.text, "D") for node in query.walk() if isinstance(node, tree.Date)]
    monday = np.busday_offset(min(days), -1, roll="forward", weekmask="Mon") if days else _MONDAY
    zero = graph.setting.calendar.moment(np.array([monday + np.timedelta64(9, "h")]))
    names = attributes_in(query)
    said = [f"counted from 09:00 on Monday {monday}"] * bool(dated_part(query))
    said += [f"with {tree.Attribute(name)} = {_ATTRIBUTE:g}" for name in names]
    return Facts(zero, dict.fromkeys(names, np.array([_ATTRIBUTE]))), ", ".join(said)
