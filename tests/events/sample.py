"""One small log that every format and spelling must give back unchanged."""

from datetime import datetime

import pandas as pd

HEADER = ("case", "time", "mark")
ROWS = [
    ("7", datetime(2024, 3, 1, 9, 15), "Öffnen"),
    ("7", datetime(2024, 3, 1, 13, 40, 30), "reply, first"),
    ("7", datetime(2024, 3, 14, 12, 5), "close"),
    ("NA", datetime(2024, 3, 2, 0, 30), "Öffnen"),
    ("NA", datetime(2024, 3, 2, 0, 30), "escalate"),
    ("NA", datetime(2024, 4, 25, 23, 59, 59), "close"),
    ("007", datetime(2024, 3, 5, 8, 0), "Öffnen"),
]


def frame():
    return pd.DataFrame(ROWS, columns=HEADER)


def text(separator=",", spelling="%Y-%m-%d %H:%M:%S", header=HEADER):
    return frame().to_csv(
        index=False, sep=separator, date_format=spelling, header=list(header), lineterminator="\n"
    )


def rows(log):
    return list(log.to_frame().itertuples(index=False, name=None))
