"""What a query must satisfy beyond its grammar, whatever the model: like against like, and size."""

import re
from dataclasses import replace

from pptpp.query.syntax import limits, tree
from pptpp.query.syntax.terms import is_computed, is_time, on_calendar, varies

_WHAT = {tree.Tau: "an event's number", tree.Count: "a count"}
_UNMIX = "Divide a time by a duration to make it a number, as in T(a) / 1h."
_CONDITION = tree.Compare | tree.MarksIn | tree.Every | tree.Test | tree.Arithmetic | tree.Coalesce
_OF_EVENTS = tree.Tau | tree.Time | tree.Delay | tree.Count | tree.Aggregate | tree.MarkAt


def whole(number: tree.Constant, least: int) -> int:
    """`number` as an event number or a count."""
    _check_horizon(number)
    if number.amount < least or not number.amount.is_integer():
        raise number.error(f"this must be a whole number, {least} or more.")
    return int(number.amount)


def check_size(root: tree.Node) -> None:
    """Refuse deep nesting, without recursion, so that everything later may recurse."""
    level = [root]
    for _ in range(limits.NESTING + 4):  # a plain query has four levels of its own
        level = [child for node in level for child in node.children()]
    if level:
        raise level[0].error(f"this passes the limit of {limits.NESTING} nested levels.")


def check_rules(root: tree.Query | tree.Plan) -> None:
    check_size(root)
    conditions, deadlines = 0, set()
    for node in root.walk():
        conditions += isinstance(node, _CONDITION)
        if conditions > limits.CONDITIONS:
            raise node.error(
                f"this passes the limit of {limits.CONDITIONS} conditions and operations a query."
            )
        if isinstance(node, tree.Compare | tree.Capped):
            deadlines |= set(filter(varies, node.children()))
        if len(deadlines) > limits.CASE_DEADLINES:
            raise node.error(
                f"this passes the limit of {limits.CASE_DEADLINES} deadlines that depend on the "
                "case or the calendar."
            )
        _check_node(node)


def _check_node(node: tree.Node) -> None:
    match node:
        case tree.Query():
            _check_question(node)
        case tree.Compare(left, _, right) if all(
            isinstance(s, tree.Deadline) for s in (left, right)
        ):
            raise node.error("this compares two constants. One side must be τ, T or N.")
        case tree.Compare(other, _, term) if isinstance(other, tree.Deadline):
            _check_alike(term, other)
        case tree.Compare(term, _, other):
            _check_alike(term, other)
        case tree.Coalesce(term, other):
            _check_operands(node)
            if is_time(term) != is_time(other) and other != tree.NEVER:
                raise node.error(f"this mixes a time with a number. {_UNMIX}")
        case tree.Capped(term, cap):
            _check_alike(term, cap)
            if on_calendar(cap) and isinstance(term, tree.Delay):
                raise cap.error("a delay takes a cap of a fixed length, such as 30d.")
        case tree.Arithmetic():
            _check_arithmetic(node)
        case tree.Count(window=window) | tree.Aggregate(window=window):
            if isinstance(window, tree.Constant) and window.unit is None:
                whole(window, 0)
            elif isinstance(window, tree.Constant):
                _check_duration(window)
        case tree.Every(within=tree.Constant() as span) | tree.CaseSpan(_, span):
            _check_duration(span)
        case tree.Constant() if on_calendar(node):
            _check_duration(node)
        case tree.Match(pattern) if len(pattern) > limits.PATTERN:
            raise node.error(f"this passes the limit of {limits.PATTERN} sets in a pattern.")
        case tree.Planned() | tree.Rate():
            _check_action(node)


def _is_asked(node: tree.Node) -> bool:
    """Whether the events have any say in `node`."""
    return any(isinstance(each, _OF_EVENTS | tree.Total) for each in node.walk())


def _check_question(query: tree.Query) -> None:
    subject = query.subject
    if isinstance(subject, tree.Contrast):
        if is_time(subject.left.subject) != is_time(subject.right.subject) and (
            subject.operator == "-" or is_time(subject.right.subject)
        ):
            raise subject.error(f"this mixes a time with a number. {_UNMIX}")
        if (total_in(subject.left) is None) != (total_in(subject.right) is None):
            raise subject.error("one side is about a whole log, and the other about each case.")
        return
    if isinstance(subject, tree.Term) and not _is_asked(subject):
        raise subject.error("a constant is not a question. A query looks like τ(a) <= 3.")
    if isinstance(subject, tree.MarkAt) and query.kind != "distribution":
        raise subject.error(f"a mark has no {query.kind}. Ask for {subject} alone.")
    if total := total_in(query):
        _check_total(query, total)


def total_in(root: tree.Node) -> tree.Total | None:
    return next((node for node in root.walk() if isinstance(node, tree.Total)), None)


def limits_on(total: tree.Total, subject: tree.Node) -> list[tuple[str, tree.Constant]]:
    """The (relation, constant)s that `subject` joins by "and", with `total` on the left of each."""
    match subject:
        case tree.Junction("and", parts):
            return [limit for part in parts for limit in limits_on(total, part)]
        case tree.Compare(left, relation, tree.Constant() as constant) if left == total:
            return [(relation, constant)]
        case tree.Compare(tree.Constant() as constant, relation, right) if right == total:
            return [(tree.MIRRORED[relation], constant)]
    if subject != total:
        raise (total_in(subject) or subject).error(
            "a total is asked about alone, or compared with a constant: E[total(N(a, 7d))], "
            "P(total(T(a) <= 7d) > 30). Any arithmetic goes inside it."
        )
    return []


def _check_total(query: tree.Query, total: tree.Total) -> None:
    if query.given:
        raise query.given.error(
            'a total takes a plan, but no condition. Put the condition inside it, with "and".'
        )
    limits_on(total, query.subject)
    if inner := total_in(total.each):
        raise inner.error("this is about a whole log, where one case is meant.")
    if isinstance(total.each, tree.MarkAt):
        raise total.each.error(f"marks cannot be added up. Count one: total({total.each} = a).")
    if on_calendar(total.each):
        raise total.each.error("a deadline cannot be added up.")


def _check_action(action: tree.Planned | tree.Rate) -> None:
    if total := total_in(action):
        raise total.error("this is about a whole log, where one case is meant.")
    if isinstance(action, tree.Rate):
        factor = action.factor
        if not isinstance(factor, tree.Constant) or factor.unit or not 0 <= factor.amount <= 1e100:
            raise factor.error("a rate is multiplied by a number of 0 or more, such as 0.5.")
        return
    time = action.time
    if not isinstance(time, tree.Constant) or varies(time):
        raise time.error("a planned event takes a fixed time from now, such as 2h or 30d.")
    _check_duration(time)
    planned_values(action.event)


def planned_values(event: tree.MarkSet) -> tuple[tree.Mark, list[tree.Test]]:
    """A planned event's mark, and one `field = value` for each field that it has."""
    tests: list[tree.Test] = []
    while isinstance(event, tree.Filtered):
        test, event = event.test, event.marks
        both = isinstance(test, tree.Junction) and test.word == "and"
        for part in test.children() if both else [test]:
            if not isinstance(part, tree.Test) or part.relation != "=":
                raise part.error(
                    "a planned event has one value for each field, as in "
                    "pay[amount = 5 and team = north]."
                )
            if any(part.field == other.field for other in tests):
                raise part.error(f"{part.field} has a value already.")
            tests.append(part)
    if not isinstance(event, tree.Mark):
        raise event.error("a planned event has one mark, as in do(remind at 2h).")
    return event, tests


def _check_duration(span: tree.Constant) -> None:
    if span.unit is None or span.amount < 0:
        raise span.error("this must be a duration of 0 or more, such as 2h.")
    if span.unit in ("mo", "y") and round(span.amount * (12 if span.unit == "y" else 1), 9) % 1:
        raise span.error("the calendar counts whole months. For less, write days, as in 45d.")


def _check_operands(node: tree.Term) -> None:
    for side in node.children():
        if isinstance(side, tree.MarkAt):
            raise side.error("this is a mark, which takes no arithmetic.")
        if on_calendar(side):
            raise side.error(
                "this has no fixed length, so it takes no arithmetic. It can be a deadline or a "
                f"window, as in T(a) <= {side}."
            )


def _check_arithmetic(node: tree.Arithmetic) -> None:
    _check_operands(node)
    left, right = node.left, node.right
    if node.operator == "*" and _is_asked(left) and _is_asked(right):
        raise node.error("one side of a product must be a constant, as in 11 * N(remind).")
    if node.operator == "/" and not isinstance(right, tree.Constant):
        raise right.error(
            "a term can only be divided by a constant. For a ratio of means, write E[x] / E[y]."
        )
    times = is_time(left), is_time(right)
    if node.operator in "+-" and times[0] != times[1]:
        raise node.error(f"this mixes a time with a number. {_UNMIX}")
    if node.operator == "*" and all(times):
        raise node.error("this multiplies two times.")
    if node.operator == "/" and times == (False, True):
        raise node.error("this divides a number by a duration. Only a time can be.")


def _check_alike(term: tree.Term, other: tree.Term) -> None:
    is_span = not isinstance(other, tree.Date)
    timed = isinstance(tree.uncapped(term), tree.Time) or (is_span and isinstance(term, tree.Delay))
    if on_calendar(other) and not timed:
        delays = ", or a delay" * is_span
        raise other.error(f"this is a deadline for a time such as T(a){delays}, not for {term}.")
    term, other = tree.uncapped(term), tree.uncapped(other)
    for side in (term, other):
        if isinstance(side, tree.MarkAt):
            raise side.error(f"this is a mark. Test it without brackets, as in {side} = a.")
    if other == tree.NEVER:
        return
    what, theirs = _what(term), _what(other)
    if not isinstance(other, tree.Constant):
        if is_computed(term) or is_computed(other):
            if is_time(term) != is_time(other):
                own = isinstance(other, tree.Attribute)
                advice = f"Give it a unit: {other} * 1h." if own else _UNMIX
                raise other.error(f"this is {theirs}, but {term} is {what}. {advice}")
        elif theirs != what:
            raise other.error(
                f"this is {theirs}, but {term} is {what}. Compare τ with τ, T with T, N with N."
            )
    elif is_time(term) and other.unit is None:
        if other.at and re.fullmatch(r"\d+[-/]\d+[-/]\d+", other.at.text):
            raise other.error("a date is written year first, as in 2026-03-31.")
        raise other.error(
            f"a time needs a unit, such as {other}h or {other}min, "
            f"or {other}t for the model's own unit."
        )
    elif other.unit and not is_time(term):
        advice = ""
        if isinstance(term, tree.Tau):
            advice = f" Did you mean its time, {tree.Time(term.occurrence)}?"
        elif isinstance(term, tree.Count | tree.Aggregate):
            advice = f" To count within a time, write {replace(term, window=other)}."
        raise other.error(f"this is a duration, but {term} is {what}.{advice}")
    elif isinstance(term, tree.Tau | tree.Count):
        _check_horizon(other)


def _what(term: tree.Term) -> str:
    return _WHAT.get(type(term), "a time" if is_time(term) else "a number")


def _check_horizon(number: tree.Constant) -> None:
    if abs(number.amount) > limits.HORIZON:
        raise number.error(f"this passes the limit of {limits.HORIZON:,} events.")
