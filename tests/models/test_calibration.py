import numpy as np
import pytest
from scipy.special import softmax

from qhar.models.calibration import fit_temperature


@pytest.fixture
def calibrated():
    """Logits, and labels drawn from their softmax by the Gumbel-max trick."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 4))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("criterion", ["log_loss", "accuracy"])
def test_temperature_recovers_a_known_logit_scale(calibrated, criterion):
    logits, labels = calibrated
    assert fit_temperature(3 * logits, labels, criterion=criterion) == pytest.approx(3, rel=0.06)


def test_temperature_matches_soft_targets_exactly(calibrated):
    logits, _ = calibrated
    assert fit_temperature(logits, softmax(logits / 2.5, axis=1)) == pytest.approx(2.5, rel=1e-3)


@pytest.mark.parametrize(("criterion", "expected"), [("log_loss", 9 / 10), ("accuracy", 8 / 9)])
def test_eight_correct_predictions_do_not_give_full_confidence(criterion, expected):
    labels = np.arange(8) % 2
    logits = 2 * np.eye(2)[labels]
    temperature = fit_temperature(logits, labels, criterion=criterion)
    assert softmax(logits[0] / temperature).max() == pytest.approx(expected, abs=1e-3)


def test_integer_sample_weights_equal_repetition(calibrated):
    logits, labels = (column[:50] for column in calibrated)
    counts = np.arange(50) % 3 + 1
    expected = fit_temperature(logits.repeat(counts, axis=0), labels.repeat(counts))
    assert fit_temperature(logits, labels, counts) == pytest.approx(expected, rel=1e-4)
