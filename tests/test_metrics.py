import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics
from sklearn.calibration import calibration_curve

from qhar import metrics


@pytest.mark.parametrize("seed", range(8))
def test_metrics_match_sklearn_with_tied_scores(seed):
    rng = np.random.default_rng(seed)
    n_classes = int(rng.integers(2, 8))
    y_true = np.r_[np.arange(n_classes), rng.integers(n_classes, size=40)]
    votes = rng.integers(0, 4, (len(y_true), n_classes)) + np.eye(n_classes)[y_true] * rng.integers(
        2, size=(len(y_true), 1)
    )
    votes[:, 0] += 1
    probabilities = votes / votes.sum(axis=1, keepdims=True)
    y_pred, is_positive = probabilities.argmax(axis=1), np.eye(n_classes)[y_true]
    scores = metrics.compute_metrics(y_true, probabilities)

    precision, recall, f1, _ = sklearn_metrics.precision_recall_fscore_support(
        y_true, y_pred, average=None, zero_division=0
    )
    tn, fp, fn, tp = sklearn_metrics.multilabel_confusion_matrix(y_true, y_pred).reshape(n_classes, 4).T
    expected = {
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "specificity": tn / (tn + fp),
        "false_positive_rate": fp / (tn + fp),
        "one_vs_rest_accuracy": (tp + tn) / (tp + tn + fp + fn),
        "roc_auc": sklearn_metrics.roc_auc_score(is_positive, probabilities, average=None),
        "average_precision": sklearn_metrics.average_precision_score(
            is_positive, probabilities, average=None
        ),
    }
    for name, values in expected.items():
        assert scores[name] == pytest.approx([*values, values.mean()]), name
    assert scores["accuracy"] == pytest.approx([*recall, sklearn_metrics.accuracy_score(y_true, y_pred)])
    assert scores["log_loss"][-1] == pytest.approx(sklearn_metrics.log_loss(y_true, probabilities))
    assert (
        metrics.compute_confusion_matrix(y_true, y_pred, n_classes)
        == sklearn_metrics.confusion_matrix(y_true, y_pred)
    ).all()


def test_absent_class_is_nan_and_excluded_from_the_macro_average():
    y_true, probabilities = np.array([0, 0, 2]), np.array([[0.6, 0.1, 0.3], [0.3, 0.1, 0.6], [0.1, 0.1, 0.8]])
    scores = metrics.compute_metrics(y_true, probabilities)
    assert all(np.isnan(values[1]) for values in scores.values())
    assert scores["f1"][-1] == pytest.approx(sklearn_metrics.f1_score(y_true, [0, 2, 2], average="macro"))


def test_class_rates_reproduce_table_3_of_the_qwsa_paper():
    # 100 clips per class. The table's recalls determine the false negatives, and its specificities
    # the false positives.
    confusion = np.diag([99, 97, 95, 99, 98, 100])
    for row, column, count in [
        (0, 5, 1),
        (1, 2, 2),
        (1, 0, 1),
        (2, 1, 3),
        (2, 3, 1),
        (2, 4, 1),
        (3, 4, 1),
        (4, 3, 2),
    ]:
        confusion[row, column] = count
    rates = {name: 100 * values for name, values in metrics.compute_class_rates(confusion).items()}
    assert rates["f1"] == pytest.approx([99.00, 97.00, 96.45, 98.02, 98.00, 99.50], abs=0.005)
    averages = [rates[name].mean() for name in ("one_vs_rest_accuracy", "recall", "specificity", "f1")]
    assert averages == pytest.approx([99.33, 98.00, 99.60, 97.99], abs=0.005)


def test_calibration_bins_match_sklearn():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.3, 1, 5000)
    correct = rng.random(5000) < confidence - 0.1
    calibration = metrics.compute_calibration(confidence, correct)
    np.testing.assert_allclose(
        [calibration.accuracy, calibration.confidence],
        calibration_curve(correct, confidence, n_bins=10, strategy="uniform"),
    )
    assert calibration.error == pytest.approx(0.1, abs=0.02)
