"""Short futures for each outcome of a query, found by a search of its graph."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pptpp.query.automaton.graph import Graph
from pptpp.query.automaton.labels import duration_text, value_text
from pptpp.query.explanation.samples import Sample, sample_case, sample_events
from pptpp.query.syntax.terms import speaks_of_time
from pptpp.units import SECONDS, convert

_STEPS = 20_000  # the search gives up after so many
_LAZY_STEPS, _LAZY_WORK = 1_000, 25_000_000  # or, in a lazy graph, at so many steps or cells
_COMPUTED_STEPS, _COMPUTED_PATHS = (
    1_500,
    60,
)  # and paths to one node, where registers tell them apart
_PER_OUTCOME = 8
_SHOWN = 12  # runs of equal marks in one example


@dataclass(frozen=True)
class Example:
    """A future. If it has not `ended`, whatever follows it leaves the outcome as it is."""

    # (time, mark), and any fields as in a history. Times mean nothing to an untimed query.
    events: tuple[tuple[Any, ...], ...]
    ended: bool
    outcome: float  # NaN where the condition fails or the term is missing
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
    samples = sample_events(graph)
    start, loaded = graph.begin_one(sample_case(graph)[0])
    pace, steps = _pace(graph, loaded), reach(graph)
    # With timers, paths to one node differ in what can still happen.
    per_node, per_outcome = 4 if len(graph.timer_offset) else 1, _PER_OUTCOME
    if graph.computes:
        steps, per_node, per_outcome = min(steps, _COMPUTED_STEPS), _COMPUTED_PATHS, _COMPUTED_PATHS
    queue: deque[tuple] = deque([(start, loaded, (), 0.0)])
    visits: Counter[int] = Counter()
    shown: Counter[tuple[int, str]] = Counter()
    seen = {(start, loaded.tobytes())}
    while queue:
        node, registers, path, now = queue.popleft()
        decided = graph.decided[node]
        if steps <= 0 and not decided:
            continue
        graph.expand(np.array([node]))
        if decided or graph.can_end:
            last = node if decided else int(graph.ending[node])
            outcome = graph.outcome(last, registers)
            shown[key := (last, str(outcome) * graph.computes)] += 1
            if shown[key] <= _PER_OUTCOME:
                yield _example(graph, path, not decided, outcome, timed)
        if decided:
            continue
        events = itertools.product(_times(graph, node, registers, now, pace), samples)
        for time, sample in itertools.islice(events, steps):
            steps -= 1
            target, stamped = graph.step(node, registers, sample.mark, time, sample.fields)
            if graph.computes and (target, stamped.tobytes()) in seen:
                continue
            seen.add((target, stamped.tobytes()))
            visits[target] += 1
            if visits[target] <= (per_outcome if graph.decided[target] else per_node):
                queue.append((target, stamped, (path, time, sample), time))


def reach(graph: Graph) -> int:
    """How many nodes an explanation can afford to visit."""
    return _STEPS if graph.complete else min(_LAZY_STEPS, 1 + _LAZY_WORK // graph.work(1))


def _marks(example: Example) -> list[Any]:
    return [event[1:] for event in example.events]


def _pace(graph: Graph, registers: np.ndarray) -> float:
    """A round gap, short beside the query's deadlines."""
    offsets = [abs(offset) for offset in graph.deadlines(registers) if abs(offset) > 1e-6]
    if not offsets:
        return 1.0
    room = min(offsets) / 2.5
    sizes = [convert(1, unit, graph.unit) for unit in SECONDS] if graph.unit else []
    size = max((size for size in sizes if size <= room), default=1.0)
    return size * 10.0 ** math.floor(math.log10(room / size))


def _times(graph: Graph, node: int, registers: np.ndarray, now: float, pace: float) -> list[float]:
    """Times for the next event: soon, just past each running deadline, then on it and at once."""
    deadlines = graph.deadlines(registers)[graph.timeout[node] != node]
    # A deadline has slack for rounding, which is taken off again to land right on it.
    ahead = sorted(round(time / pace, 4) * pace for time in deadlines.tolist() if time >= now)
    ties = [*ahead, now] if len(graph.timer_offset) else []
    ties += [now + 10 * pace] * (
        graph.computes and any(map(speaks_of_time, graph.machine.query.walk()))
    )
    times = [now + pace, *(deadline + pace for deadline in ahead), *ties]
    return [time for time in dict.fromkeys(times) if time >= now]


def _example(graph: Graph, path: tuple, ended: bool, outcome: float, timed: bool) -> Example:
    times: list[float] = []
    samples: list[Sample] = []
    while path:
        path, time, sample = path
        times.insert(0, time)
        samples.insert(0, sample)
    words = [sample.text(graph) for sample in samples]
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
    events = [
        (time, graph.marks[sample.mark], *[sample.named(graph)] * bool(sample.fields))
        for time, sample in zip(times, samples, strict=True)
    ]
    return Example(tuple(events), ended, outcome, text)


def verdict_text(graph: Graph, example: Example) -> str:
    if math.isnan(example.outcome):
        return "left out"
    if graph.measure == "truth":
        return "true" if example.outcome else "false"
    return value_text(graph, example.outcome)
