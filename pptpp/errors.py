"""The one exception that users catch, and the words that errors share."""

import difflib
import importlib
import json
from collections.abc import Iterable
from types import ModuleType


class Error(Exception):
    """Anything that a user can cause. The message says what, where, and what to do."""


def quoted(text: str) -> str:
    """`text` in double quotes, with control characters escaped so that it stays text."""
    return json.dumps(text, ensure_ascii=False)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence offering the closest known word, with a leading space; empty if none is close.

    >>> suggestion("escalte", ["escalate", "close"])
    ' Did you mean "escalate"?'
    """
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {quoted(by_folded[close[0]])}?" if close else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as missing:
        raise Error(
            f"This needs the package {module}, which is not installed. "
            f'In the pptpp checkout, run: pip install ".[{extra}]"'
        ) from missing
