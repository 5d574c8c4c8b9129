"""Which columns hold the case, the time and the mark.

A column is chosen by its name. Where two fit equally, or where the values speak against the choice,
the user is asked: a wrong guess would give wrong answers silently.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import pyarrow as pa

from pptpp.errors import Error, quoted
from pptpp.events.read import contents
from pptpp.events.read.contents import holds_dates, holds_labels
from pptpp.events.read.names import find, key, listed, rank
from pptpp.events.values.table import HEAD_ROWS, Table, encode, names_in

Choice = str | bool | Sequence[str] | None

_ID = re.compile(r"(?i:(^|[\W_])(id|key)$|^id[\W_])|[a-z]I[Dd]$")
_NUMBER = re.compile(r"(?i)(^|[\W_])(number|num|no|nr|ref|reference)\.?$")
_QUANTITY = re.compile(
    r"(?i)(^|[\W_])(items|units|qty|quantity|count|amount|total|price|menge|betrag)($|[\W_])"
    r"|^(n|num|number[\W_]of)[\W_]"
)
_TIMELY = re.compile("(?i)time|date|datum|day|[ _](at|on|dt)$")
_SPAN = re.compile("(?i)durat|dauer|length|elapsed|wait|spent|took|delay|handl|talk|hold")
_CLOCKS = ("timeofday", "clock", "hour", "hr", "uhrzeit", "heure", "hora", "ora", "tijd")
_DATE_PARTS = ("year yr yyyy jahr", "month mon mo mm monat", "day dy dd tag")
_CLOCK_PARTS = ("hour hr hh stunde", "minute min mi mn", "second sec ss sekunde")
_NUMBERED_BY_OWNER = re.compile("session|visit|episode|encounter|admission|stay|journey|run|seq")
_PEOPLE = 3


@dataclass(frozen=True)
class Columns:
    """The chosen names. Several make one case or one time together, and none means no such role."""

    case: tuple[str, ...]
    time: tuple[str, ...]
    mark: str | None

    @property
    def roles(self) -> dict[str, tuple[str, ...]]:
        return {"case": self.case, "time": self.time, "mark": tuple(names_in(self.mark))}

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.roles.values() for name in names))


def choose(
    table: Table,
    case: Choice,
    time: Choice,
    mark: Choice,
    aside: Sequence[str],
    fields: Sequence[str],
) -> Columns:
    """Settle each role that is None; False means no such column.

    Columns `aside` are in use, though a plain name still gives one a role; `fields` never get one.
    """
    head, names = table.head, table.head.column_names
    chosen: dict[str, list[str]] = {}
    for role, given in (("case", case), ("time", time), ("mark", mark)):
        if given is not None and given is not True:
            several = [] if given is False else names_in(given)
            chosen[role] = [find(name, names, f"the {role}") for name in several]
    if len(chosen.get("mark", [])) > 1:
        raise Error("mark names one column, and not several.")
    guessed = {"case", "time", "mark"} - chosen.keys()

    def free(*others: str) -> list[str]:
        taken = {*others, *fields, *(name for role in chosen.values() for name in role)}
        return [name for name in names if name not in taken]

    if "time" in guessed:
        chosen["time"] = _time(head, free(*aside) or free())
    for role in ("mark", "case"):
        if role in guessed and (best := _by_name(head, free(), role)):
            chosen[role] = [best]
    labels = [name for name in free(*aside) if guessed and _may_label(head, name)]
    if "mark" not in chosen and labels:
        raise _undecided("mark", labels)
    if "case" not in chosen:
        chosen["case"] = _lone_id(table, free(*aside), labels)
    elif "case" in guessed:
        _check_case(head, chosen["case"][0], free())
    if "mark" in guessed and "mark" in chosen:
        _check_changes(table, "mark", chosen, labels)
    if "time" in guessed:
        _check_changes(table, "time", chosen, [n for n in free(*aside) if holds_dates(head[n])])
    mark_name = next(iter(chosen.get("mark", [])), None)
    return Columns(tuple(chosen["case"]), tuple(chosen["time"]), mark_name)


def _may_label(head: pa.Table, name: str) -> bool:
    """Whether a column could hold cases or marks. A quantity repeats as they do, but is neither."""
    quantity = _QUANTITY.search(name) and contents.mostly(head[name], r"^-?[\d.,]+$")
    return not quantity and holds_labels(head[name])


def _by_name(head: pa.Table, names: list[str], role: str) -> str | None:
    ranks = {name: fit for name in names if (fit := rank(name, role))}
    for name in list(ranks):
        # Such a column numbers the rows, unless its name leaves no doubt.
        if key(name) in ("id", "key", "eventid", "seq") and not holds_labels(head[name]):
            del ranks[name]
    if not ranks:
        return None
    best = min(ranks, key=ranks.__getitem__)
    rivals = [name for name in ranks if ranks[name] == ranks[best]]
    if role == "case" and ranks[best][0] > 1:
        # An order and an invoice are rivals; the id and the name of one order are not.
        alike = [name for name in ranks if ranks[name][0] == ranks[best][0]]
        rivals += [n for n in alike if n not in rivals and key(n)[:4] != key(best)[:4]]
    if len(rivals) > 1:
        raise _undecided(role, rivals)
    return best


def _lone_id(table: Table, names: list[str], labels: list[str]) -> list[str]:
    """The case where no name is known: the one id that repeats, unless another column may be."""
    head = table.head
    ids = [name for name in names if _ID.search(name) or _NUMBER.search(name)]
    # Where many cases run at once, an id may first repeat far down the file.
    longer = head.num_rows == HEAD_ROWS
    ids = [n for n in ids if n in labels or (longer and holds_labels(table.load([n])[n]))]
    if not ids and not labels:
        return []
    sizes = {name: len(encode(head[name])[1]) for name in (*ids, *labels)}
    likely = sorted(sizes, key=lambda name: (name not in ids, -sizes[name]))
    if len(ids) != 1 or sizes[ids[0]] < max(sizes.values()) or not _ID.search(ids[0]):
        raise _undecided("case", likely)
    return ids


def _check_case(head: pa.Table, name: str, others: list[str]) -> None:
    """Ask if cases seem to be numbered for each person, or if a person has several cases."""
    case, ids = encode(head[name])
    for other in others:
        if _tier(other) == _PEOPLE and _NUMBERED_BY_OWNER.match(key(name)):
            shared = _kinds_within(case, encode(head[other])[0]) > 1
            if _tier(name) < _PEOPLE and 2 * shared[case[case >= 0]].sum() > len(case):
                raise Error(
                    f"one {quoted(name)} occurs with several of {quoted(other)}, as if each "
                    f"numbered its own. To keep them apart, give case=[{quoted(other)}, "
                    f"{quoted(name)}] (--case-column twice); or name {quoted(name)} alone."
                )
        elif _tier(name) >= _PEOPLE and _NUMBER.search(other) and holds_labels(head[other]):
            finer, numbers = encode(head[other])
            if len(numbers) > len(ids) and _kinds_within(finer, case).max() == 1:
                raise _undecided("case", [other, name])


def _check_changes(
    table: Table, role: str, chosen: dict[str, list[str]], rivals: list[str]
) -> None:
    """Ask if the column of `role` never changes within a case, while one of `rivals` does."""
    if not rivals or len(chosen["case"]) != 1 or len(chosen[role]) != 1:
        return
    case, name = chosen["case"][0], chosen[role][0]
    if _tier(name, role) == 0:
        return

    def changing(rows: pa.Table, names: list[str]) -> list[str]:
        codes = encode(rows[case])[0]
        return [n for n in names if (_kinds_within(codes, encode(rows[n])[0]) > 1).any()]

    found = changing(table.head, [name, *rivals])
    if name not in found and table.head.num_rows == HEAD_ROWS:
        found = changing(table.load([case, name, *rivals]), [name, *rivals])
    if found and name not in found:
        found.sort(key=lambda other: not rank(re.split(r"[\W_]", other)[-1], role))
        raise Error(
            f"{quoted(name)} never changes within a case, so the {role} may rather be one of "
            f"{listed(found)}. Name it with {role}= (--{role}-column)."
        )


def _kinds_within(group: np.ndarray, code: np.ndarray) -> np.ndarray:
    """How many different codes each group has. Blanks, which are -1, count in neither."""
    known, width = (group >= 0) & (code >= 0), code.max(initial=0) + 1
    pairs = np.unique(group[known].astype(np.int64) * width + code[known])
    return np.bincount(pairs // width, minlength=group.max(initial=0) + 1)


def _tier(name: str, role: str = "case") -> int:
    return (rank(name, role) or (-1,))[0]


def _time(head: pa.Table, names: list[str]) -> list[str]:
    """The columns of the time: one, or a date with its time of day."""
    hinted = [name for name in names if _TIMELY.search(name) or rank(name, "time")]
    dates = [
        name
        for name in names
        if holds_dates(head[name]) or (name in hinted and contents.holds_numbered_dates(head[name]))
    ]
    clocks = [name for name in names if contents.holds_clock(head[name])]
    if not dates and len(day := _parts(names, _DATE_PARTS)) == len(_DATE_PARTS):
        return _with_time_of_day(head, day, [name for name in names if name not in day], clocks)
    undated = [name for name in names if name not in dates and name not in clocks]
    if len(dates) == 1 and contents.whole_days(head[dates[0]]):
        return _with_time_of_day(head, dates, [*clocks, *undated], clocks)
    named = _by_name(head, [*dates, *undated], "time")
    if named in dates and contents.whole_days(head[named]):
        return _with_time_of_day(head, [named], [*clocks, *undated], clocks)
    if named and (named in dates or not dates):
        return [named]
    hinted = [name for name in hinted if "day" not in key(name)]
    candidates = [*dates, named] if named else dates or hinted or clocks
    if len(candidates) != 1:
        raise _undecided("time", candidates or names)
    return candidates


def _with_time_of_day(
    head: pa.Table, day: list[str], others: list[str], clocks: list[str]
) -> list[str]:
    """`day`, followed by those of `others` that plainly are its time of day."""
    if len(parts := _parts(others, _CLOCK_PARTS)) > 1:
        return [*day, *parts]
    twins = (*_CLOCKS, key(day[0]).replace("date", "time"))
    named = [name for name in others if rank(name, "time") or key(name) in twins]
    fitting = [
        name
        for name in named
        if name in clocks or contents.holds_compact_clock(head[name], name in parts)
    ]
    if len(fitting) == 1:
        return [*day, *fitting]
    doubtful = fitting or named or [name for name in clocks if not _SPAN.search(name)]
    if doubtful:
        both = listed([*day, doubtful[0]])
        raise Error(
            f"cannot tell whether the time is in {listed(day)}, in {listed(doubtful)}, or in both. "
            f"Name its columns, as in time=[{both}] (--time-column for each)."
        )
    return day


def _parts(names: list[str], parts: Sequence[str]) -> list[str]:
    """The columns that are called as `parts` are, up to the first that is absent."""
    found = (next((n for n in names if key(n) in part.split()), "") for part in parts)
    return list(takewhile(bool, found))


def _undecided(role: str, names: Sequence[str]) -> Error:
    return Error(
        f"cannot tell which column holds the {role}, among {listed(names)}. Name it with "
        f"{role}= (--{role}-column), or say that there is none with {role}=False (--no-{role})."
    )
