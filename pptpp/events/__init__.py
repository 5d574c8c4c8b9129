"""Event logs: read them as their users have them, check them, and split them.

>>> log = read_log([[(0, "open"), (2.5, "close")], [(0, "open")]], unit="h")
>>> log
<Log: 2 cases, 3 events, 2 marks, time in h>
>>> log.gaps
array([0. , 2.5, 0. ])
"""

from pptpp.events.history import history_log
from pptpp.events.inspection import Inspection, inspect
from pptpp.events.log import Log
from pptpp.events.read.reading import read_log

__all__ = ["Inspection", "Log", "history_log", "inspect", "read_log"]
