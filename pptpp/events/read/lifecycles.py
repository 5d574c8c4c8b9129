"""Logs that have a row for each stage of an activity, such as its start and its completion."""

import numpy as np
import pyarrow as pa

from pptpp.errors import Error, quoted, suggestion
from pptpp.events.read.contents import values_in
from pptpp.events.values.table import encode

_NAMES = ("lifecycle:transition", "lifecycle", "transition")
_STAGES = {
    **dict.fromkeys(["start", "started", "begin"], "start"),
    **dict.fromkeys(["complete", "completed", "end", "ended", "finish", "finished"], "complete"),
    **dict.fromkeys(["schedule", "scheduled"], "schedule"),
    **{stage: stage for stage in ("assign", "reassign", "suspend", "resume")},
}


def stage_column(head: pa.Table, names: list[str]) -> str | None:
    """Which of `names` holds the stages: by its name, or because its values are all stages."""
    by_folded = {name.casefold(): name for name in names}
    for name in _NAMES:
        if name in by_folded:
            return by_folded[name]
    for name in names:
        values = values_in(head[name]).unique().to_pylist()
        if values and all(value.lower() in _STAGES for value in values):
            return name
    return None


def staged(
    mark: np.ndarray, marks: list[str], column: pa.ChunkedArray, name: str, lifecycle: str | None
) -> tuple[np.ndarray, list[str], np.ndarray, str]:
    """The marks and the rows to keep under a choice of `lifecycle`, and that choice.

    A row without a stage is "complete". With no choice, an activity is counted once.
    """
    stage, texts = encode(column)
    written = [text.lower() for text in texts.to_pylist()] + ["complete"] * bool((stage < 0).any())
    meant = np.array([_STAGES.get(text, text) for text in written], dtype=object)
    choice = _choose(mark, marks, stage, meant, name) if lifecycle is None else lifecycle.lower()
    if choice == "all":
        return mark, marks, np.ones(len(mark), dtype=bool), choice
    if choice == "join":
        joined = [f"{activity}+{transition}" for activity in marks for transition in written]
        codes = mark * len(written) + stage % len(written)
        return codes, joined, np.ones(len(mark), dtype=bool), choice
    if _STAGES.get(choice, choice) not in meant:
        raise Error(
            f"no event has the lifecycle transition {quoted(choice)}.{suggestion(choice, written)} "
            f'Choose one of {", ".join(map(quoted, sorted(set(written))[:20]))}, "join" or "all".'
        )
    return mark, marks, (meant == _STAGES.get(choice, choice))[stage], choice


def _choose(
    mark: np.ndarray, marks: list[str], stage: np.ndarray, meant: np.ndarray, name: str
) -> str:
    """Keep "complete" where activities are started and then completed, and "all" where none is."""
    complete, started, earlier = (
        np.bincount(mark[np.isin(meant, stages)[stage] & (mark >= 0)], minlength=len(marks))
        for stages in (["complete"], ["start"], sorted(set(_STAGES.values()) - {"complete"}))
    )
    twice = (complete > 0) & (earlier > 0)
    if not twice.any():
        return "all"
    # A column of another name may be the status of a task that has one row.
    paired = name.casefold() in _NAMES or 0.8 < started[twice].sum() / complete[twice].sum() < 1.5
    if paired and earlier[complete == 0].sum() <= 0.01 * len(mark):
        return "complete"
    raise Error(
        f"column {quoted(name)} has stages of the activity {quoted(marks[twice.argmax()])}, so one "
        'activity may have several rows. Say which to keep with lifecycle= (--lifecycle): "start", '
        '"complete", "all", or "join" for marks such as check+start.'
    )
