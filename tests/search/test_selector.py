"""Feature selection with `SharkSelector`."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from qhar.errors import InputError
from qhar.search.selector import SharkSelector


@pytest.mark.parametrize("seed", range(3))
def test_fit_selects_informative_features(seed):
    rng = np.random.default_rng(seed)
    labels, features = np.arange(120) % 3, rng.normal(size=(120, 140))
    informative_indices = rng.choice(140, 14, replace=False)
    features[:, informative_indices] += 1.5 * np.eye(3)[labels][:, np.arange(14) % 3]
    support = SharkSelector(keep=0.3, random_state=seed).fit(features, labels).get_support()
    assert support.sum() == 42
    assert support[informative_indices].sum() >= 13  # a random subset would contain about 4


def test_fit_drops_feature_that_only_identifies_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(120) // 6
    labels = groups % 2
    features = np.c_[groups + rng.normal(0, 0.01, 120), labels + rng.normal(0, 0.7, 120)]
    selector = SharkSelector(keep=0.5, n_parts=1).fit(features, labels, groups)
    assert selector.get_support().tolist() == [False, True]


def test_selector_passes_scikit_learn_estimator_checks():
    results = check_estimator(SharkSelector(budget=4, n_parts=2), on_skip=None, on_fail=None)
    assert results
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


def test_fit_rejects_keep_of_zero():
    with pytest.raises(InputError, match="keep must be"):
        SharkSelector(keep=0).fit(np.eye(2), [0, 1])
