"""The bytes and the text of a file that may be compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

import chardet
import pyarrow as pa

from pptpp.errors import Error, quoted
from pptpp.events.read.limits import Swelling, check_size

_BLOCK = 2**22
# Those in which spreadsheets save CSV. Among all that exist, a few accents fit too many.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp932", "cp949", "gb18030"]
_ENCODINGS += [f"cp{page}" for page in range(1250, 1257)]


@dataclass(frozen=True)
class File:
    """A file, with what the user said of how to read it."""

    path: Path
    encoding: str | None = None
    sheet: str | None = None

    @property
    def suffix(self) -> str:
        """The suffix that names the format, in lower case: ".csv" for LOG.CSV.gz."""
        name = self.path.name
        if self._packing == ".zip":
            with unpacking(), zipfile.ZipFile(self.path) as archive:
                name = _only_member(archive).filename
        elif self.compressed:
            name = self.path.stem
        return PurePosixPath(name).suffix.lower()

    @property
    def compressed(self) -> bool:
        return self._packing in _OPENERS

    @property
    def _packing(self) -> str:
        return self.path.suffix.lower()

    def blocks(self, size: int = _BLOCK) -> Generator[bytes, None, None]:
        """The content in pieces. A file that is cut short, damaged or swelling is an error."""
        with unpacking(), self.path.open("rb") as stored:
            check_size(self.path.stat().st_size)
            if self.compressed:
                yield from unpacked(_OPENERS[self._packing](stored), stored, Swelling())
            else:
                yield from iter(lambda: stored.read(size), b"")

    def content(self) -> bytes:
        """The whole content, decompressed."""
        return joined(self.blocks()) if self.compressed else b"".join(self.blocks(-1))

    def utf8(self) -> tuple[bytes, str]:
        """The text in UTF-8 without a byte order mark, and the encoding that it was read in."""
        data, encoding = self.content(), self.encoding or "ascii"
        if self.encoding or not data.isascii():
            encoding = self.encoding or (
                chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
                or "utf-8"
            )
            try:
                data = data.decode(encoding).removeprefix("\ufeff").encode()
            except LookupError:
                raise Error(f'{quoted(encoding)} is not an encoding, as "cp1250" is.') from None
            except UnicodeError as fault:
                raise _not_text(f"{encoding} ({fault})") from None
        if b"\0" in data[:16]:
            raise _not_text(encoding)
        if not data or data.isspace():
            raise Error("it is empty.")
        return data, encoding


@contextmanager
def unpacking() -> Iterator[None]:
    """Turn what the system and the decompressors raise into an `Error`."""
    try:
        yield
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError) as fault:
        if isinstance(fault, OSError) and fault.errno:
            raise Error(f"cannot read the file: {fault.strerror}.") from None
        raise Error(f"the compressed file is cut short or damaged ({fault}).") from None


def unpacked(stream: IO[bytes], stored: IO[bytes], swelling: Swelling) -> Iterator[bytes]:
    """The blocks of a `stream` that decompresses `stored`, each checked before the next is made."""
    with stream:
        position = stored.tell()
        while block := stream.read(_BLOCK):
            swelling.add(len(block), stored.tell() - position)
            position = stored.tell()
            yield block


def joined(blocks: Iterable[bytes]) -> bytes:
    """The blocks as one, without holding them twice."""
    whole = io.BytesIO()
    whole.writelines(blocks)
    return whole.getvalue()


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """A file in a zip archive. Python bounds what one read gives only if it is deflated."""
    encrypted = member.flag_bits & 1
    if encrypted or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Error("it has a password, or is not packed in the usual way. Unpack it first.")
    return archive.open(member)


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """The one file in an archive, apart from the hidden ones that a Mac adds."""
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        names = ", ".join(quoted(member.filename) for member in members[:10])
        raise Error(f"the archive holds {len(members)} files ({names}). Unpack it, and name one.")
    return members[0]


def _open_zip(stored: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(stored)
    return open_member(archive, _only_member(archive))


def _not_text(encoding: str) -> Error:
    return Error(
        f"it is not text in {encoding}. Name its encoding with encoding= (--encoding), or give it "
        "the suffix of its format."
    )


_OPENERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda stored: pa.CompressedInputStream(stored, "zstd"),
    ".zip": _open_zip,
}
