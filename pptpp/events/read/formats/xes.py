"""XES (IEEE 1849), the XML format of process mining.

An event's attributes are columns under their own keys, and a trace's under "case:" and its key.
A classifier, which names the keys that tell kinds of event apart, is a column under its name.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import reduce
from xml.parsers import expat

import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import Error, quoted
from pptpp.events.read.formats.files import File
from pptpp.events.values.table import Table

_CASE, _TIME, _MARK = "case:concept:name", "time:timestamp", "concept:name"
_LIFECYCLE = "lifecycle:transition"
_LOG, _TRACE, _EVENT = 1, 2, 3
_MOST_CODES = 200


def read(file: File) -> Table:
    """A row for each event of each trace."""
    found = _Collector()
    try:
        for block in file.blocks():
            found.parser.Parse(block, False)
        found.parser.Parse(b"", True)
    except (expat.ExpatError, LookupError, ValueError) as fault:
        raise Error(f"it is not XES, or is cut short or damaged ({fault}).") from None
    if not found.lines:
        raise Error("it has no events.")
    owner = pa.array(found.owner)
    columns = {
        f"case:{key}": _column(values, len(found.ids)).take(owner)
        for key, values in found.traces.items()
    }
    columns |= {key: _column(values, len(owner)) for key, values in found.events.items()}
    columns[_CASE] = pa.array(found.ids).take(owner)
    roles: dict[str, str | bool] = {"case": _CASE}
    if _TIME in columns or not found.keys["date"] & found.events.keys():
        roles["time"] = _TIME in columns and _TIME
    if mark := _classify(columns, found.classifiers):
        roles["mark"] = mark
    for key in found.keys["string"] & columns.keys() - {_CASE}:
        columns[key] = _as_codes(columns[key])
    return Table.of(
        pa.table(columns),
        lambda row: f"line {found.lines[row]}",
        roles=roles,
        cases=found.ids,
        sparse=True,
    )


def _classify(columns: dict[str, pa.Array], classifiers: dict[str, str]) -> str | None:
    """Add a column for each classifier, and name the column of marks.

    That is the first classifier with `concept:name` in it, or else the first. The lifecycle is
    left out of each, since `lifecycle=` settles it.
    """
    usable = {}
    for name, listed in classifiers.items():
        keys = [listed] if listed in columns else re.findall(r"'[^']+'|\S+", listed)
        keys = [key.strip("'") for key in keys if key != _LIFECYCLE]
        if keys and all(key in columns for key in keys):
            name = f"{name} (classifier)" if name in columns and [name] != keys else name
            parts = (columns[key] for key in keys)
            columns[name] = reduce(_join, parts)
            usable[name] = keys
    best = min(usable, key=lambda name: _MARK not in usable[name], default=None)
    if _MARK in columns and (best is None or columns[best].equals(columns[_MARK])):
        return _MARK
    return best


def _join(first: pa.Array, second: pa.Array) -> pa.Array:
    return pc.coalesce(pc.binary_join_element_wise(first, second, "+"), first, second)


def _as_codes(column: pa.Array) -> pa.Array:
    """A `<string>` as a category, even if it is all digits.

    Some writers give every attribute that type, so one with many values of unequal length is left
    to be told by its values, as in a CSV file.
    """
    codes = column.dictionary_encode()
    lengths = pc.utf8_length(codes.dictionary)
    return column if len(lengths) > _MOST_CODES and len(lengths.unique()) > 1 else codes


def _column(values: dict[int, str], length: int) -> pa.Array:
    return pa.array(map(values.get, range(length)), pa.string(), size=length)


@dataclass
class _Collector:
    """The attributes met so far, by key and then by the number of their trace or event.

    `keys` holds the names of the columns that were met under each type, such as "date".
    """

    traces: dict[str, dict[int, str]] = field(default_factory=dict)
    events: dict[str, dict[int, str]] = field(default_factory=dict)
    keys: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    classifiers: dict[str, str] = field(default_factory=dict)
    ids: list[str] = field(default_factory=list)
    seen: set[str] = field(default_factory=set)
    owner: list[int] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    depth: int = 0
    inside: int = 0

    def __post_init__(self) -> None:
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._open
        self.parser.EndElementHandler = self._close
        self.parser.EntityDeclHandler = self._refuse

    def _open(self, tag: str, fields: dict[str, str]) -> None:
        self.depth += 1
        if self.depth != self.inside + 1:
            return
        if self.inside == _EVENT:
            if "key" in fields and "value" in fields:
                self.events.setdefault(fields["key"], {})[len(self.lines) - 1] = fields["value"]
                self.keys[tag].add(fields["key"])
        elif tag.rpartition(":")[2] == ("log", "trace", "event")[self.inside]:
            self.inside += 1
            if self.inside == _EVENT:
                self.owner.append(len(self.ids))
                self.lines.append(self.parser.CurrentLineNumber)
        elif self.inside == _TRACE and "key" in fields and "value" in fields:
            self.traces.setdefault(fields["key"], {})[len(self.ids)] = fields["value"]
            self.keys[tag].add(f"case:{fields['key']}")
        elif self.inside == _LOG and tag == "classifier" and fields.get("scope") != "trace":
            self.classifiers[fields.get("name", "classifier")] = fields.get("keys", "")
        elif self.inside == _LOG and tag == "event":
            raise Error(f"the event on line {self.parser.CurrentLineNumber} is in no trace.")

    def _close(self, tag: str) -> None:
        if self.depth == self.inside:
            if self.inside == _TRACE:
                self._name_trace()
            self.inside -= 1
        self.depth -= 1

    def _name_trace(self) -> None:
        given = self.traces.get("concept:name", {}).get(len(self.ids), "").strip()
        name = given or f"(trace {len(self.ids) + 1})"
        if name in self.seen:
            raise Error(
                f"the trace that ends on line {self.parser.CurrentLineNumber} has the name "
                f"{quoted(name)}, as an earlier one has. Each case needs a name of its own."
            )
        self.seen.add(name)
        self.ids.append(name)

    def _refuse(self, name: str, *_: object) -> None:
        raise Error(f"it declares the XML entity {quoted(name)}, and entities are not expanded.")
