"""The marks, fields and unit that a query implies, for explaining it without a model."""

from typing import Any

from pptpp.query.automaton.labels import OTHER, OTHER_LEVEL
from pptpp.query.deadlines import dated_part
from pptpp.query.syntax import tree
from pptpp.units import SECONDS


def implied_marks(query: tree.Query) -> list[str]:
    named = [node.name for node in query.walk() if isinstance(node, tree.Mark)]
    return list(dict.fromkeys([*named, OTHER]))


def implied_unit(query: tree.Query) -> str | None:
    units = [node.unit for node in query.walk() if isinstance(node, tree.Constant) and node.unit]
    plain = "t" in units and not dated_part(query)
    return next((name for name in units if name in SECONDS), None if plain else "h")


def implied_fields(query: tree.Query) -> dict[str, Any]:
    """A field is a category if the query compares it with anything but a number."""
    nodes = list(query.walk())
    values: dict[str, list[str]] = {n.name: [] for n in nodes if isinstance(n, tree.Field)}
    for node in nodes:
        if isinstance(node, tree.Test):
            values[node.field.name] += [value.text for value in node.values]
    return {
        name: float if all(map(tree.NUMERAL.fullmatch, own)) else (*dict.fromkeys(own), OTHER_LEVEL)
        for name, own in values.items()
    }
