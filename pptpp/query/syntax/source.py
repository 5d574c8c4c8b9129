"""Places in a query's text, and errors that point at them."""

import unicodedata
from dataclasses import dataclass

from pptpp.errors import Error

_CONTEXT = 60  # characters shown on each side of a place in a long line


@dataclass(frozen=True)
class Span:
    """The characters `start:stop` of `source`, which came from `file` if it has one."""

    source: str
    start: int
    stop: int
    file: str | None = None

    @property
    def text(self) -> str:
        return self.source[self.start : self.stop]

    def within(self, start: int, stop: int) -> "Span":
        """A part of this span, counted from its first character."""
        return Span(self.source, self.start + start, self.start + stop, self.file)

    def error(self, message: str) -> Error:
        """The line, carets under this span, and `message`.

        >>> print(Span("T(a) < 3", 7, 8).error("this needs a unit."))
        T(a) < 3
               ^ this needs a unit.
        """
        before = self.source[: self.start].rpartition("\n")[2]
        rest = self.source[self.start :].partition("\n")[0].rstrip()
        if len(before) > 2 * _CONTEXT:
            before = "…" + before[-_CONTEXT:]
        if len(rest) > 2 * _CONTEXT:
            rest = rest[:_CONTEXT] + "…"
        carets = "^" * max(1, _width(rest[: self.stop - self.start]))
        lines = [_visible(before + rest), f"{' ' * _width(before)}{carets} {message}"]
        if self.file or "\n" in self.source.strip():
            line = self.source.count("\n", 0, self.start) + 1
            lines.insert(0, f"{self.file}, line {line}:" if self.file else f"line {line}:")
        return Error("\n".join(lines))


def _visible(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def _width(text: str) -> int:
    """The columns that `text` takes in a terminal."""
    return sum(
        0 if unicodedata.category(c) == "Mn" else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in _visible(text)
    )
