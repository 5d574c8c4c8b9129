"""The table that `why` returns."""

import math
from typing import Any

import numpy as np
import pandas as pd

from pptpp.api.why.changes import Change, Changer
from pptpp.engines.comparing import Reading
from pptpp.errors import Error
from pptpp.events import clock
from pptpp.learning.attributes import level_of
from pptpp.units import convert, span_text

UNLIKELY = "The model finds the history very unlikely without this, so its answer there is a guess."
_NUMBERS = ["value", "without", "change", "stderr"]
_PLACES = ["number", "time", "age", "age_unit"]
COLUMNS = ["query", "kind", "reason", *_PLACES, *_NUMBERS, "unlikely", "unit", "notes", "error"]
# An answer of which more than this is undecided says so.
_UNDECIDED = 0.005


def failure(case: int, reason: str) -> dict[str, Any]:
    """The one row of a case that has no answer."""
    return {"made": Change(case), "error": reason, "unlikely": False, "notes": ""}


def row_of(
    change: Change, own: Reading, without: Reading | Error, unlikely: bool
) -> dict[str, Any]:
    """What `change` does to the reading `own`."""
    answer, notes = own.answer, [UNLIKELY] * unlikely
    row = {"made": change, "value": answer.value, "unit": answer.unit, "unlikely": unlikely}
    if isinstance(without, Error):
        return row | {"notes": " ".join([*notes, str(without), *answer.notes])}
    notes += dict.fromkeys(answer.notes + without.answer.notes)
    if (undecided := max(answer.undecided, without.answer.undecided)) > _UNDECIDED:
        notes.append(f"A probability of {undecided:.2g} is undecided, and not in the change.")
    change_by = without.answer.value - answer.value if without is not own else 0.0
    stderr = without.stderr_from(own) if without is not own else 0.0
    return row | {
        "without": without.answer.value,
        "change": change_by,
        "stderr": math.nan if math.isnan(change_by) else stderr,
        "notes": " ".join(notes),
    }


def table_of(
    rows: list[dict[str, Any]],
    changer: Changer,
    query: str,
    top: int | None,
    unit: str | None,
    single: bool,
) -> pd.DataFrame:
    """The `rows` by case: all of them in their order, or the `top` ones by size."""
    situation = changer.situation
    log, own = situation.log, situation.model.unit
    frame = pd.DataFrame(rows, columns=["made", *COLUMNS]).astype(dict.fromkeys(_NUMBERS, float))
    frame.insert(0, "case", np.array([each.case for each in frame["made"]], int))
    size = frame["change"].abs().fillna(-1) if top else np.zeros(len(frame))
    frame = frame.iloc[np.lexsort([-size, frame["case"]])]
    frame = (frame.groupby("case").head(top) if top else frame).reset_index(drop=True)
    changes, case = frame.pop("made").tolist(), frame["case"].to_numpy()

    stop = np.array([each.stop for each in changes], int)
    age = np.full(len(frame), np.nan)
    if log.time is not None and situation.sites.timed:
        age[stop > 0] = log.time[(log.offsets[case] + stop - 1)[stop > 0]]
        age = np.where([each.kind == "silence" for each in changes], situation.elapsed[case], age)
        moments = pd.Series(clock.shown(log, clock.at(log, case, np.nan_to_num(age))))
        frame["time"], frame["age_unit"] = moments.where(~np.isnan(age)), log.unit and (unit or own)
        age *= convert(1, log.unit, unit or own or log.unit) if log.unit else 1
    if unit and own and (timed := frame["unit"].notna()).any():
        frame[_NUMBERS] *= convert(1, own, unit)
        frame["unit"] = frame["unit"].where(~timed, unit)
    notes = zip(map(situation.notes, case), frame["notes"], strict=True)
    frame = frame.assign(
        case=log.ids[case],
        query=query,
        kind=[each.kind for each in changes],
        reason=[_reason(changer, each) for each in changes],
        number=pd.Series(stop, dtype="Int64").where(stop > 0),
        age=age,
        notes=[" ".join([*of_case, text]).strip() for of_case, text in notes],
    )
    return frame.drop(columns="case") if single else frame


def _reason(changer: Changer, change: Change) -> str | None:
    """What `change` takes away, in words."""
    situation, case = changer.situation, change.case
    log = situation.log
    match change.kind:
        case "event":
            return log.marks[log.mark[log.offsets[case] + change.first]]
        case "earlier events":
            return f"events {change.first + 1:,} to {change.stop:,}"
        case "silence":
            return f"silence of {span_text(situation.elapsed[case] - log.last[case], log.unit)}"
        case "attribute":
            own, usual = map(
                _value, (log.attributes[change.name][case], changer.usual[change.name])
            )
            return f"{change.name} = {own} (usual: {usual})"
    return None


def _value(value: Any) -> str:
    if isinstance(value, float) and math.isfinite(value) and not value.is_integer():
        return f"{value:.6g}"
    return level_of(value) or "unknown"
