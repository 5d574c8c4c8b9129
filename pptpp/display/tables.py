"""Tables as printed text."""

from collections.abc import Collection, Iterable, Sequence

from tabulate import tabulate


def text_table(
    rows: Iterable[Sequence[str]], headings: Sequence[str] = (), right: Collection[str] = ()
) -> str:
    """Rows of text in columns. Those whose headings are in `right` are aligned to the right.

    >>> print(text_table([("007", "1,200"), ("7", "3")], ("case", "events"), right=["events"]))
    case      events
    007        1,200
    7              3
    """
    cells = list(rows)
    sides = ["right" if heading in right else "left" for heading in headings] if cells else None
    # Left to itself, tabulate would print the id 007 as the number 7.
    return tabulate(cells, headings, "plain", colalign=sides or None, disable_numparse=True)
