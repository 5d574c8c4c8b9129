"""What a query must satisfy beyond its grammar, whatever the model: like against like, and size."""

from pptpp.query.syntax import limits, tree

_WHAT = {tree.Tau: "an event's number", tree.Count: "a count"}


def is_time(term: tree.Node) -> bool:
    return isinstance(term, tree.Term) and isinstance(tree.uncapped(term), tree.Time | tree.Delay)


def speaks_of_time(node: tree.Node) -> bool:
    duration = isinstance(node, tree.Constant) and node.unit is not None
    return duration or isinstance(node, tree.Time | tree.Delay)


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


def check_rules(query: tree.Query) -> None:
    check_size(query)
    if isinstance(query.subject, tree.Constant):
        raise query.subject.error("a constant is not a question. A query looks like τ(a) <= 3.")
    if isinstance(query.subject, tree.MarkAt) and query.kind != "distribution":
        raise query.subject.error(f"a mark has no {query.kind}. Ask for {query.subject} alone.")
    conditions = 0
    for node in query.walk():
        conditions += isinstance(node, tree.Compare | tree.MarksIn | tree.Every)
        if conditions > limits.CONDITIONS:
            raise node.error(f"this passes the limit of {limits.CONDITIONS} conditions a query.")
        match node:
            case tree.Compare(tree.Constant(), _, tree.Constant()):
                raise node.error("this compares two constants. One side must be τ, T or N.")
            case tree.Compare(tree.Constant() as other, _, term) | tree.Compare(term, _, other):
                _check_alike(term, other)
            case tree.Capped(term, cap):
                _check_alike(term, cap)
            case tree.Count(_, tree.Constant(_, None) as events):
                whole(events, 0)
            case (
                tree.Count(_, tree.Constant() as span) | tree.Every(within=tree.Constant() as span)
            ):
                if span.unit is None or span.amount < 0:
                    raise span.error("this must be a duration of 0 or more, such as 2h.")
            case tree.Match(pattern) if len(pattern) > limits.PATTERN:
                raise node.error(f"this passes the limit of {limits.PATTERN} sets in a pattern.")


def _check_alike(term: tree.Term, other: tree.Term) -> None:
    term, other = tree.uncapped(term), tree.uncapped(other)
    for side in (term, other):
        if isinstance(side, tree.MarkAt):
            raise side.error(f"this is a mark. Test it without brackets, as in {side} = a.")
    what = _WHAT.get(type(term), "a time")
    if other == tree.NEVER:
        return
    if not isinstance(other, tree.Constant):
        if (theirs := _WHAT.get(type(other), "a time")) != what:
            raise other.error(
                f"this is {theirs}, but {term} is {what}. Compare τ with τ, T with T, N with N."
            )
    elif is_time(term) and other.unit is None:
        raise other.error(
            f"a time needs a unit, such as {other}h or {other}min, "
            f"or {other}t for the model's own unit."
        )
    elif other.unit and isinstance(term, tree.Tau):
        raise other.error(
            f"this is a duration, but {term} is {what}. "
            f"Did you mean its time, {tree.Time(term.occurrence)}?"
        )
    elif other.unit and isinstance(term, tree.Count):
        raise other.error(
            f"this is a duration, but {term} is {what}. "
            f"To count within a time, write {tree.Count(term.marks, other)}."
        )
    elif other.unit is None:
        _check_horizon(other)


def _check_horizon(number: tree.Constant) -> None:
    if abs(number.amount) > limits.HORIZON:
        raise number.error(f"this passes the limit of {limits.HORIZON:,} events.")
