"""The bytes and the text of a file that may be compressed."""

import bz2
import gzip
import lzma
import math
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from pptpp.errors import Error
from pptpp.events.read import limits

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NOT_TEXT = (
    "it is not text in UTF-8, Windows-1252, or UTF-16 with a byte order mark. "
    "Save it as UTF-8, or give it the suffix of its format."
)
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def suffix(path: Path) -> str:
    """The suffix that names the format, in lower case: ".csv" for LOG.CSV.gz."""
    last = path.suffix.lower()
    return Path(path.stem).suffix.lower() if last in _OPENERS else last


def check_size(size: int, stored: int | None = None) -> None:
    """Refuse more bytes than the limit, or than a real log would hold in `stored` bytes."""
    if stored and size > max(limits.MAX_EXPANSION * stored, limits.EXPANSION_CHECKED_FROM):
        raise Error(
            f"it expands to more than the limit of {limits.MAX_EXPANSION} times its size. "
            "If it is a log, decompress it or save it as CSV first."
        )
    if size > limits.MAX_BYTES:
        raise Error(
            f"it holds more than the limit of {limits.MAX_BYTES / 2**30:g} GiB. "
            "Split it by case into several files."
        )


def blocks(path: Path) -> Iterator[bytes]:
    """The file's content in pieces. One that is cut short or damaged is an error."""
    opener = _OPENERS.get(path.suffix.lower())
    try:
        check_size(stored := path.stat().st_size)
        with (opener or open)(path, "rb") as file:
            size = 0
            while block := file.read(2**24 if opener else max(stored, 2**24)):
                check_size(size := size + len(block), stored)
                yield block
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as fault:
        if isinstance(fault, OSError) and fault.errno:
            raise Error(f"cannot read the file: {fault.strerror}.") from None
        raise Error(f"the compressed file is cut short or damaged ({fault}).") from None


def content(path: Path) -> bytes:
    """The whole of the file, decompressed."""
    return b"".join(blocks(path))


def utf8(path: Path) -> bytes:
    """The file's text in UTF-8, without a byte order mark."""
    data = content(path)
    if not data.isascii():
        # Any text counts as plausible, or valid UTF-8 with rare letters is taken for Windows-1252.
        matches = charset_normalizer.from_bytes(
            data, cp_isolation=_ENCODINGS, threshold=math.inf, language_threshold=math.inf
        )
        valid = sorted(matches, key=lambda match: _ENCODINGS.index(match.encoding))
        if not valid:
            raise Error(_NOT_TEXT)
        data = str(valid[0]).encode()
    if b"\0" in data[:16]:
        raise Error(_NOT_TEXT)
    if not data or data.isspace():
        raise Error("it is empty.")
    return data
