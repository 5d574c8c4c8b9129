"""XES (IEEE 1849), the XML format of process mining.

An event's attributes are columns under their own keys, and a trace's under "case:" and its key.
"""

from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

import pyarrow as pa

from pptpp.errors import Error, quoted
from pptpp.events.read.formats.files import blocks
from pptpp.events.values.table import Table

_CASE, _TIME, _MARK = "case:concept:name", "time:timestamp", "concept:name"
_LOG, _TRACE, _EVENT = 1, 2, 3


def read(path: Path) -> Table:
    """A row for each event of each trace."""
    found = _Collector()
    try:
        for block in blocks(path):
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
    roles |= {role: key for role, key in (("time", _TIME), ("mark", _MARK)) if key in columns}
    return Table.of(
        pa.table(columns), lambda row: f"line {found.lines[row]}", roles=roles, cases=found.ids
    )


def _column(values: dict[int, str], length: int) -> pa.Array:
    return pa.array(map(values.get, range(length)), pa.string(), size=length)


@dataclass
class _Collector:
    """The attributes met so far, by key and then by the number of their trace or event."""

    traces: dict[str, dict[int, str]] = field(default_factory=dict)
    events: dict[str, dict[int, str]] = field(default_factory=dict)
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
        elif tag.rpartition(":")[2] == ("log", "trace", "event")[self.inside]:
            self.inside += 1
            if self.inside == _EVENT:
                self.owner.append(len(self.ids))
                self.lines.append(self.parser.CurrentLineNumber)
        elif self.inside == _TRACE and "key" in fields and "value" in fields:
            self.traces.setdefault(fields["key"], {})[len(self.ids)] = fields["value"]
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
