"""The options that say when business is done, for deadlines in `bd` and `bh`."""

import argparse
import re
from pathlib import Path
from typing import Any

from pptpp.errors import Error


def add_calendar_options(parser: argparse.ArgumentParser) -> None:
    """Add --working-hours, --working-days and --holidays."""
    group = parser.add_argument_group("business time")
    group.add_argument("--working-hours", metavar="FROM-TO", help="default: 9-17")
    group.add_argument("--working-days", metavar="DAYS", help="default: Mon-Fri")
    group.add_argument(
        "--holidays",
        action="extend",
        nargs="+",
        metavar="DATE|FILE",
        help="dates such as 2026-12-25, or a file whose lines begin with one",
    )


def calendar_from(args: argparse.Namespace) -> dict[str, Any]:
    """Those options, as the keyword `calendar`."""
    holidays = [day for given in args.holidays or () for day in _days(given)]
    options = {"hours": args.working_hours, "days": args.working_days, "holidays": holidays}
    return {name: value for name, value in options.items() if value}


def _days(given: str) -> list[str]:
    if re.fullmatch(r"[\d, -]+", given):
        return given.replace(",", " ").split()
    try:
        # Only the dates are read, so the encoding of any names after them does not matter.
        text = Path(given).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as fault:
        raise Error(
            f"--holidays takes dates such as 2026-12-25, or a file. {given}: {fault.strerror}."
        ) from None
    days = re.findall(r'^[ \t"]*([^\s,;"#]+)', text, re.MULTILINE)
    has_header = len(days) > 1 and not re.search(r"\d", days[0])
    return days[has_header:]
