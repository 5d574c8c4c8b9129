"""Progress bars, for a terminal or a notebook. TQDM_DISABLE=1 turns them all off."""

import os
import sys
import warnings
from typing import Any

from tqdm import TqdmWarning

with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm


def progress_bar(shown: bool | None = None, **options: Any) -> tqdm:
    """A bar that clears itself. By default it shows only where a person is watching."""
    if shown is None:
        shown = "ipykernel" in sys.modules or sys.stderr.isatty()
    # tqdm's notebook bars do not read the variable themselves.
    return tqdm(leave=False, disable=not shown or "TQDM_DISABLE" in os.environ, **options)
