"""Marks that count as one: spellings of one word, and a pool for the rare."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pptpp.errors import Error, quoted
from pptpp.events.log import Log
from pptpp.events.values.bins import sort_marks


def spelling(text: str) -> str:
    """What is left of a mark or a level without its capitals, accents, blanks and hyphens."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    kept = (c for c in letters if not (c.isspace() or c in "_-" or unicodedata.combining(c)))
    return "".join(kept) or text


def pool_marks(log: Log, pool: int | Sequence[str]) -> Log:
    """Replace by `Log.POOL` the marks seen fewer than `pool` times, or those that it names."""
    if isinstance(pool, int | np.integer):
        counts = np.bincount(log.mark, minlength=len(log.marks))
        rare = {name for name, count in zip(log.marks, counts, strict=True) if count < pool}
    elif isinstance(pool, list | tuple | set):
        rare = {str(name) for name in pool} & set(log.marks)
    else:
        raise Error(f"pool must be a whole number or a list of marks, and not {quoted(str(pool))}.")
    rare -= {*log.closing, Log.POOL}
    if not rare:
        return log
    renamed = [Log.POOL if name in rare else name for name in log.marks]
    names, index = sort_marks(renamed)
    pooled = tuple(sorted({*log.pooled, *rare}))
    return replace(log, mark=index[log.mark], marks=tuple(names), pooled=pooled)
