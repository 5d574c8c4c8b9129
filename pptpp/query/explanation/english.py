"""A query in plain English."""

from pptpp.errors import quoted
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import may_be_missing, speaks_of_time

_UNITS = {"ms": "millisecond", "s": "second", "min": "minute", "h": "hour", "d": "day"}
_UNITS |= {"w": "week", "t": "time unit", "mo": "calendar month", "y": "calendar year"}
_UNITS |= {"bd": "business day", "bh": "business hour"}
_AMOUNT = {"<": "less than", "<=": "at most", "=": "exactly", "!=": "not"}
_AMOUNT |= {">": "more than", ">=": "at least"}
_ORDER = {"<": "before", "<=": "no later than", "=": "together with", "!=": "apart from"}
_ORDER |= {">": "after", ">=": "no earlier than"}
_AGGREGATES = {"sum": "the sum of", "max": "the greatest", "min": "the least"}
_AGGREGATES |= {"first": "the first", "last": "the last"}
_OPERATORS = {"+": "plus", "-": "minus", "*": "times", "/": "divided by"}
_TO_THE_END = "up to the end of the case"
_NOTES = {
    tree.Test: "A comparison with a value that an event lacks is false.",
    tree.Planned: "A planned event counts as any other, unless the case has closed by then.",
    tree.Plan: "The answer is the model's: it is a causal effect only if the log holds all that "
    "drove such actions in the past.",
}


def in_english(query: tree.Query, scope: tree.Scope | None) -> str:
    """Without a `scope`, it is the question alone.

    >>> from pptpp.query import parse
    >>> print(in_english(parse("T(b after a) - T(a) <= 2h"), "future"))
    The probability that the time from the first "a" to the first "b" after the first "a" is
    at most 2 hours (false if either never comes). Events are numbered and timed from now; ...
    """
    text = _question(query)
    if scope is None:
        return f"T{text[1:]}."
    lets = "".join(f" Here {let.name} means {_marks(let.marks)}." for let in query.lets)
    timed = any(map(speaks_of_time, query.walk()))
    origin = "now; the history does not count"
    if scope == "case":
        origin = "the start of the case; the history counts"
    notes = [
        note for kind, note in _NOTES.items() if any(isinstance(n, kind) for n in query.walk())
    ]
    return " ".join(
        [f"T{text[1:]}.{lets}", f"Events are numbered{' and timed' * timed} from {origin}.", *notes]
    )


def _question(query: tree.Query) -> str:
    subject = query.subject
    if isinstance(subject, tree.Contrast):
        left, right = _question(subject.left), _question(subject.right)
        if subject.operator == "-":
            return f"the difference between [{left}] and [{right}]"
        return f"the ratio of [{left}] to [{right}]"
    if isinstance(subject, tree.Formula):
        text = f"the probability that {_formula(subject)}"
    else:
        summary = "median" if query.level == 0.5 else query.kind
        level = f"{query.level:g} " if summary == "quantile" else ""
        text = f"the {level}{summary} of {_term(subject)}"
        text += " (leaving out the futures that have no such value)" * may_be_missing(subject)
    if query.plan:
        text += f", if {' and '.join(map(_action, query.plan.actions))}"
    if query.given:
        text += f", given that {'then ' * bool(query.plan)}{_formula(query.given)}"
    return text


def _action(action: tree.Planned | tree.Rate) -> str:
    if isinstance(action, tree.Planned):
        text = f"{_marks(action.event)} is made to happen {_term(action.time)} from now"
        if action.condition:
            text += f" where by then [{_formula(action.condition).replace(_TO_THE_END, 'so far')}]"
        return text
    if action.factor == tree.Constant(0.0):
        return f"{_events(action.marks)} are prevented from now on"
    return f"the rate of {_events(action.marks)} is multiplied by {action.factor} from now on"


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
        case tree.Test(field, relation, values):
            shown = ", ".join(map(str, values))
            words = {"=": "", "in": "one of ", "not in": "none of "}.get(relation)
            return f"{field} is {_AMOUNT[relation] + ' ' if words is None else words}{shown}"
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
    if isinstance(formula.left, tree.Deadline):
        return _comparison(formula.right, tree.MIRRORED[formula.relation], formula.left)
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
    if isinstance(right, tree.Date):
        day = {"<=": "on or before", "=": "on", "!=": "not on", ">=": "on or after"}
        words = _ORDER[relation] if "T" in right.text else (_ORDER | day)[relation]
        text = f"{_term(left).replace('time until', 'date of')} is {words} {right}"
    if may_be_missing(left) or may_be_missing(right):
        return f"{text} (false if there is no such value)"
    if isinstance(right, tree.Deadline) and right != tree.NEVER:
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
        case tree.Time(occurrence, True):
            return f"the date of {_occurrence(occurrence)}"
        case tree.Attribute(name):
            return f"the case's {quoted(name)}"
        case tree.CaseSpan(attribute, each):
            return f"{_term(attribute)} times {_term(each)}"
        case tree.Arithmetic(left, sign, right):
            return f"{_operand(left)} {_OPERATORS[sign]} {_operand(right)}"
        case tree.Coalesce(inner, otherwise):
            return f"{_operand(inner)}, or {_operand(otherwise)} if there is none"
        case tree.Total(tree.Formula() as each):
            return f"the number of the log's cases in which [{_formula(each)}]"
        case tree.Total(tree.Term() as each):
            return f"the sum over the log's cases of {_operand(each)}"
        case tree.Aggregate(how, marks, field, window):
            of = "over" if how == "sum" else "among"
            return f"{_AGGREGATES[how]} {field} {of} {_events(marks)} {_window(window)}"
        case tree.Time(occurrence):
            return f"the time until {_occurrence(occurrence)}"
        case tree.Delay(until, since):
            return f"the time from {_occurrence(since)} to {_occurrence(until)}"
        case tree.Capped(inner, cap):
            return f"the lesser of {_term(cap)} and {_term(inner)}"
        case tree.MarkAt(number):
            return f"the mark of event {number}"
        case tree.Count(marks, window):
            return f"the count of {_events(marks)} {_window(window)}"
    return str(term)


def _operand(term: tree.Term) -> str:
    return _term(term) if isinstance(term, tree.Constant | tree.Attribute) else f"[{_term(term)}]"


def _events(marks: tree.MarkSet) -> str:
    match marks:
        case tree.Anything():
            return "events"
        case tree.Filtered(tree.Anything(), test):
            return f"events where {_bracketed(test)}"
    return f"events that are {_marks(marks)}"


def _window(window: tree.Window) -> str:
    match window:
        case None:
            return _TO_THE_END
        case tree.Constant(_, None):
            return f"among the first {window}"
        case tree.Date(text):
            return f"up to and including {text}"
        case tree.Constant() | tree.CaseSpan():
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
    if isinstance(marks, tree.Filtered):
        return f"{_event(marks.marks)} where {_bracketed(marks.test)}"
    return "event" if marks == tree.Anything() else f"event that is {_marks(marks)}"


def _marks(marks: tree.MarkSet) -> str:
    """Words that can follow "is"."""
    match marks:
        case tree.Mark(name):
            return quoted(name)
        case tree.Named(name):
            return f"one of {name}"
        case tree.Filtered(inner, test):
            return f"{_marks(inner)} where {_bracketed(test)}"
        case tree.AllBut(others):
            return f"anything but {_marks(others)}"
        case tree.OneOf((only,)):
            return _marks(only)
        case tree.OneOf(items):
            return f"one of ({', '.join(map(_marks, items))})" if items else "nothing"
    return "anything"
