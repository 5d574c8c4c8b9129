from matplotlib.figure import Figure

import pptpp
from pptpp import plots


def test_routes_are_ranked_and_labelled_with_their_median_times():
    cases = [[(0, "open"), (time, "close")] for time in (1, 2, 9)]
    log = pptpp.read_log([[(0, "open"), (3, "lose")], *cases], unit="h", finished=True)
    ax = plots.routes(log, ax=Figure().add_subplot())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["75%", "25%"]
    assert [text.get_text() for text in ax.texts] == ["0 h", "2 h", "0 h", "3 h"]
