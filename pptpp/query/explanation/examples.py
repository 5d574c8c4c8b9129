"""Short futures for each outcome of a query, found by a search of its graph."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pptpp.query.automaton.graph import Graph
from pptpp.query.automaton.network import OTHER, duration_text, value_text
from pptpp.query.syntax import tree
from pptpp.units import SECONDS, convert

_STEPS = 20_000  # the search gives up after so many
_LAZY_STEPS, _LAZY_WORK = 1_000, 25_000_000  # or, in a lazy graph, at so many steps or cells
_PER_OUTCOME = 8
_SHOWN = 12  # runs of equal marks in one example


@dataclass(frozen=True)
class Example:
    """A future. If it has not `ended`, whatever follows it leaves the outcome as it is."""

    events: tuple[tuple[float, str], ...]  # (time, mark); times mean nothing to an untimed query
    ended: bool
    outcome: float  # NaN where the condition fails
    text: str


def examples(graph: Graph, timed: bool) -> list[Example]:
    """Up to three futures for each of true and false, or one for each of a few values."""
    each, kinds = (3, 2) if graph.measure == "truth" else (1, 5)
    found: dict[float | None, list[Example]] = {}
    for example in futures(graph, timed):
        key = None if math.isnan(example.outcome) else example.outcome
        alike = found.setdefault(key, [])
        novel = all(_marks(example) != _marks(other) for other in alike)
        if novel and len(alike) < (1 if key is None else each):
            alike.append(example)
        if sum(len(group) for key, group in found.items() if key is not None) >= each * kinds:
            break
    sign = -1 if graph.measure == "truth" else 1
    order = sorted(found, key=lambda key: (key is None, sign * (key or 0)))
    return [example for key in order for example in found[key]]


def futures(graph: Graph, timed: bool) -> Iterator[Example]:
    """Futures that decide the query, shortest first, a few for each decided node."""
    firsts = np.unique(graph.mark_class, return_index=True)[1].tolist()
    marks = sorted({*firsts, *range(min(4, len(graph.marks)) * (graph.measure == "mark"))})
    pace, steps = _pace(graph), reach(graph)
    # With timers, paths to one node differ in what can still happen.
    per_node = 4 if len(graph.timer_offset) else 1
    queue: deque[tuple] = deque([(graph.start, np.zeros(graph.clocks), (), 0.0)])
    visits: Counter[int] = Counter()
    shown: Counter[int] = Counter()
    while queue:
        node, registers, path, now = queue.popleft()
        decided = graph.decided[node]
        if steps <= 0 and not decided:
            continue
        graph.expand(np.array([node]))
        if decided or graph.can_end:
            last = node if decided else int(graph.ending[node])
            shown[last] += 1
            if shown[last] <= _PER_OUTCOME:
                yield _example(graph, path, not decided, timed)
        if decided:
            continue
        events = itertools.product(_times(graph, node, registers, now, pace), marks)
        for time, mark in itertools.islice(events, steps):
            steps -= 1
            target, stamped = graph.step(node, registers, mark, time)
            visits[target] += 1
            room = _PER_OUTCOME if graph.decided[target] else per_node
            if visits[target] <= room:
                queue.append((target, stamped, (path, time, mark), time))


def reach(graph: Graph) -> int:
    """How many nodes an explanation can afford to visit."""
    return _STEPS if graph.complete else min(_LAZY_STEPS, 1 + _LAZY_WORK // graph.work(1))


def _marks(example: Example) -> list[str]:
    return [mark for _, mark in example.events]


def _pace(graph: Graph) -> float:
    """A round gap, short beside the query's deadlines."""
    offsets = [abs(offset) for offset in graph.timer_offset if abs(offset) > 1e-6]
    if not offsets:
        return 1.0
    room = min(offsets) / 2.5
    sizes = [convert(1, unit, graph.unit) for unit in SECONDS] if graph.unit else []
    size = max((size for size in sizes if size <= room), default=1.0)
    return size * 10.0 ** math.floor(math.log10(room / size))


def _times(graph: Graph, node: int, registers: np.ndarray, now: float, pace: float) -> list[float]:
    """Times for the next event: soon, just past each running deadline, then on it and at once."""
    deadlines = (graph.timer_weights @ registers + graph.timer_offset)[graph.timeout[node] != node]
    # A deadline has slack for rounding, which is taken off again to land right on it.
    ahead = sorted(round(time / pace, 4) * pace for time in deadlines.tolist() if time >= now)
    ties = [*ahead, now] if len(graph.timer_offset) else []
    times = [now + pace, *(deadline + pace for deadline in ahead), *ties]
    return [time for time in dict.fromkeys(times) if time >= now]


def _example(graph: Graph, path: tuple, ended: bool, timed: bool) -> Example:
    times: list[float] = []
    marks: list[int] = []
    while path:
        path, time, mark = path
        times.insert(0, time)
        marks.insert(0, mark)
    node, outcome = graph.follow(marks, times, ended)
    names = [graph.marks[mark] for mark in marks]
    words = [name if name is OTHER else str(tree.Mark(name)) for name in names]
    if timed:
        words = [
            f"{w} at {duration_text(t, graph.unit)}" for w, t in zip(words, times, strict=True)
        ]
    runs = [(word, len(list(run))) for word, run in itertools.groupby(words)]
    parts = [part for w, n in runs for part in ([w] * n if n < 4 else [f"{w} {n} times"])]
    if len(parts) > _SHOWN:
        parts[_SHOWN - 3 : -2] = [f"… ({len(words)} events in all)"]
    closing = "the case ends" if ended else "anything"
    text = ", ".join([*parts, f"then {closing}"]) if parts else f"{closing}{' at once' * ended}"
    outcome = outcome if graph.given[node] else math.nan
    return Example(tuple(zip(times, names, strict=True)), ended, outcome, text)


def verdict_text(graph: Graph, example: Example) -> str:
    if math.isnan(example.outcome):
        return "left out"
    if graph.measure == "truth":
        return "true" if example.outcome else "false"
    return value_text(graph, example.outcome)
