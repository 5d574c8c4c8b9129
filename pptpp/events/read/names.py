"""What the name of a column says of its role."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from pptpp.errors import Error, quoted, suggestion

# Each role's names, best first, as `key` writes them. Names in one string are equally good.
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
_RANKS = {
    role: {
        spelt: (tier, position)
        for tier, stems in reversed(list(enumerate(tiers)))
        for position, suffix in enumerate(_SUFFIXES[role])
        for stem in stems.split()
        for spelt in (stem + suffix, suffix + stem if suffix == "id" else stem + suffix)
    }
    for role, tiers in _NAMES.items()
}
# The id of an event numbers the rows far more often than it names their kind.
_RANKS["mark"]["eventid"] = (len(_NAMES["mark"]), 0)


def numbers_rows(name: str) -> bool:
    """Whether a column of this name is the index that a program wrote before the others."""
    return key(name) in ("column1", "index", "unnamed0", "indexlevel0")


def rank(name: str, role: str) -> tuple[int, int] | None:
    """How well a column's name fits a role, lower being better; None if it does not."""
    return _RANKS[role].get(key(name))


def matching(wanted: str, names: Sequence[str]) -> list[str]:
    """The columns that `wanted` may mean, whatever its letter case and blanks."""
    return (
        [n for n in names if n == wanted]
        or [n for n in names if key(n) == key(wanted)]
        or [n for n in names if n.startswith("case:") and key(n[5:]) == key(wanted)]
    )


def find(name: object, names: Sequence[str], purpose: str) -> str:
    """The one column that a user means by `name`."""
    wanted = str(name)
    matches = matching(wanted, names)
    if len(matches) != 1:
        raise Error(
            f"there is no column {quoted(wanted)} for {purpose}.{suggestion(wanted, names)} "
            f"The columns are {listed(names)}."
        )
    return matches[0]


@lru_cache(maxsize=1024)
def key(name: str) -> str:
    """A name in lower case, without accents, blanks or punctuation."""
    return "".join(c for c in unicodedata.normalize("NFKD", name).casefold() if c.isalnum())


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(quoted(name[:60]) for name in names[:20])
    return shown + (f" and {len(names) - 20} more" if len(names) > 20 else "")
