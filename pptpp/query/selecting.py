"""Which events a set of the query holds, by their marks and by its filters."""

import operator
from collections.abc import Iterable, Mapping

import numpy as np

from pptpp.query.setting import ROUNDING, Setting
from pptpp.query.syntax import tree

RELATIONS = {"<": operator.lt, "<=": operator.le, "=": operator.eq, "!=": operator.ne}
RELATIONS |= {">": operator.gt, ">=": operator.ge}


class Selector:
    """Tests the events that have these marks, and these values of `fields` as a log holds them."""

    def __init__(self, setting: Setting, mark: np.ndarray, fields: Mapping[str, np.ndarray]):
        self._setting, self._slot, self._fields = setting, setting.slots[mark], fields
        self._lets: dict[str, np.ndarray] = {}
        for name, marks in setting.lets.items():
            if setting.has_filter(marks):
                self._lets[name] = self(marks)

    def __call__(self, marks: tree.MarkSet) -> np.ndarray:
        """bool [events]."""
        if not self._setting.has_filter(marks):
            return self._setting.slots_in(marks)[self._slot]
        match marks:
            case tree.Filtered(inner, test):
                return self(inner) & passes(self._setting, test, self._fields)
            case tree.AllBut(others):
                return ~self(others)
            case tree.OneOf(items):
                return np.any([self(item) for item in items], axis=0)
        assert isinstance(marks, tree.Named)
        return self._lets[marks.name]


def passes(setting: Setting, test: tree.Formula, fields: Mapping[str, np.ndarray]) -> np.ndarray:
    match test:
        case tree.Not(part):
            return ~passes(setting, part, fields)
        case tree.Junction(word, parts):
            each = [passes(setting, part, fields) for part in parts]
            return np.all(each, axis=0) if word == "and" else np.any(each, axis=0)
    assert isinstance(test, tree.Test)
    own, values = fields[test.field.name], setting.values(test)
    present = ~np.isnan(own) if setting.fields[test.field.name] is float else own >= 0
    if test.relation in RELATIONS:
        return present & RELATIONS[test.relation](own, values[0])
    return present & (np.isin(own, values) == (test.relation == "in"))


def meets(sums: np.ndarray, limits: Iterable[tuple[str, float]]) -> np.ndarray:
    """Whether `sums` meet each (relation, constant). One that is off by rounding equals it."""
    holds = np.ones(np.shape(sums), bool)
    for relation, constant in limits:
        near = np.isclose(sums, constant, rtol=ROUNDING, atol=ROUNDING * (constant == 0))
        holds &= RELATIONS[relation](np.where(near, constant, sums), constant)
    return holds
