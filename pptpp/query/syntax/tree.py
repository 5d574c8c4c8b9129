"""The syntax tree. `str(node)` is text that parses back to an equal node."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from pptpp.errors import Error, quoted
from pptpp.query.syntax.source import Span

RESERVED = ("let", "scope", "not", "and", "or", "in", "after", "then", "before", "end", "never")

Kind = Literal["probability", "mean", "quantile", "distribution"]
Scope = Literal["future", "case"]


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


class MarkSet(Node):
    """A set of marks."""


@dataclass(frozen=True)
class Mark(MarkSet):
    name: str

    def __str__(self) -> str:
        bare = re.fullmatch(r"[^\W\d]\w*", self.name) and self.name not in RESERVED
        return self.name if bare else quoted(self.name)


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
class Tau(Term):
    occurrence: Occurrence

    def __str__(self) -> str:
        return f"τ({self.occurrence})"


@dataclass(frozen=True)
class Time(Term):
    occurrence: Occurrence

    def __str__(self) -> str:
        return f"T({self.occurrence})"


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
    window: Constant | Occurrence | None = None

    def __str__(self) -> str:
        if self.window is None:
            return f"N({self.marks})"
        before = "" if isinstance(self.window, Constant) else "before "
        return f"N({self.marks}, {before}{self.window})"


@dataclass(frozen=True)
class Capped(Term):
    term: Term
    cap: Constant

    def __str__(self) -> str:
        return f"min({self.term}, {self.cap})"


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
    within: Constant | None = None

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

    def __str__(self) -> str:
        given = f" | {self.given}" if self.given else ""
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
