"""Backtests: cut held-out cases at past moments, ask, and compare with what then happened.

`moments` chooses the cuts, `outcomes` reads what followed each, and `censoring` makes up for the
outcomes that the log has not decided. `forecasts` and `baseline` predict, and `scores` compares.
`totals` scores a total at past dates, against what `past_totals` reads from the log.
"""

from pptpp.api.backtest.report import Backtest
from pptpp.api.backtest.running import backtest

__all__ = ["Backtest", "backtest"]
