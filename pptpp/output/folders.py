"""A table as a folder of Parquet files, which workers fill. It appears whole or not at all."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from pptpp.errors import Error
from pptpp.output.tables import write_table
from pptpp.writing import FilePath, Output, draft_in, faults_of

FOLDER = Output("an empty folder", lambda path: not any(path.iterdir()), folder=True)
_DIGITS = 20  # of a part's name
_TEXT = [
    *("case", "name", "query", "statistic", "at", "engine", "stopped", "unit", "scope", "notes"),
    *("error", "answer", "status", "age_unit", "last_mark"),
]


class Part(NamedTuple):
    """A file's name, whether any of its cases was answered, and its first error."""

    name: str
    answered: bool
    failure: str | None


@contextmanager
def filling(path: FilePath) -> Iterator[Path]:
    """A draft folder, whose files go to `path` only if the block ends without an exception.

    They take the place of any earlier answers there. Other files stay.
    """
    target = Path(path).expanduser().resolve()
    # A folder that exists may be a mount, or some program's current folder, and Windows renames
    # nothing onto it. So it is filled from within.
    existed = target.is_dir()
    draft = draft_in(target if existed else target.parent)
    with faults_of(path):
        try:
            draft.mkdir()
            yield draft
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise
    try:
        if existed:
            for earlier in target.glob(f"part-{'[0-9a-f]' * _DIGITS}.parquet"):
                earlier.unlink()
            for part in draft.iterdir():
                part.rename(target / part.name)
            draft.rmdir()
        else:
            draft.rename(target)
    except OSError as fault:
        raise Error(
            f"Cannot move the answers to {os.fspath(path)}: {fault.strerror or fault}. "
            f"Those not moved are kept in {draft}."
        ) from None


def write_part(frame: pd.DataFrame, folder: Path, shard: str) -> Part:
    """Write the answers of the `shard` so named. If it is answered twice, the file is the same."""
    if not folder.is_dir():
        raise Error(f"A worker cannot see {folder.parent}. Write to a folder that all share.")
    name = f"part-{hashlib.sha256(shard.encode()).hexdigest()[:_DIGITS]}.parquet"
    # All files must agree on the types, also where a column is empty.
    text = frame.columns.intersection(_TEXT)
    write_table(frame.astype(dict.fromkeys(text, "string")), folder / name)
    return Part(name, frame["error"].isna().any(), next(iter(frame["error"].dropna()), None))


def settle(folder: Path, parts: Sequence[Part]) -> None:
    """Check that the work came to something, and clear what a lost worker left half written."""
    failures = [part.failure for part in parts if part.failure]
    if failures and not any(part.answered for part in parts):
        raise Error(f"No case could be answered. The first: {failures[0]}")
    names = {part.name for part in parts}
    for file in folder.iterdir():
        if file.name not in names:
            file.unlink(missing_ok=True)
