"""Progress bars, for a terminal or a notebook. TQDM_DISABLE=1 turns them all off."""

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
    return tqdm(leave=False, **options, **({} if shown else {"disable": True}))
