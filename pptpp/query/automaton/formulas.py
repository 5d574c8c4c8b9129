"""The automaton of a formula, or of a computed term.

A comparison of plain terms is rewritten into `<=` between terms without `min`.
"""

from typing import Any

from pptpp.query.automaton import quantities
from pptpp.query.automaton.counting import NumberAtMost
from pptpp.query.automaton.parts import Fixed, Layout, MarksIn, Part, Product
from pptpp.query.automaton.timing import Followed, Preceded, TimeAtMost, signed_occurrences
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import is_computed, is_time, varies


def formula_part(layout: Layout, formula: tree.Formula) -> Part:
    return _build(layout, formula).close(layout)


def quantity(layout: Layout, term: tree.Term) -> quantities.Quantity:
    part: quantities.Quantity
    match term:
        case tree.Time(occurrence):
            part = quantities.Timed(layout, occurrence)
        case tree.Tau() | tree.Count():
            part = quantities.Counted(layout, term)
        case tree.Aggregate():
            part = quantities.Aggregated(layout, term)
        case tree.Delay(until, since):
            return quantity(layout, tree.Arithmetic(tree.Time(until), "-", tree.Time(since)))
        case tree.Arithmetic(left, sign, right):
            part = _of_terms(quantities.Operation(layout, sign), layout, left, right)
        case tree.Coalesce(inner, otherwise):
            part = _of_terms(quantities.Coalesced(layout), layout, inner, otherwise)
        case tree.Capped(inner, cap):
            part = _of_terms(quantities.Cap(layout, cap), layout, inner)
            passed = tree.Compare(inner, ">" if varies(cap) else ">=", cap)
            sure = Fixed(layout, False) if is_computed(inner) else formula_part(layout, passed)
            part.parts = [*part.parts, sure]
        case _:
            assert isinstance(term, tree.Deadline | tree.Attribute)
            part = quantities.Known(layout, term)
    return part.close(layout)


def _of_terms(part: Any, layout: Layout, *terms: tree.Term) -> Any:
    part.parts = [quantity(layout, term) for term in terms]
    return part


def _build(layout: Layout, formula: tree.Formula) -> Part:
    match formula:
        case tree.Not(part):
            return _product(layout, (part,), sign=-1, inner_sign=1)
        case tree.Junction(word, parts):
            sign = 1 if word == "and" else -1
            return _product(layout, parts, sign=sign, inner_sign=sign)
        case tree.MarksIn():
            return MarksIn(layout, formula)
        case tree.Every():
            return (Followed if formula.direction == "followed" else Preceded)(layout, formula)
    assert isinstance(formula, tree.Compare)
    left, right = formula.left, formula.right
    fixed = all(isinstance(side, tree.Deadline) for side in (left, right))
    if is_computed(left) or is_computed(right) or (fixed and (varies(left) or varies(right))):
        return _of_terms(quantities.Comparison(layout, formula), layout, left, right)
    if simpler := _rewritten(left, formula.relation, right):
        return _build(layout, simpler)
    if isinstance(left, tree.Constant) and isinstance(right, tree.Constant):
        low, high = layout.setting.amount(left), layout.setting.amount(right)
        rounding = layout.setting.slack(high) if right.unit else 0
        return Fixed(layout, low <= high + rounding)
    if right == tree.NEVER:
        return Fixed(layout, True)
    return (TimeAtMost if is_time(left) or is_time(right) else NumberAtMost)(layout, left, right)


def _product(layout: Layout, parts: tuple[tree.Formula, ...], sign: int, inner_sign: int) -> Part:
    product = Product(layout, sign, inner_sign)
    product.parts = [formula_part(layout, part) for part in parts]
    return product


def _rewritten(left: tree.Term, relation: str, right: tree.Term) -> tree.Formula | None:
    def at_most(low: tree.Term, high: tree.Term) -> tree.Compare:
        return tree.Compare(low, "<=", high)

    match left, relation, right:
        case _, ">=", _:
            return at_most(right, left)
        case _, ">", _:
            return tree.Not(at_most(left, right))
        case _, "<", _:
            return tree.Not(at_most(right, left))
        case _, "=", _:
            return tree.join("and", [at_most(left, right), at_most(right, left)])
        case _, "!=", _:
            return tree.Not(tree.Compare(left, "=", right))
        case tree.Capped(term, cap), _, _:
            return tree.join("or", [at_most(term, right), at_most(cap, right)])
        case _, _, tree.Capped(term, cap):
            return tree.join("and", [at_most(left, term), at_most(left, cap)])
        case tree.NEVER, _, tree.Time() | tree.Delay():
            occurrences = signed_occurrences(right)
            return tree.join("or", [at_most(left, tree.Tau(key)) for key, _ in occurrences])
    return None
