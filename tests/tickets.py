"""Logs of tickets that open at given times, for tests of totals."""

import numpy as np
import pandas as pd

import pptpp
from pptpp.models.helpdesk import Helpdesk

MONDAY = pd.Timestamp("2024-01-01")


def office_openings(weeks, a_day, seed=0, swing=0.0):
    """Hours from a Monday: Poisson, from 9 to 17 on working days. Weeks vary by a `swing`."""
    random = np.random.default_rng(seed)
    days = np.arange(7 * weeks)
    level = random.lognormal(-(swing**2) / 2, swing, weeks).repeat(7)
    day = days.repeat(random.poisson(a_day * level * (days % 7 < 5)))
    return np.sort(24 * day + random.uniform(9, 17, len(day)))


def ticket_frame(opened, until):
    """Simulated tickets that open so many hours after `MONDAY`, a quarter of them in the north."""
    log = pptpp.simulate(Helpdesk(), len(opened), seed=0)
    hours = opened[log.case] + log.time
    frame = log.to_frame().assign(time=MONDAY + pd.to_timedelta(hours, "h").round("s"))
    return frame.assign(team=np.where(log.case % 4, "south", "north"))[hours <= until]


def ticket_log(opened, until):
    end = MONDAY + pd.Timedelta(hours=until)
    frame = ticket_frame(opened[opened <= until], until)
    return pptpp.read_log(frame, closing="close", attributes=["team"], until=end)
