"""The graph's sets, times and outcomes, in words that a person can read."""

import itertools
from collections.abc import Sequence

import numpy as np

from pptpp.query.automaton.graph import Graph
from pptpp.query.automaton.parts import DEFERRED, Part, Product
from pptpp.query.automaton.quantities import Comparison
from pptpp.query.automaton.registers import Later, Preset
from pptpp.query.syntax import tree
from pptpp.units import SECONDS, convert

_LISTED = 6  # marks or levels named in one set
_WAYS = 3  # alternatives named in one filter


class _Other(str):
    """With no model, one last mark or level stands for all that the query does not name."""


OTHER, OTHER_LEVEL = _Other("(another mark)"), _Other("(another value)")


def name_text(name: str, node: type[tree.Mark | tree.Value] = tree.Mark) -> str:
    return name if isinstance(name, _Other) else str(node(name))


def set_text(graph: Graph, classes: Sequence[int]) -> str:
    """The events of these classes, much as a query would write them."""
    inside = np.isin(graph.event_class, classes)
    sets = []
    for marks, cells in _alike(inside):
        complement, names = _listed(graph.marks, marks, tree.Mark)
        if cells.all():
            sets.append("*" if marks.all() else "~" * complement + names)
            continue
        ways = [" and ".join(way) for way in _ways(graph, list(graph.splits), cells)]
        if len(ways) > 1 and len(outside := _ways(graph, list(graph.splits), ~cells)) == 1:
            ways = [f"not ({' and '.join(outside[0])})"]
        ways[_WAYS:] = ["…"] * (len(ways) > _WAYS)
        listed = "*" if marks.all() else f"{{~{names}}}" if complement else names
        sets.append(f"{listed}[{' or '.join(ways)}]")
    return sets[0] if len(sets) == 1 else "{" + ", ".join(sets) + "}"


def _alike(inside: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows of `inside` that are equal and not empty, as (which rows, that row)."""
    if inside.ndim == 1:
        return [(inside, np.array(True))]
    rows, first, row = np.unique(inside, axis=0, return_index=True, return_inverse=True)
    return [(row.ravel() == each, rows[each]) for each in first.argsort() if rows[each].any()]


def _listed(
    names: Sequence[str], inside: np.ndarray, node: type[tree.Mark | tree.Value]
) -> tuple[bool, str]:
    """Whether it is shorter to list the names left out, and that list."""
    complement = inside[-1] if isinstance(names[-1], _Other) else inside.sum() > (~inside).sum()
    listed = np.flatnonzero(inside != complement)
    shown = [name_text(names[each], node) for each in listed[:_LISTED]]
    shown += [f"… {len(listed) - _LISTED:,} more"] * (len(listed) > _LISTED)
    return bool(complement), shown[0] if len(shown) == 1 else "{" + ", ".join(shown) + "}"


def _ways(graph: Graph, fields: list[str], inside: np.ndarray) -> list[list[str]]:
    """Disjoint conjunctions that cover the cells `inside` [*cells of each field]."""
    if not fields:
        return [[]]
    return [
        [_cells_text(graph, fields[0], own)] * (not own.all()) + way
        for own, rest in _alike(inside)
        for way in _ways(graph, fields[1:], rest)
    ]


def _cells_text(graph: Graph, name: str, inside: np.ndarray) -> str:
    field, split = tree.Field(name), graph.splits[name]
    if inside[:-1].all() or not inside[:-1].any():
        return f"{'no' if inside[-1] else 'has'} {field}"
    if inside[-1]:
        return f"not {_cells_text(graph, name, ~inside)}"
    if split.dtype.kind != "f":
        complement, levels = _listed(graph.setting.fields[name], inside[split], tree.Value)
        relations = ("in", "not in") if levels[0] == "{" else ("=", "!=")
        return f"{field} {relations[complement]} {levels}"
    edges, ranges = [-np.inf, *split, np.inf], []
    for held, run in itertools.groupby(range(len(inside) - 1), inside.__getitem__):
        cells = list(run)
        ranges += [_range_text(field, edges[cells[0]], edges[cells[-1] + 1])] * bool(held)
    return ranges[0] if len(ranges) == 1 else f"({' or '.join(ranges)})"


def _range_text(field: tree.Field, low: float, high: float) -> str:
    """low < field <= high. An edge just below a round number stands for that number."""

    def written(edge: float) -> tuple[str, bool]:
        own, above = (str(tree.Constant(each + 0.0)) for each in (edge, np.nextafter(edge, np.inf)))
        return (above, True) if len(above) < len(own) else (own, False)

    (least, from_least), (most, below_most) = written(low), written(high)
    if low == -np.inf:
        return f"{field} {'<' if below_most else '<='} {most}"
    if high == np.inf:
        return f"{field} {'>=' if from_least else '>'} {least}"
    if least == most:
        return f"{field} = {most}"
    return f"{least} {'<=' if from_least else '<'} {field} {'<' if below_most else '<='} {most}"


def duration_text(amount: float, unit: str | None) -> str:
    """A duration of `amount` in `unit`, shown in a unit that makes it whole if there is one.

    >>> duration_text(0.75000000075, "h"), duration_text(2, None)
    ('45min', '2t')
    """
    if unit is None:
        return f"{0 if abs(amount) <= 1e-9 else amount:.7g}t"
    amount = round(convert(amount, unit, "s"), 6) + 0.0
    largest = max(SECONDS[unit], SECONDS["h"])
    for smaller in [name for name in reversed(SECONDS) if SECONDS[name] <= largest]:
        if (text := f"{convert(amount, 's', smaller):.7g}").lstrip("-").isdigit():
            return text + smaller
    return f"{convert(amount, 's', unit):.7g}{unit}"


def value_text(graph: Graph, value: float) -> str:
    if graph.measure == "truth":
        return "accept" if value else "reject"
    if value == np.inf:
        return "never"
    if graph.measure == "mark":
        return name_text(graph.marks[int(value)])
    return duration_text(value, graph.unit) if graph.measure == "time" else f"{value:.10g}"


def outcome_text(graph: Graph, node: int) -> str:
    if not graph.given[node]:
        return "condition fails"
    if not graph.deferred[node]:
        return _plain_outcome(graph, node)
    machine, cells = graph.machine, graph.verdicts[node]
    text = _plain_outcome(graph, node)
    if machine.reading.defers(cells):
        subject = machine.query.subject
        is_formula = isinstance(subject, tree.Formula)
        text = (
            f"accept if {_undecided(machine.reading.part, cells)}" if is_formula else str(subject)
        )
    if cells[machine.condition.verdict] == DEFERRED:
        text += f", given {_undecided(machine.condition, cells)}"
    return text


def _undecided(part: Part, cells: np.ndarray) -> tree.Formula:
    """What is left of a deferred formula for the registers to settle."""
    if isinstance(part, Comparison):
        return part.formula
    assert isinstance(part, Product)
    left = [_undecided(each, cells) for each in part.parts if cells[each.verdict] == DEFERRED]
    if part.sign != part.inner_sign:
        return tree.Not(left[0])
    return tree.join("and" if part.sign > 0 else "or", left)


def _plain_outcome(graph: Graph, node: int) -> str:
    if graph.plus[node] < 0:
        return value_text(graph, graph.value[node])
    text = " - ".join(_register(graph, k) for k in (graph.plus[node], graph.minus[node]) if k >= 0)
    cap = graph.cap[node]
    return text if cap == np.inf else f"min({text}, {value_text(graph, cap)})"


def _register(graph: Graph, register: int) -> str:
    each = graph.registers[register]
    if isinstance(each, Preset) or isinstance(each.holds, tree.MarkAt):
        return str(each.holds)
    later = f" + {each.takes.span}" if isinstance(each.takes, Later) else ""
    match each.holds:
        case tree.Every(trigger, "followed"):
            return f"T(first waiting {trigger}){later}"
        case tree.Every(_, _, partner):
            return f"T(latest {partner}){later}"
    return f"T({each.holds}){later}"


def deadline_text(graph: Graph, timer: int) -> str:
    terms = [
        ("- " if weight < 0 else "+ ")
        + (f"{abs(weight):g}·" if abs(weight) != 1 else "")
        + _register(graph, register)
        for register, weight in enumerate(graph.timer_weights[timer])
        if weight
    ]
    offset = duration_text(graph.timer_offset[timer], graph.unit)
    if not terms:
        return offset
    terms.sort(key=lambda term: term[0])
    if offset != duration_text(0, graph.unit):
        terms.append(f"- {offset[1:]}" if offset[0] == "-" else f"+ {offset}")
    return " ".join(terms).removeprefix("+ ")
