"""Which columns hold the case, the time and the mark.

A column is chosen by its name. Where two fit equally, or where one that was passed over could
well be the case or the mark, the user is asked: a wrong guess would give wrong answers silently.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import Error, quoted, suggestion
from pptpp.events.values.numerals import is_number, present
from pptpp.events.values.table import HEAD_ROWS, BadValue, Table, flags
from pptpp.events.values.times import DURATION, read_times

Choice = str | bool | None

# Each role's names, best first, as `_key` writes them. Names in one string are equally good.
_NAMES = {
    "case": (
        "case caseconceptname",
        "trace sequence seq processinstance instance fall vorgang cas caso zaak dossier",
        "ticket issue incident order claim application request session journey episode encounter "
        "admission visit stay conversation job loan invoice shipment run series stream",
        "patient customer user client account subject person visitor member student employee "
        "player entity device machine asset kunde cliente",
        "id key",
    ),
    "time": (
        "time timetimestamp timestamp eventtime eventtimestamp datetime t ts zeitstempel",
        "completetimestamp completetime endtime endtimestamp completedat occurredat eventdate "
        "timesincestart",
        "date when at datum zeit zeitpunkt fecha horodatage",
    ),
    "mark": (
        "mark conceptname activity eventtype typeevent eventname aktivitat activite actividad",
        "event action task step operation ereignis evenement evento",
        "type status state stage kind label category",
    ),
}
_SUFFIXES = {
    "case": ("", "id", "key", "number", "no", "nr", "num", "ref", "idx", "uuid", "name"),
    "time": ("", "utc", "s", "ms", "sec", "seconds", "min", "minutes", "h", "hours", "days"),
    "mark": ("", "name", "type", "label", "code", "id"),
}
_ID = re.compile(r"(?i:(^|[\W_])(id|key)$|^id[\W_])|[a-z]I[Dd]$")
_CLOCKS = ("timeofday", "clock", "hour", "uhrzeit", "heure", "hora", "ora", "tijd")
_RANKS = {
    role: {
        key: (tier, position)
        for tier, stems in reversed(list(enumerate(tiers)))
        for position, suffix in enumerate(_SUFFIXES[role])
        for stem in stems.split()
        for key in (stem + suffix, suffix + stem if suffix == "id" else stem + suffix)
    }
    for role, tiers in _NAMES.items()
}
# The id of an event numbers the rows far more often than it names their kind.
_RANKS["mark"]["eventid"] = (len(_NAMES["mark"]), 0)


@dataclass(frozen=True)
class Columns:
    """The chosen names. `time` is empty without time, and has two for a date and a time of day."""

    case: str | None
    time: tuple[str, ...]
    mark: str | None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(n for n in (self.case, *self.time, self.mark) if n is not None))


def rank(name: str, role: str) -> tuple[int, int] | None:
    """How well a column's name fits a role, lower being better; None if it does not."""
    return _RANKS[role].get(_key(name))


def find(name: object, names: Sequence[str], purpose: str) -> str:
    """The column that a user means by `name`, whatever its letter case and blanks."""
    wanted = str(name)
    matches = (
        [n for n in names if n == wanted]
        or [n for n in names if _key(n) == _key(wanted)]
        or [n for n in names if n.startswith("case:") and _key(n[5:]) == _key(wanted)]
    )
    if len(matches) != 1:
        raise Error(
            f"there is no column {quoted(wanted)} for {purpose}.{suggestion(wanted, names)} "
            f"The columns are {_listed(names)}."
        )
    return matches[0]


def choose(
    table: Table, case: Choice, time: Choice | Sequence[str], mark: Choice, aside: Sequence[str]
) -> Columns:
    """Settle each role that is None; False means no such column. Columns `aside` are in use."""
    head, names = table.head, table.head.column_names
    chosen: dict[str, list[str]] = {}
    for role, given in (("case", case), ("time", time), ("mark", mark)):
        if given is not None and given is not True:
            several = given if role == "time" and isinstance(given, list | tuple) else [given]
            chosen[role] = (
                [] if given is False else [find(n, names, f"the {role}") for n in several]
            )

    def free() -> list[str]:
        return [n for n in names if all(n not in taken for taken in chosen.values())]

    if "time" not in chosen:
        chosen["time"] = _time(head, [name for name in free() if name not in aside] or free())
        if _holds_dates(pa.chunked_array([chosen["time"][:1]])):
            raise Error("it has no header. Add a first row that names the columns.")
    for role in ("mark", "case"):
        if role not in chosen and (best := _by_name(head, free(), role)):
            chosen[role] = [best]
    labels = [name for name in free() if name not in aside and _holds_labels(head[name])]
    if "mark" not in chosen and labels:
        raise _undecided("mark", labels)
    if "case" not in chosen:
        ids = [name for name in free() if _ID.search(name) and name not in aside]
        # Where many cases run at once, an id may first repeat far down the file.
        longer = head.num_rows == HEAD_ROWS
        ids = [n for n in ids if n in labels or (longer and _holds_labels(table.load([n])[n]))]
        if len(ids) != 1 and (ids or labels):
            raise _undecided("case", ids or labels)
        chosen["case"] = ids
    case_name, mark_name = (next(iter(chosen.get(role, [])), None) for role in ("case", "mark"))
    return Columns(case_name, tuple(chosen["time"]), mark_name)


def _by_name(head: pa.Table, names: list[str], role: str) -> str | None:
    ranks = {name: fit for name in names if (fit := rank(name, role))}
    for name in list(ranks):
        # Such a column numbers the rows, unless its name leaves no doubt.
        if _key(name) in ("id", "key", "eventid", "seq") and not _holds_labels(head[name]):
            del ranks[name]
    if not ranks:
        return None
    best = min(ranks, key=ranks.__getitem__)
    rivals = [name for name in ranks if ranks[name] == ranks[best]]
    if role == "case" and ranks[best][0] > 1:
        # An order and an invoice are rivals; the id and the name of one order are not.
        alike = [name for name in ranks if ranks[name][0] == ranks[best][0]]
        rivals += [n for n in alike if n not in rivals and _key(n)[:4] != _key(best)[:4]]
    if len(rivals) > 1:
        raise _undecided(role, rivals)
    return best


def _time(head: pa.Table, names: list[str]) -> list[str]:
    dates = [name for name in names if _holds_dates(head[name])]
    clocks = [name for name in names if _holds_clock(head[name])]
    named = _by_name(head, [name for name in names if name not in clocks], "time")
    day = named if named in dates else dates[0] if len(dates) == 1 and not named else None
    if day and _whole_days(head[day]):
        twins = (*_CLOCKS, _key(day).replace("date", "time"))
        if hours := [name for name in clocks if rank(name, "time") or _key(name) in twins]:
            return [day, hours[0]]
    if named and (named in dates or not dates):
        return [named]
    hinted = [name for name in names if re.search("(?i)time|date|[ _]at$", name)]
    candidates = [*dates, named] if named else dates or hinted or clocks
    if len(candidates) != 1:
        raise _undecided("time", candidates or names)
    return candidates


def _undecided(role: str, names: Sequence[str]) -> Error:
    return Error(
        f"cannot tell which column holds the {role}, among {_listed(names)}. Name it with "
        f"{role}= (--{role}-column), or say that there is none with {role}=False (--no-{role})."
    )


def _values(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        return pa.chunked_array([], pa.string())
    return present(column).drop_null()


def _holds_labels(column: pa.ChunkedArray) -> bool:
    """Whether values repeat, and are words or whole numbers."""
    values = _values(column)
    measured = is_number(values) & flags(pc.match_substring_regex(values, r"[.,]\d*[1-9]"))
    repeats = len(values.unique()) < len(values)
    return repeats and not measured.any() and not _holds_dates(column)


def _holds_clock(column: pa.ChunkedArray) -> bool:
    values = _values(column)
    pattern = DURATION + r"|(?i)^\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m|Z|[+-]\d\d:?\d\d)?$"
    return len(values) > 0 and flags(pc.match_substring_regex(values, pattern)).mean() > 0.5


def _holds_dates(column: pa.ChunkedArray) -> bool:
    values = _values(column)[:50]
    pattern = (
        r"(?i)\d[-/.]\d\d?[-/.]\d\d|\d[-/ .]*[a-z]{3,9}[-/ ,.]*\d\d|^[a-z]{3,9}\.? \d+\w*,? \d{4}"
    )
    if not len(values) or flags(pc.match_substring_regex(values, pattern)).mean() <= 0.5:
        return False
    try:
        return read_times(values, preferred="%d/%m/%Y", lenient=True).dated
    except BadValue as bad:
        return "cannot read" not in bad.problem


def _whole_days(column: pa.ChunkedArray) -> bool:
    return not flags(pc.match_substring_regex(_values(column), r"[1-9]\d?:\d\d|:\d?[1-9]")).any()


@lru_cache(maxsize=1024)
def _key(name: str) -> str:
    """A name in lower case, without accents, blanks or punctuation."""
    return "".join(c for c in unicodedata.normalize("NFKD", name).casefold() if c.isalnum())


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(quoted(name[:60]) for name in names[:20])
    return shown + (f" and {len(names) - 20} more" if len(names) > 20 else "")
