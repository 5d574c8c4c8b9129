"""The header of a saved model: each stored name, and what older formats had in its place.

The names here are the file format. They do not follow those of the records when these change.
"""

import math
from typing import Any

from pptpp.protocol import Attribute, Conventions, Export


def stored(conventions: Conventions) -> dict[str, Any]:
    """The conventions as JSON values, but for the fingerprints, which are a tensor."""
    export = conventions.export
    return {
        "opens_with_event": conventions.opens_with_event,
        "opening_gap": conventions.opening_gap,
        "resolution": conventions.resolution,
        "coarse": conventions.coarse,
        "closing": conventions.closing,
        "endings": conventions.endings,
        "last_marks": conventions.last_marks,
        "lapses": {mark: _finite(lapse) for mark, lapse in conventions.lapses.items()},
        "cases": conventions.cases,
        "gaps": conventions.gaps,
        "span": conventions.span,
        "longest_silence": _finite(conventions.longest_silence),
        "watched_until": conventions.watched_until,
        "origin": conventions.origin,
        "starts": conventions.starts,
        "hours": conventions.hours,
        "calendar": conventions.calendar,
        "zone": conventions.zone,
        "attributes": [
            {"name": a.name, "levels": a.levels, "typical": a.typical, "spread": a.spread}
            for a in conventions.attributes
        ],
        "reading": conventions.reading,
        "export": {"settled": export.settled, "watch": export.watch, "latest": export.latest},
    }


def restored(saved: dict[str, Any], version: int, fingerprints: bytes) -> Conventions:
    """The conventions that a file of the format `version` holds."""
    if version == 1:
        saved = _from_format_1(saved)
    export, last_marks = saved["export"], saved["last_marks"]
    return Conventions(
        opens_with_event=saved["opens_with_event"],
        opening_gap=saved["opening_gap"],
        resolution=saved["resolution"],
        coarse=saved["coarse"],
        closing=tuple(saved["closing"]),
        endings=saved["endings"],
        last_marks=None if last_marks is None else tuple(last_marks),
        lapses={mark: _infinite(lapse) for mark, lapse in saved["lapses"].items()},
        cases=saved["cases"],
        gaps=tuple(saved["gaps"]),
        span=saved["span"],
        longest_silence=_infinite(saved["longest_silence"]),
        watched_until=saved["watched_until"],
        origin=saved["origin"],
        starts=tuple(saved["starts"]),
        hours=saved["hours"],
        calendar=saved["calendar"],
        zone=saved["zone"],
        attributes=tuple(
            Attribute(a["name"], tuple(a["levels"]), a["typical"], a["spread"])
            for a in saved["attributes"]
        ),
        reading=saved["reading"],
        export=Export(export["settled"], export["watch"], export["latest"]),
        fingerprints=fingerprints,
    )


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew nothing of the watch. It listed the pooled marks, as any new mark now is,
    and its logs kept every lifecycle transition unless they named one.
    """
    reading = {name: value for name, value in saved["reading"].items() if name != "pool"}
    export = {"settled": {"lifecycle": "all"}, "watch": {}, "latest": None}
    unknown = dict.fromkeys(("last_marks", "longest_silence", "watched_until", "zone"))
    defaults = {"coarse": False, "calendar": True, "lapses": {}}
    return saved | unknown | defaults | {"reading": reading, "export": export}


def _finite(value: float) -> float | None:
    return value if value < math.inf else None


def _infinite(value: float | None) -> float:
    return math.inf if value is None else value
