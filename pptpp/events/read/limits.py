"""How large a log may be. Each limit is far above real use, and is checked as the log is read."""

from dataclasses import dataclass

from pptpp.errors import Error

MAX_BYTES = 8 * 2**30
"""The size of a file, after decompression."""

MAX_EXPANSION = 500
"""How many times its stored size a compressed file, or any stretch of it, may hold."""

EXPANSION_CHECKED_FROM = 2**27
"""The bytes by which a file may exceed that, since so few are harmless."""

MAX_EMPTY_CELLS = 2**21
"""The empty cells that a sheet may span, beyond 100 for each filled one."""

MAX_MARKS = 100_000
"""Distinct marks. More than this means that the column holds ids or free text."""


def check_size(size: int) -> None:
    """Refuse more bytes than the limit."""
    if size > MAX_BYTES:
        raise Error(
            f"it holds more than the limit of {MAX_BYTES / 2**30:g} GiB. "
            "Split it by case into several files."
        )


def check_expansion(size: int, stored: int) -> None:
    """Refuse more bytes than a real log would hold in `stored` bytes."""
    if size > EXPANSION_CHECKED_FROM + MAX_EXPANSION * stored:
        raise Error(
            f"it expands to more than the limit of {MAX_EXPANSION} times its size. "
            "If it is a log, decompress it or save it as CSV first."
        )


@dataclass
class Swelling:
    """Counts what a compressed file gives, so as to refuse it long before it fills the memory.

    `excess` is the most by which any stretch up to here exceeds `MAX_EXPANSION` times its stored
    size, so ordinary data earns no allowance for what follows it.
    """

    size: int = 0
    excess: int = 0

    def add(self, size: int, stored: int) -> None:
        """Count `size` bytes that came from `stored` bytes of the file."""
        self.size += size
        self.excess = max(0, self.excess + size - MAX_EXPANSION * stored)
        check_expansion(self.excess, 0)
        check_size(self.size)
