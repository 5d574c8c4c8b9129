"""A command never writes over a file that it reads."""

import os

from pptpp.errors import Error


def check_apart(output: str | None, *logs: str | None) -> None:
    """Refuse an `output` that is one of the `logs`, under any name."""
    paths = [os.path.expanduser(path or "") for path in (output, *logs)]
    written, *read = (os.stat(path) if os.path.exists(path) else None for path in paths)
    if written and any(each and os.path.samestat(written, each) for each in read):
        raise Error(f"{output} is the log itself. Give the output another name.")
