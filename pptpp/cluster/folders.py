"""A table as a folder of Parquet files, which workers fill. It appears whole or not at all."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from pptpp.errors import Error
from pptpp.output.tables import write_table

_TEXT = ("case", "name", "query", "statistic", "at", "engine", "stopped", "unit", "scope", "notes")


class Part(NamedTuple):
    """A file's name, and its first error if none of its cases was answered."""

    name: str
    failure: str | None


def check_new(path: str | os.PathLike[str]) -> None:
    """Refuse a place where answers would replace or mix with other files."""
    target = Path(path).expanduser()
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise Error(
            f"{os.fspath(path)} exists already. Name a new or empty folder for the answers."
        )


@contextmanager
def filling(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft folder that becomes `path` only if the block ends without an exception."""
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        draft.mkdir()
        yield draft
        draft.replace(target)
    except OSError as fault:
        raise Error(f"Cannot write {os.fspath(path)}: {fault.strerror or fault}.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_part(frame: pd.DataFrame, folder: Path) -> Part:
    """Write one shard's answers. A shard that is answered twice writes the same file twice."""
    if not folder.is_dir():
        raise Error(f"A worker cannot see {folder.parent}. Write to a folder that all share.")
    name = f"part-{hashlib.sha256(frame['case'].iloc[0].encode()).hexdigest()[:20]}.parquet"
    # All files must agree on the types, also where a column is empty.
    text = [column for column in (*_TEXT, "error") if column in frame]
    write_table(frame.astype(dict.fromkeys(text, "string")), folder / name)
    return Part(name, frame["error"].iloc[0] if frame["error"].notna().all() else None)


def settle(folder: Path, parts: Sequence[Part]) -> None:
    """Check that the work came to something, and clear what a lost worker left half written."""
    if all(part.failure for part in parts):
        raise Error(f"No case could be answered. The first: {parts[0].failure}")
    names = {part.name for part in parts}
    for file in folder.iterdir():
        if file.name not in names:
            file.unlink(missing_ok=True)
