"""Cut a text into statements, and check its brackets and quotes on the way."""

import re
from collections.abc import Iterator

from pptpp.query.syntax import limits
from pptpp.query.syntax.source import Span

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING}?)|#[^\n]*")  # an unclosed quote is passed over once
# A line goes on when it stops at a joining word or sign, or when the next one starts with one.
_GOES_ON = r"(?:\b(?:and|or|not)\b|[-+/:|])\s*|\n\s*(?=(?:and|or)\b|\|)"
_PIECE = re.compile(rf"{_STRING}|{_GOES_ON}|(?P<sign>[;\"()\[\]{{}}]|\n\s*)")
_CLOSER = {"(": ")", "[": "]", "{": "}"}


def statements(text: str, file: str | None) -> Iterator[tuple[Span, str]]:
    """Each statement's place, and its text with comments blanked so that positions hold."""

    def place(start: int, length: int = 1) -> Span:
        return Span(text, start, start + length, file)

    if len(text) > limits.FILE_LENGTH:
        raise place(limits.FILE_LENGTH).error(
            f"the text passes the limit of {limits.FILE_LENGTH:,} characters here."
        )
    plain = _COMMENT.sub(lambda m: m[1] or " " * len(m[0]), text)
    opened: list[int] = []
    start = 0
    for piece in _PIECE.finditer(plain + ";"):
        here = piece.start()
        if here - start > limits.LENGTH:
            raise place(start + limits.LENGTH).error(
                f"the statement passes the limit of {limits.LENGTH:,} characters here."
            )
        if not piece["sign"]:
            continue
        sign = piece["sign"][0]
        if sign == '"':
            raise place(here).error('this quote is never closed. Add " after the mark.')
        if sign in _CLOSER:
            opened.append(here)
            if len(opened) > limits.NESTING:
                raise place(here).error(f"this passes the limit of {limits.NESTING} nested levels.")
        elif sign in ")]}" and not opened:
            raise place(here).error(f"this {sign} closes nothing. Remove it, or open a bracket.")
        elif opened and sign != "\n":
            bracket = plain[opened[-1]]
            if sign != _CLOSER[bracket]:
                raise place(opened[-1]).error(
                    f"this {bracket} is never closed. Add the missing {_CLOSER[bracket]}."
                )
            opened.pop()
        elif not opened:
            raw = plain[start:here]
            if statement := raw.strip():
                yield place(start + len(raw) - len(raw.lstrip()), len(statement)), statement
            start = piece.end()
