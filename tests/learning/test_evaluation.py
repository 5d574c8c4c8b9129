import math

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from sklearn.metrics import f1_score

import pptpp
from pptpp import learning
from pptpp.learning import scoring
from pptpp.learning.calibration import calibration_errors, weighted_f1
from pptpp.models import encoders
from tests.known import Desk, random_chain, random_desk
from tests.learning.samples import Rates, window


def test_the_parts_of_the_likelihood_are_means_per_case():
    log = pptpp.read_log([[(1, "a"), (2, "b")], [(0.5, "b")]], start=0)
    scores = pptpp.evaluate(Rates([1.0, 3.0], end=0.2), log)
    assert scores.nll_time == pytest.approx((4 * 2.5 - 3 * math.log(4)) / 2)
    assert scores.nll_mark == pytest.approx(-math.log(0.25 * 0.75**2) / 2)
    assert scores.nll_end == pytest.approx(-math.log(0.8**3 * 0.2**2) / 2)
    assert (scores.accuracy, scores.ece) == pytest.approx((2 / 3, 0.75 - 2 / 3), abs=1e-6)


def test_f1_is_scikit_learns():
    random = np.random.default_rng(0)
    truth, predicted = random.choice([0, 1, 3], 200), random.choice([0, 2, 3, 5], 200)
    expected = f1_score(truth, predicted, average="weighted")
    assert weighted_f1(truth, predicted) == pytest.approx(expected)


def test_the_two_calibration_errors_weigh_bins_differently():
    confidence, correct = np.array([0.92, 0.98, 1.0, 0.31]), np.array([1, 1, 0, 1], bool)
    empty = 5 - 0.95 - 0.35
    expected = (0.9 + 0.69) / 4, (empty + (0.95 - 2 / 3) + 0.65) / 10
    assert calibration_errors(confidence, correct) == pytest.approx(expected)


@pytest.fixture(scope="module")
def short_windows():
    """A Poisson process of rate 2, in windows so short that the gaps seen are not typical."""
    random = np.random.default_rng(0)
    cases = [np.sort(random.random(random.poisson(2))).tolist() for _ in range(1500)]
    return window(*cases, until=1)


def test_only_the_true_model_is_calibrated_in_time(short_windows):
    limit = 1.63 / math.sqrt(len(short_windows.mark))  # Kolmogorov's, at 1%
    assert pptpp.evaluate(Rates([2.0]), short_windows).time_calibration < limit
    assert pptpp.evaluate(Rates([4.0]), short_windows).time_calibration > limit


def test_plots_draw_on_the_axes_they_are_given(short_windows):
    scores = pptpp.evaluate(Rates([2.0]), short_windows)
    marks = scores.plot_reliability(Figure().add_subplot())
    assert marks.lines[-1].get_xydata().tolist() == [[1, 1]]
    levels, shares = scores.plot_time_rescaling(Figure().add_subplot()).lines[-1].get_data()
    assert shares == pytest.approx(levels, abs=0.03)


def test_a_model_without_time_has_no_time_scores():
    scores = pptpp.evaluate(random_chain(), [list("abc")])
    assert scores.nll_time == 0 and "time_calibration" not in repr(scores)
    with pytest.raises(pptpp.Error, match="No gap was scored"):
        scores.plot_time_rescaling()


def test_an_opaque_state_is_scored_step_by_step_to_the_same_value():
    class Opaque(Desk):
        def select(self, state, rows):
            return state[rows]

    desk, log = random_desk(), window([(1, "a"), (2, "c")], [], [(1, "e")], until=3)
    opaque = Opaque(desk.state_dict(), "h")
    assert pptpp.evaluate(opaque, log).nll == pytest.approx(pptpp.evaluate(desk, log).nll)


@pytest.mark.parametrize("kind", ["tallymix", "condlognormmix"])
def test_a_long_case_scores_the_same_in_slices(kind, monkeypatch):
    random = np.random.default_rng(0)
    times, marks = random.random(60).cumsum().tolist(), random.choice(["a", "b"], 60).tolist()
    log = window(list(zip(times, marks, strict=True)), [(1, "a")], until=61)
    model = learning.fit(log, kind, epochs=1)
    whole = pptpp.evaluate(model, log)
    monkeypatch.setattr(scoring, "STEPS", 7)
    monkeypatch.setattr(encoders, "_RUN", 9)
    sliced = pptpp.evaluate(model, log)
    np.testing.assert_allclose(sliced.per_case, whole.per_case, rtol=1e-5)
    assert sliced.to_dict() == pytest.approx(whole.to_dict(), abs=1e-3)


def test_a_nan_is_located():
    desk = random_desk()
    desk.rate[2] = torch.nan
    with pytest.raises(pptpp.Error, match=r'nan to event 2 \("a"\) of case "0", at the site "gap"'):
        pptpp.evaluate(desk, pptpp.read_log([[(1, "c"), (2, "a")]], start=0, until="last"))
