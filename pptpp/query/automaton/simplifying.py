"""Comparisons that need no registers are rewritten, so that the graph decides them early."""

from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import combined, is_computed


def simplified(query: tree.Query) -> tree.Query:
    """
    >>> from pptpp.query import parse
    >>> print(simplified(parse("max(a.size, 7d) >= 6 and T(b) / 1h < 5")))
    N(a[size >= 6], 7d) >= 1 and T(b) < 5h
    """
    return query.mapped(_simpler) if any(map(is_computed, query.walk())) else query


def _simpler(node: tree.Node) -> tree.Node:
    match node:
        case tree.Compare(tree.Constant() as limit, relation, term) if is_computed(term):
            return _simpler(tree.Compare(term, tree.MIRRORED[relation], limit))
        case tree.Compare(_, _, tree.NEVER):
            return node
        case tree.Compare(
            tree.Arithmetic(time, "/", tree.Constant(amount, str()) as each),
            relation,
            tree.Constant() as limit,
        ) if amount > 0 and not is_computed(time):
            return tree.Compare(time, relation, combined(limit, "*", each))
        case tree.Compare(tree.Aggregate() as term, relation, tree.Constant() as limit):
            value = tree.Value(str(limit), at=limit.at)
            if term.how == "first":
                return _first(term, relation, value)
            if term.how in ("max", "min"):
                return _extreme(term, relation, value)
    return node


def _some(count: tree.Count) -> tree.Formula:
    return tree.Compare(count, ">=", tree.Constant(1.0))


def _first(term: tree.Aggregate, relation: str, value: tree.Value) -> tree.Formula:
    """A value that passes comes before any that fails, and within the window."""
    passing, failing = (term.where(each, value) for each in (relation, tree.NEGATED[relation]))
    hit, miss = (tree.Tau(tree.Match((count.marks,))) for count in (passing, failing))
    return tree.join("and", [tree.Compare(hit, "<", miss), *[_some(passing)] * bool(term.window)])


def _extreme(term: tree.Aggregate, relation: str, value: tree.Value) -> tree.Formula:
    """One value beyond the limit settles it; without one, it takes a value that passes."""
    outwards = ">" if term.how == "max" else "<"
    passing = _some(term.where(relation, value))
    if relation[0] == outwards:
        return passing
    if relation == "!=":
        level = tree.join("or", [tree.Not(passing), _some(term.where("=", value))])
        return tree.join("or", [_some(term.where(outwards, value)), tree.Not(level)])
    beyond = outwards if relation == "=" else tree.NEGATED[relation]
    return tree.join("and", [passing, tree.Not(_some(term.where(beyond, value)))])
