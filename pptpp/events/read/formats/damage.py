"""Damage that leaves a CSV file valid: stray quotes that swallow rows, and a last row cut short."""

import csv
import re

import numpy as np
import pyarrow as pa

from pptpp.errors import Error, quoted

# With fewer rows, it is no evidence that all but the last are alike.
_MANY = 20


def count(data: bytes, byte: bytes) -> int:
    """How often a byte occurs, several times faster than `bytes.count` finds it."""
    codes, step = np.frombuffer(data, np.uint8), 2**17
    blocks = (codes[at : at + step] for at in range(0, len(codes), step))
    return sum(int(np.count_nonzero(block == byte[0])) for block in blocks)


def check_quotes(data: bytes, separator: str, width: int, rows: int) -> None:
    """Refuse a value in quotes whose further lines are rows of the table.

    `rows` were read from `data`, with the header, and each has `width` values.
    """
    if (count(data, b"\n") or count(data, b"\r")) + (data[-1:] not in b"\r\n") == rows:
        return
    sign = separator.encode()
    # Only a quote at the start of a value opens one. The group holds a value of several lines.
    # (Possessive quantifiers would be faster, but Python mismatches them before 3.11.5.)
    inside = rb'(?<=[^%b\r\n])(?<![%b] )"' % (sign, sign)
    values = rb'%b|"[^"\r\n]*(?:""[^"\r\n]*)*"(?!")|("[^"]*(?:""[^"]*)*"(?!"))' % inside
    line_end = re.compile(rb"[^\r\n]*")
    for value in filter(lambda found: found.lastindex, re.finditer(values, data)):
        start, position = value.span()
        if value[0].count(sign) < width - 1:
            continue
        lead = data[max(0, start - 2**12) : start + 1].splitlines()[-1]
        rest = line_end.findall(data, position, position + 2**12)[0]
        first, *further = (
            line.decode(errors="replace").split(separator)
            for line in (lead[:-1] + value[0] + rest).splitlines()
        )
        if any(len(line) >= width and _alike(first, line) for line in further):
            opening = len(data[: start + 1].splitlines())
            raise Error(
                f"line {opening} opens a quote that closes only on line {opening + len(further)}, "
                "and the lines between look like rows. Take out the stray quotes, or write each as "
                '"" in a value that stands in quotes.'
            )


def check_last_row(data: bytes, separator: str, head: pa.Table) -> None:
    """Refuse a file whose last line has no end, and stops short of what the rows in `head` have.

    Many programs leave out the last line end, so that alone is no sign.
    """
    tail = data[-(2**17) :].splitlines()[-1].decode(errors="replace")
    if data[-1:] in b'\r\n"' or not tail.strip(f" {separator}") or tail.count('"') % 2:
        return
    cells = next(csv.reader([tail], delimiter=separator, skipinitialspace=True))
    others = [text and text.strip() for text in head.columns[-1].to_pylist()[:-1]]
    if not others or len(cells) > head.num_columns:
        return
    last = cells[-1].strip()
    if len(cells) < head.num_columns:
        cut = None not in others
    else:
        recurs = any(f"{separator}{cells[-1]}{end}".encode() in data for end in "\n\r")
        cut = not recurs and _stops_short(last, [text or "" for text in others])
    if cut:
        raise Error(
            f"the last line, {len(data.splitlines())}, seems cut short: it stops at "
            f"{quoted(tail[-40:])}. Get the whole file, or add a line end if the line is whole."
        )


def _stops_short(last: str, others: list[str]) -> bool:
    """Whether `last` is the beginning of a value like the `others` in its column."""
    many = len(others) >= _MANY
    if not last:
        return many and all(others)
    shape, shapes = _shape(last), {_shape(text) for text in others if text}
    begins = shape not in shapes and any(other.startswith(shape) for other in shapes)
    if "0" not in shape:
        return begins
    if any(re.search(r"0[-/.]0+[-/.]0|0:0|0[- ][^\W\d]{3}", other) for other in shapes):
        # Writers drop the zeros that end a fraction of a second.
        return begins and not re.search(r":00:00(\.0+)?$", shape)
    # Numbers and ids differ in length by nature, so theirs must be seen to be fixed.
    return begins and len(shapes) == 1 and (many or len(min(shapes)) >= 8)


def _shape(text: str) -> str:
    return re.sub(r"\d", "0", text)


def _alike(row: list[str], other: list[str]) -> bool:
    """Whether two lines have a number or a date of one form in the same column, or none has any."""
    forms = [[re.sub(r"\d+", "0", cell.strip(' "')) for cell in line] for line in (row, other)]
    pairs = [pair for pair in zip(*forms, strict=False) if "0" in pair[0]]
    return any(one == two for one, two in pairs) if pairs else len(row) == len(other)
