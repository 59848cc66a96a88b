from dataclasses import replace

import numpy as np
import pytest

from qhar.preprocessing.training_set import TrainingSet, balance_class_weights


@pytest.mark.parametrize("name", ["labels", "sample_weight", "clip_index", "subject_groups"])
@pytest.mark.parametrize("shape", [(3,), (4, 1)])
def test_training_set_rejects_a_column_of_the_wrong_shape(name, shape):
    data = TrainingSet(np.zeros((4, 2)), np.arange(4) % 2, np.ones(4), np.arange(4), np.arange(4))
    with pytest.raises(ValueError, match=rf"{name} must have shape \(4,\)"):
        replace(data, **{name: np.zeros(shape, int)})


def test_balanced_weights_have_the_same_total_for_every_class():
    labels = np.repeat([0, 1, 2], [14, 10, 6])
    weights = balance_class_weights(labels, np.linspace(0.1, 1, 30))
    np.testing.assert_allclose(np.bincount(labels, weights), 10)
