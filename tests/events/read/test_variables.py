import numpy as np
import pandas as pd

from pptpp.events import read_log

ORDERS = pd.DataFrame(
    {
        "customer": ["b", "a", "a", "b", "a"],
        "time": [4, 0, 5, 1, 2],
        "kind": ["refund", "order", "order", "order", "call"],
        "amount": ["(5)", "$12.00", "$1,200.50", "$7", ""],
        "team": ["south", "north", None, "south", "east"],
    }
)


def test_fields_follow_their_events_through_sorting_cutting_and_a_frame():
    log = read_log(ORDERS, mark="kind", fields=["amount", "team"])
    assert log.field_kinds == {"amount": float, "team": ("east", "north", "south")}
    np.testing.assert_array_equal(log.fields["amount"], [12, np.nan, 1200.5, 7, -5])
    assert log.fields["team"].tolist() == [1, 0, -1, 2, 2]
    assert log.take([1]).fields["amount"].tolist() == [7, -5]
    assert log.cut(2).fields["team"].tolist() == [1, 0, 2]
    assert log.windows(2).fields["team"].tolist() == [1, 0, 0, -1, 2, 2]
    again = read_log(log.to_frame(), fields=["amount", "team"])
    pd.testing.assert_frame_equal(again.to_frame(), log.to_frame())
