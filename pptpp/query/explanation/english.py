"""A query in plain English."""

from pptpp.errors import quoted
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import speaks_of_time

_UNITS = {"ms": "millisecond", "s": "second", "min": "minute", "h": "hour", "d": "day"}
_UNITS |= {"w": "week", "t": "time unit"}
_AMOUNT = {"<": "less than", "<=": "at most", "=": "exactly", "!=": "not"}
_AMOUNT |= {">": "more than", ">=": "at least"}
_ORDER = {"<": "before", "<=": "no later than", "=": "together with", "!=": "apart from"}
_ORDER |= {">": "after", ">=": "no earlier than"}
MIRRORED = {"<": ">", "<=": ">=", "=": "=", "!=": "!=", ">": "<", ">=": "<="}


def in_english(query: tree.Query, scope: tree.Scope) -> str:
    """
    >>> from pptpp.query import parse
    >>> print(in_english(parse("T(b after a) - T(a) <= 2h"), "future"))
    The probability that the time from the first "a" to the first "b" after the first "a" is
    at most 2 hours (false if either never comes). Events are numbered and timed from now; ...
    """
    if isinstance(query.subject, tree.Formula):
        text = f"The probability that {_formula(query.subject)}"
    else:
        summary = "median" if query.level == 0.5 else query.kind
        level = f"{query.level:g} " if summary == "quantile" else ""
        text = f"The {level}{summary} of {_term(query.subject)}"
    if query.given:
        text += f", given that {_formula(query.given)}"
    lets = "".join(f" Here {let.name} means {_marks(let.marks)}." for let in query.lets)
    timed = any(map(speaks_of_time, query.walk()))
    origin = "now; the history does not count"
    if scope == "case":
        origin = "the start of the case; the history counts"
    return f"{text}.{lets} Events are numbered{' and timed' * timed} from {origin}."


def _formula(formula: tree.Formula) -> str:
    match formula:
        case tree.Not(part):
            return f"it is false that {_bracketed(part)}"
        case tree.Junction(word, parts):
            return f", {word} ".join(map(_bracketed, parts))
        case tree.MarksIn(first, last, marks) if first == last:
            return f"event {first} occurs and is {_marks(marks)}"
        case tree.MarksIn(first, last, marks):
            return f"events {first} to {last} all occur and each is {_marks(marks)}"
        case tree.Every(trigger, direction, partner, barrier, within):
            directly = barrier == tree.Anything()
            sometime = "directly" if directly else "at some point"
            return (
                f"every {_event(trigger)} is {sometime} {direction} by {_marks(partner)}"
                + (f" with no {_event(barrier)} between them" if barrier and not directly else "")
                + (f", within {_term(within)}" if within else "")
                + " (true if there is none)"
            )
    assert isinstance(formula, tree.Compare)
    if isinstance(formula.left, tree.Constant):
        return _comparison(formula.right, MIRRORED[formula.relation], formula.left)
    return _comparison(formula.left, formula.relation, formula.right)


def _bracketed(formula: tree.Formula) -> str:
    text = _formula(formula)
    return f"[{text}]" if isinstance(formula, tree.Junction | tree.Not) else text


def _comparison(left: tree.Term, relation: str, right: tree.Term) -> str:
    def truth(holds: bool) -> str:
        return "true" if holds else "false"

    when_greater, when_equal = relation in (">", ">=", "!="), relation in ("<=", "=", ">=")
    if isinstance(left, tree.Tau | tree.Time):
        event = _occurrence(left.occurrence)
        if right == tree.NEVER and relation in ("<", "!=", "=", ">="):
            return f"{event} {'never comes' if when_equal else 'comes at some point'}"
        if isinstance(right, tree.Tau | tree.Time):
            by = "by the clock" if isinstance(left, tree.Time) else "in the order of events"
            return (
                f"{event} comes {_ORDER[relation]} {_occurrence(right.occurrence)} {by} (one that "
                f"never comes is later than one that does; {truth(when_equal)} if neither comes)"
            )
    text = f"{_term(left)} is {_AMOUNT[relation]} {_term(right)}"
    if isinstance(right, tree.Constant) and right != tree.NEVER:
        if isinstance(left, tree.Delay):
            return f"{text} ({truth(when_greater)} if either never comes)"
        if isinstance(left, tree.Tau | tree.Time) and isinstance(left.occurrence, tree.Match):
            return f"{text} ({truth(when_greater)} if it never comes)"
    return text


def _term(term: tree.Term) -> str:
    match term:
        case tree.Constant(amount, str(unit)):
            return f"{tree.Constant(amount)} {_UNITS[unit]}{'s' * (amount != 1)}"
        case tree.Tau(occurrence):
            return f"the event number of {_occurrence(occurrence)}"
        case tree.Time(occurrence):
            return f"the time until {_occurrence(occurrence)}"
        case tree.Delay(until, since):
            return f"the time from {_occurrence(since)} to {_occurrence(until)}"
        case tree.Capped(inner, cap):
            return f"the lesser of {_term(cap)} and {_term(inner)}"
        case tree.MarkAt(number):
            return f"the mark of event {number}"
        case tree.Count(marks, window):
            counted = "events" if marks == tree.Anything() else f"events that are {_marks(marks)}"
            return f"the count of {counted} {_window(window)}"
    return str(term)


def _window(window: tree.Window) -> str:
    match window:
        case None:
            return "up to the end of the case"
        case tree.Constant(_, None):
            return f"among the first {window}"
        case tree.Constant() | tree.Date() | tree.CaseSpan():
            return f"within {_term(window)}"
        case tree.End():
            return "before the last event"
    return f"before {_occurrence(window)} (all of them if it never comes)"


def _occurrence(occurrence: tree.Occurrence) -> str:
    if isinstance(occurrence, tree.End):
        return "the last event"
    last, *earlier = occurrence.pattern[::-1]
    follows = "".join(f" that directly follows {_marks(marks)}" for marks in earlier)
    text = f"the {_ordinal(occurrence.nth)} {_event(last)}{follows}"
    if occurrence.after:
        text += f"{', counting' * bool(earlier)} after {_occurrence(occurrence.after)}"
    return text


def _ordinal(number: int) -> str:
    if number <= 3:
        return ["first", "second", "third"][number - 1]
    ending = {1: "st", 2: "nd", 3: "rd"}.get(number % 10 if number % 100 // 10 != 1 else 0, "th")
    return f"{number}{ending}"


def _event(marks: tree.MarkSet) -> str:
    """Words that can follow "the first" or "every"."""
    if isinstance(marks, tree.Mark):
        return quoted(marks.name)
    return "event" if marks == tree.Anything() else f"event that is {_marks(marks)}"


def _marks(marks: tree.MarkSet) -> str:
    """Words that can follow "is"."""
    match marks:
        case tree.Mark(name):
            return quoted(name)
        case tree.Named(name):
            return f"one of {name}"
        case tree.AllBut(others):
            return f"anything but {_marks(others)}"
        case tree.OneOf((only,)):
            return _marks(only)
        case tree.OneOf(items):
            return f"one of ({', '.join(map(_marks, items))})" if items else "nothing"
    return "anything"
