"""Events that a query treats alike are one class, so that cost does not grow with their variety."""

import math
from collections.abc import Iterable

import numpy as np

from pptpp.query.selecting import Selector, passes
from pptpp.query.setting import Setting
from pptpp.query.syntax import limits, tree


class Classes:
    """Each field that `query` names is split into cells, within which no filter can tell apart.

    `splits` has, for a number, sorted `edges`: cell i is edges[i-1] < x <= edges[i]. For a category
    it has each level's cell. One more cell, the last, is for a missing value. `samples` has a value
    from each cell. `of_event` is [marks, *cells]; `of_mark` joins marks that are always alike.
    """

    def __init__(self, query: tree.Query, setting: Setting) -> None:
        sets = _sets_used(query)
        roots: list[tree.Node] = [*sets, *query.lets]
        tests = [node for root in roots for node in root.walk() if isinstance(node, tree.Test)]
        self.splits: dict[str, np.ndarray] = {}
        self.samples: dict[str, np.ndarray] = {}
        for name, kind in setting.fields.items():
            if own := [test for test in tests if test.field.name == name]:
                split = _split_number if kind is float else _split_category
                self.splits[name], self.samples[name] = split(setting, own)
        shape = [len(sample) for sample in self.samples.values()]
        cells, marks = math.prod(shape), len(setting.slots)
        if tests and cells > (most := min(limits.CELLS, limits.CELLS_BY_MARK // marks)):
            raise tests[-1].error(
                f"the filters tell {cells:,} combinations of values apart, which passes the limit "
                f"of {most:,}. Use fewer fields or thresholds in one query."
            )

        # One event stands for each cell of each named mark, and of the first of the other marks.
        _, first, slot = np.unique(setting.slots, return_index=True, return_inverse=True)
        mark = np.sort(first).repeat(cells)
        grid = np.meshgrid(first, *self.samples.values(), indexing="ij")[1:]
        fields = {name: values.ravel() for name, values in zip(self.samples, grid, strict=True)}
        group, chosen = _groups(map(Selector(setting, mark, fields), sets), len(mark))
        rows, row = group.reshape(-1, cells), np.argsort(np.argsort(first))[slot]
        self.of_event = rows[row].reshape(marks, *shape)
        alike = np.unique(rows, axis=0, return_inverse=True)[1].ravel() if cells > 1 else group
        self.of_mark = _in_order(alike)[0][row]
        self.count = len(chosen)
        own_fields = {name: values[chosen] for name, values in fields.items()}
        # Which classes a set of the query holds: bool [classes].
        self.members = Selector(setting, mark[chosen], own_fields)


def _sets_used(node: tree.Node) -> list[tree.MarkSet]:
    if isinstance(node, tree.MarkSet):
        return [node]
    if isinstance(node, tree.Aggregate):
        node = node.count
    below = (child for child in node.children() if not isinstance(child, tree.Let))
    return [marks for child in below for marks in _sets_used(child)]


def _groups(masks: Iterable[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Groups of the items that all `masks` treat alike, as `_in_order` gives them."""
    group = np.zeros(size, np.int64)
    for mask in masks:
        group = np.unique(2 * group + mask, return_inverse=True)[1]
    return _in_order(group)


def _in_order(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`labels` numbered afresh in order of appearance, and where each first appears."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse].astype(np.int64), np.sort(first)


def _split_number(setting: Setting, tests: list[tree.Test]) -> tuple[np.ndarray, np.ndarray]:
    each = []
    for test in tests:
        values = setting.values(test)
        each += [values] * (test.relation not in ("<", ">="))
        each += [np.nextafter(values, -np.inf)] * (test.relation not in ("<=", ">"))
    edges = np.unique(np.concatenate(each))
    above = np.nextafter(edges[-1], np.inf) if len(edges) else 0.0
    return edges, np.append(edges, [above, np.nan])


def _split_category(setting: Setting, tests: list[tree.Test]) -> tuple[np.ndarray, np.ndarray]:
    name = tests[0].field.name
    levels = {name: np.arange(len(setting.fields[name]))}
    cell, first = _groups((passes(setting, test, levels) for test in tests), len(levels[name]))
    return cell, np.append(first, -1)
