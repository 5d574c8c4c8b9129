"""Warnings about queries that may not say what their author meant."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from pptpp.query.compiled import Compiled
from pptpp.query.explanation.examples import Example, futures, verdict_text
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import is_computed, may_be_missing

_DELAYS_CHECKED = 4

Compiler = Callable[[tree.Query], Compiled]


def traps(compiled: Compiled, examples: list[Example], compiler: Compiler) -> list[str]:
    query = compiled.query

    def witness(*parts: tree.Formula) -> Example | None:
        """A future in which all of `parts` hold."""
        formula = tree.join("and", parts)
        graph = compiler(
            replace(query, kind="probability", subject=formula, given=None, plan=None)
        ).graph
        return next((each for each in futures(graph, True) if each.outcome == 1), None)

    found = [*_constant(compiled, examples), *_late_plans(compiled), *_field_traps(query)]
    given = [query.given] if query.given else []
    literals = [*(_delays(query.given, []) if query.given else ())]
    if isinstance(query.subject, tree.Formula):
        literals[:0] = _delays(query.subject, given)
    else:
        found += _term_traps(query, partial(witness, *given))
    for written, meant, context in literals[:_DELAYS_CHECKED]:
        found += _delay_traps(written, meant, partial(witness, meant, *context))
    return list(dict.fromkeys(found))


def _constant(compiled: Compiled, examples: list[Example]) -> Iterator[str]:
    graph = compiled.graph
    verdicts = {verdict_text(graph, example) for example in examples} - {"left out"}
    outcomes = (graph.decided & graph.given).nonzero()[0]
    if graph.deferred.any():
        return
    if graph.complete and not len(outcomes):
        yield "The condition is always false, so this has no answer. Look for parts that clash."
    elif graph.complete and len(outcomes) == 1 and graph.plus[outcomes[0]] < 0 and verdicts:
        verdict = verdicts.pop()
        advice = {
            "false": ' Look for parts that clash, or an "and" meant as "or".',
            "true": ' Look for parts that cover every case, or an "or" meant as "and".',
        }
        where = " where the condition holds" * compiled.conditional
        yield f"This is always {verdict}{where}, whatever the model.{advice.get(verdict, '')}"
    elif compiled.measure == "truth" and len(verdicts) == 1 and _searched_in_full(compiled):
        verdict = verdicts.pop()
        yield f"Every short future that was tried makes this {verdict}; it may be always {verdict}."


def _searched_in_full(compiled: Compiled) -> bool:
    """A graph with a long horizon has outcomes that no short future reaches."""
    graph = compiled.graph
    events = 0.0
    for node in compiled.query.walk():
        match node:
            case tree.Constant(size, None) | tree.MarksIn(_, size) | tree.Match(_, size):
                events += size if size < math.inf else 0
    if graph.by_case:
        return False
    small = graph.size < 200 if graph.complete else events < 12
    return small and (graph.can_end or graph.horizon[graph.start] < math.inf)


def _late_plans(compiled: Compiled) -> Iterator[str]:
    """Planned events that come after a deadline which decides the query."""
    graph, plan = compiled.graph, compiled.query.plan
    if plan is None or compiled.scope == "case":
        return
    decides = graph.decided[graph.timeout[graph.start]] & ~graph.timer_weights.any(axis=1)
    # An event that comes late settles T(end) by coming at all.
    if any(isinstance(node, tree.End) for node in compiled.query.walk()):
        return
    deadline = graph.timer_offset[decides].min(initial=math.inf)
    for action in plan.actions:
        if isinstance(action, tree.Planned) and graph.setting.amount(action.time) > deadline:
            yield f"{action} comes after the query's deadline, so it changes nothing."


def _field_traps(root: tree.Node, negated: bool = False) -> Iterator[str]:
    match root:
        case tree.AllBut(tree.Filtered(marks, test)) if marks != tree.Anything():
            yield (
                f"{root} also holds every event that is not {marks}. "
                f"You may mean {tree.Filtered(marks, tree.Not(test))}."
            )
        case tree.Compare(tree.Constant() as limit, relation, term) if may_be_missing(term):
            yield from _field_traps(tree.Compare(term, tree.MIRRORED[relation], limit), negated)
            return
        case tree.Compare(tree.Aggregate("max" | "min" as how) as term, relation, limit):
            # "No value passes the limit" sounds true of no values at all.
            inwards = relation[0] == ("<" if how == "max" else ">")
            if inwards and isinstance(limit, tree.Constant):
                opposite = replace(root, relation=tree.NEGATED[relation])
                written, meant = (
                    (tree.Not(root), opposite) if negated else (root, tree.Not(opposite))
                )
                yield (
                    f"{written} is {str(negated).lower()} when no event has the value, since "
                    f"{term} is then missing. You may mean {meant}."
                )
    for child in root.children():
        yield from _field_traps(child, negated != isinstance(root, tree.Not))


def _delays(
    formula: tree.Formula, context: list[tree.Formula], negated: bool = False
) -> Iterator[tuple[tree.Compare, tree.Compare, list[tree.Formula]]]:
    """Each delay against a duration: as written, as it bears on the whole, and when it matters."""
    match formula:
        case tree.Not(part):
            yield from _delays(part, context, not negated)
        case tree.Junction(word, parts):
            for part in parts:
                others = [p if word == "and" else tree.Not(p) for p in parts if p is not part]
                yield from _delays(part, context + others, negated)
        case tree.Compare(tree.Constant() as limit, relation, tree.Delay() as delay):
            yield from _delays(
                tree.Compare(delay, tree.MIRRORED[relation], limit), context, negated
            )
        case tree.Compare(tree.Delay(), relation, tree.Constant(_, str())):
            meant = replace(formula, relation=tree.NEGATED[relation]) if negated else formula
            yield formula, meant, context


Witness = Callable[[tree.Formula], Example | None]


def _delay_traps(written: tree.Compare, meant: tree.Compare, witness: Witness) -> Iterator[str]:
    delay, limit = meant.left, meant.right
    assert isinstance(delay, tree.Delay) and isinstance(limit, tree.Constant)
    shown = str(written) if meant == written else f"not {written}"
    zero = replace(limit, amount=0.0)
    if limit.amount > 0 and (example := witness(tree.Compare(delay, "<", zero))):
        fixes = [f"{zero} <= {meant}"]
        if isinstance(delay.until, tree.Match):
            forwards = replace(delay, until=delay.until.following(delay.since))
            fixes.insert(0, str(replace(meant, left=forwards)))
        yield (
            f"{shown} also holds when {delay.until} came first, since the delay is then negative "
            f"({example.text}). You may mean {', or '.join(fixes)}."
        )
    start = tree.Tau(delay.since)
    if example := witness(tree.Compare(start, "=", tree.NEVER)):
        yield (
            f"{shown} also holds when {delay.since} never came, since the delay is then never "
            f"({example.text}). You may mean {start} < never and {meant}, "
            f"or P({meant} | {start} < never)."
        )


def _term_traps(query: tree.Query, witness: Witness) -> Iterator[str]:
    term = query.subject
    assert isinstance(term, tree.Term)
    inner = tree.uncapped(term)
    if isinstance(inner, tree.Delay) and witness(tree.Compare(inner, "<", tree.Constant(0, "t"))):
        assert isinstance(inner.until, tree.Match)
        forwards = replace(inner, until=inner.until.following(inner.since))
        yield f"{inner} is negative when {inner.until} comes first. You may mean {forwards}."
    can_be_never = not is_computed(term) or any(
        isinstance(node, tree.Tau | tree.Time | tree.Delay) for node in term.walk()
    )
    if query.kind == "mean" and can_be_never and witness(tree.Compare(term, "=", tree.NEVER)):
        yield (
            f"The mean is infinite if {term} can be never. You may mean "
            f"E[{term} | {term} < never], or median({term}), or a cap with min."
        )
