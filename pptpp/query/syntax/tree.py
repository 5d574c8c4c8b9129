"""The syntax tree. `str(node)` is text that parses back to an equal node."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from pptpp.errors import Error, quoted
from pptpp.query.syntax.source import Span

RESERVED = ("let", "scope", "not", "and", "or", "in", "after", "then", "before", "end", "never")

Kind = Literal["probability", "mean", "quantile", "distribution", "contrast"]
Scope = Literal["future", "case"]

MIRRORED = {"<": ">", "<=": ">=", "=": "=", "!=": "!=", ">": "<", ">=": "<="}
NEGATED = {"<": ">=", "<=": ">", "=": "!=", "!=": "=", ">": "<=", ">=": "<"}
# Units whose length depends on when they begin: months, years, business days and hours.
CALENDAR_UNITS = ("mo", "y", "bd", "bh")
NUMERAL = re.compile(r"-?([0-9]+(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Node:
    at: Span | None = field(default=None, compare=False, repr=False, kw_only=True)

    def error(self, message: str) -> Error:
        """An error with a caret under this node."""
        return (self.at or Span(str(self), 0, len(str(self)))).error(message)

    def children(self) -> Iterator[Node]:
        for value in vars(self).values():
            items = value if isinstance(value, tuple) else (value,)
            yield from (item for item in items if isinstance(item, Node))

    def walk(self) -> Iterator[Node]:
        """This node and all below it."""
        yield self
        for child in self.children():
            yield from child.walk()

    def mapped(self, change: Callable[[Any], Any]) -> Self:
        """This tree with each node replaced by `change(node)`, from the leaves up."""

        def below(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(below, value))
            return value.mapped(change) if isinstance(value, Node) else value

        return change(replace(self, **{name: below(value) for name, value in vars(self).items()}))


def _written(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) and name not in RESERVED else quoted(name)


class MarkSet(Node):
    """A set of marks."""


@dataclass(frozen=True)
class Mark(MarkSet):
    name: str

    def __str__(self) -> str:
        return _written(self.name)


@dataclass(frozen=True)
class Named(MarkSet):
    """The set that a `let` gave this name."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class OneOf(MarkSet):
    items: tuple[MarkSet, ...]

    def __str__(self) -> str:
        return "{" + ", ".join(map(str, self.items)) + "}"


@dataclass(frozen=True)
class AllBut(MarkSet):
    marks: MarkSet

    def __str__(self) -> str:
        return f"~{self.marks}"


@dataclass(frozen=True)
class Anything(MarkSet):
    def __str__(self) -> str:
        return "*"


@dataclass(frozen=True)
class Filtered(MarkSet):
    """The events of `marks` whose fields pass `test`, a formula of `Test`s."""

    marks: MarkSet
    test: Formula

    def __str__(self) -> str:
        return f"{self.marks}[{self.test}]"


@dataclass(frozen=True)
class Field(Node):
    name: str

    def __str__(self) -> str:
        return _written(self.name)


@dataclass(frozen=True)
class Value(Node):
    """A number or a category's level, as written: only the field's kind tells which."""

    text: str

    def __str__(self) -> str:
        return self.text if NUMERAL.fullmatch(self.text) else _written(self.text)


@dataclass(frozen=True)
class End(Node):
    """The case's last event."""

    def __str__(self) -> str:
        return "end"


@dataclass(frozen=True)
class Match(Node):
    """The last event of the `nth` run that fits `pattern`, counted afresh after `after`."""

    pattern: tuple[MarkSet, ...]
    nth: int = 1
    after: Occurrence | None = None

    def __str__(self) -> str:
        text = " then ".join(map(str, self.pattern)) + (f", {self.nth}" if self.nth > 1 else "")
        return f"{text} after {self.after}" if self.after else text

    def stages(self) -> list[Match]:
        """The matches in this chain of `after`, earliest first."""
        stages = [self]
        while isinstance(stages[-1].after, Match):
            stages.append(stages[-1].after)
        return stages[::-1]

    def following(self, earlier: Occurrence) -> Match:
        """This whole chain, begun after `earlier`."""
        for stage in self.stages():
            earlier = chain = Match(stage.pattern, stage.nth, earlier, at=self.at)
        return chain


Occurrence = Match | End


class Term(Node):
    """A number, a time or a mark that each future settles."""


@dataclass(frozen=True)
class Constant(Term):
    """A number, a duration if it has a unit, or `never` if it is infinite."""

    amount: float
    unit: str | None = None

    def __str__(self) -> str:
        if self.amount == math.inf:
            return "never"
        return repr(float(self.amount)).removesuffix(".0") + (self.unit or "")


NEVER = Constant(math.inf)


@dataclass(frozen=True)
class Date(Term):
    """A whole day, "2026-03-31", or a moment, "2026-03-31T12:00", on the wall clock."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Attribute(Term):
    name: str

    def __str__(self) -> str:
        return f"case.{_written(self.name)}"


@dataclass(frozen=True)
class CaseSpan(Term):
    """A duration that each case has for itself: its `attribute` times the duration `each`."""

    attribute: Attribute
    each: Constant

    def __str__(self) -> str:
        return f"{self.attribute} * {self.each}"


Deadline = Constant | Date | CaseSpan
Window = Deadline | Occurrence | None


@dataclass(frozen=True)
class Tau(Term):
    occurrence: Occurrence

    def __str__(self) -> str:
        return f"τ({self.occurrence})"


@dataclass(frozen=True)
class Time(Term):
    occurrence: Occurrence
    dated: bool = False  # whether an answer tells it as a date

    def __str__(self) -> str:
        return f"{'date' if self.dated else 'T'}({self.occurrence})"


@dataclass(frozen=True)
class Delay(Term):
    """The time from `since` to `until`."""

    until: Occurrence
    since: Occurrence

    def __str__(self) -> str:
        return f"T({self.until}) - T({self.since})"


@dataclass(frozen=True)
class Count(Term):
    """How many `marks` in a number of events or a duration, before an occurrence, or in all."""

    marks: MarkSet
    window: Window = None

    def __str__(self) -> str:
        return f"N({self.marks}{_window_text(self.window)})"


@dataclass(frozen=True)
class Aggregate(Term):
    """Of the values of `field` that events of `marks` have in a window, as for `Count`."""

    how: str  # one of sum, max, min, first, last
    marks: MarkSet
    field: Field
    window: Window = None

    def __str__(self) -> str:
        return f"{self.how}({self.marks}.{self.field}{_window_text(self.window)})"

    def where(self, relation: str, *values: Value) -> Count:
        """The count of its events whose value passes this test."""
        return Count(Filtered(self.marks, Test(self.field, relation, values)), self.window)

    @property
    def count(self) -> Count:
        """The count of its events that have the value."""
        return self.where("not in")


def _window_text(window: Window) -> str:
    return "" if window is None else f", {'before ' * isinstance(window, Occurrence)}{window}"


@dataclass(frozen=True)
class Capped(Term):
    term: Term
    cap: Deadline

    def __str__(self) -> str:
        return f"min({self.term}, {self.cap})"


@dataclass(frozen=True)
class Coalesce(Term):
    """`term`, or `otherwise` where it is missing."""

    term: Term
    otherwise: Term

    def __str__(self) -> str:
        return f"coalesce({self.term}, {self.otherwise})"


@dataclass(frozen=True)
class Arithmetic(Term):
    """Missing if either side is, and otherwise never if either side is."""

    left: Term
    operator: str  # one of + - * /
    right: Term

    def __str__(self) -> str:
        left = f"({self.left})" if _binding(self.left) < _binding(self) else self.left
        right = f"({self.right})" if _binding(self.right) <= _binding(self) else self.right
        return f"{left} {self.operator} {right}"


def _binding(term: Term) -> int:
    match term:
        case Delay() | Arithmetic(_, "+" | "-"):
            return 0
        case Arithmetic() | CaseSpan():
            return 1
    return 2


@dataclass(frozen=True)
class Total(Term):
    """The sum of a term over the cases of a log, or the number of them in which a formula holds."""

    each: Term | Formula

    def __str__(self) -> str:
        return f"total({self.each})"


@dataclass(frozen=True)
class Contrast(Term):
    left: Query
    operator: str  # - or /
    right: Query

    def __str__(self) -> str:
        def summary(part: Query) -> str:
            bare = part.kind == "probability" and not (part.given or part.plan)
            return f"P({part})" if bare else str(part)

        return f"{summary(self.left)} {self.operator} {summary(self.right)}"


@dataclass(frozen=True)
class MarkAt(Term):
    number: int

    def __str__(self) -> str:
        return f"X[{self.number}]"


class Formula(Node):
    """Something that each future makes true or false."""


@dataclass(frozen=True)
class Compare(Formula):
    left: Term
    relation: str  # one of = != < <= > >=
    right: Term

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


@dataclass(frozen=True)
class Test(Formula):
    """A comparison in a filter. It is false of an event that lacks the field."""

    field: Field
    relation: str  # one of = != < <= > >= with one value; or "in", "not in"
    values: tuple[Value, ...]

    def __str__(self) -> str:
        values = ", ".join(map(str, self.values))
        return f"{self.field} {self.relation} " + (
            values if self.relation in NEGATED else "{" + values + "}"
        )


@dataclass(frozen=True)
class MarksIn(Formula):
    """Events `first` to `last` all occur, with marks in `marks`."""

    first: int
    last: int
    marks: MarkSet

    def __str__(self) -> str:
        if self.first != self.last:
            return f"X[{self.first}..{self.last}] in {self.marks}"
        events = f"X[{self.first}]"
        match self.marks:
            case Mark():
                return f"{events} = {self.marks}"
            case AllBut(Mark() as mark):
                return f"{events} != {mark}"
        return f"{events} in {self.marks}"


@dataclass(frozen=True)
class Every(Formula):
    """Each `trigger` has a `partner` on one side, near enough and with no `barrier` between."""

    trigger: MarkSet
    direction: str  # followed or preceded
    partner: MarkSet
    barrier: MarkSet | None = None
    within: Deadline | None = None

    def __str__(self) -> str:
        directly = self.barrier == Anything()
        return (
            f"every {self.trigger} is {'directly ' * directly}{self.direction} by {self.partner}"
            + (f" with no {self.barrier} between" if self.barrier and not directly else "")
            + (f" within {self.within}" if self.within else "")
        )


@dataclass(frozen=True)
class Not(Formula):
    part: Formula

    def __str__(self) -> str:
        return f"not ({self.part})" if isinstance(self.part, Junction) else f"not {self.part}"


@dataclass(frozen=True)
class Junction(Formula):
    word: str  # and, or
    parts: tuple[Formula, ...]

    def __str__(self) -> str:
        shown = (f"({part})" if isinstance(part, Junction) else str(part) for part in self.parts)
        return f" {self.word} ".join(shown)


def join(word: str, parts: Iterable[Formula], at: Span | None = None) -> Formula:
    """`parts` joined by "and" or "or", kept flat so that one meaning has one tree."""
    flat: list[Formula] = []
    for part in parts:
        flat += part.parts if isinstance(part, Junction) and part.word == word else [part]
    return flat[0] if len(flat) == 1 else Junction(word, tuple(flat), at=at)


@dataclass(frozen=True)
class Planned(Node):
    """An `event` that is made to happen at `time`, where the `condition` holds by then."""

    event: MarkSet
    time: Term
    condition: Formula | None = None

    def __str__(self) -> str:
        return f"do({self.event} at {self.time}{f' if {self.condition}' * bool(self.condition)})"


@dataclass(frozen=True)
class Rate(Node):
    marks: MarkSet
    factor: Term

    def __str__(self) -> str:
        if self.factor == Constant(0.0):
            return f"do(never {self.marks})"
        return f"do(rate({self.marks}) * {self.factor})"


@dataclass(frozen=True)
class Plan(Node):
    actions: tuple[Planned | Rate, ...]

    def __str__(self) -> str:
        return ", ".join(map(str, self.actions))


@dataclass(frozen=True)
class Let(Node):
    name: str
    marks: MarkSet

    def __str__(self) -> str:
        return f"let {self.name} = {self.marks}"


@dataclass(frozen=True)
class Query(Node):
    """A whole question, with the `let` and `scope` statements that it depends on."""

    kind: Kind
    subject: Formula | Term
    given: Formula | None = None
    level: float | None = None
    scope: Scope | None = None
    lets: tuple[Let, ...] = ()
    plan: Plan | None = None

    def parts(self) -> list[Query]:
        """The two sides of a contrast, each with the statements of the whole; or itself."""
        if not isinstance(self.subject, Contrast):
            return [self]
        sides = self.subject.left, self.subject.right
        return [replace(side, scope=self.scope, lets=self.lets) for side in sides]

    def of_each(self, total: Total) -> Query:
        """The question about one case whose answers add up to the mean of `total`."""
        kind: Kind = "probability" if isinstance(total.each, Formula) else "mean"
        return replace(self, kind=kind, subject=total.each, level=None)

    def with_used_lets(self) -> Query:
        """Without the lets that it does not use."""

        def names(node: Node) -> set[str]:
            return {part.name for part in node.walk() if isinstance(part, Named | Mark)}

        used = names(replace(self, lets=()))
        for let in reversed(self.lets):
            if let.name in used:
                used |= names(let)
        return replace(self, lets=tuple(let for let in self.lets if let.name in used))

    def __str__(self) -> str:
        givens = ", ".join(str(part) for part in (self.plan, self.given) if part)
        given = givens and f" | {givens}"
        question = f"{self.subject}{given}"
        if self.kind == "probability" and given:
            question = f"P({question})"
        elif self.kind == "mean":
            question = f"E[{question}]"
        elif self.level == 0.5:
            question = f"median({question})"
        elif self.kind == "quantile":
            question = f"quantile({self.subject}, {self.level!r}{given})"
        scope = [f"scope {self.scope}"] if self.scope else []
        return "; ".join([*scope, *map(str, self.lets), question])


def uncapped(term: Term) -> Term:
    """`term` without any `min` around it."""
    while isinstance(term, Capped):
        term = term.term
    return term
