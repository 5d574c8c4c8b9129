import numpy as np
import pandas as pd
import pytest

import pptpp
from pptpp.learning.conventions import conventions_of


@pytest.mark.parametrize("effect", [None, "openings", "waits", "marks", "hours"])
def test_a_calendar_is_read_only_where_it_matters(effect):
    rng = np.random.default_rng(0)
    start = rng.uniform(0, 60, 1000)
    weekend = start % 7 < 2
    start = {"openings": start + 2 * weekend, "hours": start // 1 + start % 1 / 3}.get(
        effect, start
    )
    wait = rng.exponential(np.where(weekend & (effect == "waits"), 14, 7))
    won = rng.uniform(size=1000) < np.where(weekend & (effect == "marks"), 0.3, 0.5)
    time = pd.Timestamp("2025-03-01") + pd.to_timedelta([*start, *start + wait], "D")
    marks = ["open"] * 1000 + list(np.where(won, "win", "loss"))
    log = pptpp.read_log(pd.DataFrame({"case": [*range(1000)] * 2, "time": time, "mark": marks}))
    assert conventions_of(log, 1.0).calendar == (effect is not None)
