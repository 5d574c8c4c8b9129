"""Measures of how well predicted marks and gaps agree with what happened."""

import numpy as np

BINS = 10
MIDPOINTS = (np.arange(BINS) + 0.5) / BINS


def weighted_f1(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The F1 score of each mark, averaged with weights by how often the mark is the truth."""
    support = np.bincount(truth)
    guesses = np.bincount(predicted, minlength=len(support))[: len(support)]
    hits = np.bincount(truth, truth == predicted)
    return float((support * 2 * hits / np.maximum(support + guesses, 1)).sum() / len(truth))


def reliability(confidence: np.ndarray, correct: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each bin of confidence: its share of the events, its mean confidence and its accuracy."""
    bins = np.clip(np.ceil(confidence * BINS).astype(int) - 1, 0, BINS - 1)
    count = np.bincount(bins, minlength=BINS)
    means = (np.bincount(bins, each, BINS) / np.maximum(count, 1) for each in (confidence, correct))
    return count / len(bins), *means


def calibration_errors(confidence: np.ndarray, correct: np.ndarray) -> tuple[float, float]:
    """The usual expected calibration error, and that of Bosser and Ben Taieb (2023).

    Theirs weighs all bins alike, compares with a bin's midpoint, and gives an empty bin accuracy 0.

    >>> calibration_errors(np.array([0.75] * 4), np.array([True, True, True, False]))
    (0.0, 0.425)
    """
    share, mean, accuracy = reliability(confidence, correct)
    return float(share @ abs(accuracy - mean)), round(float(abs(accuracy - MIDPOINTS).mean()), 12)


def coverage(ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Levels from 0 to 1, and the share of gaps that fell below the predicted quantile at each."""
    levels = np.linspace(0, 1, 101)
    return levels, np.searchsorted(np.sort(ranks), levels, "right") / len(ranks)
