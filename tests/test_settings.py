from qhar import QICNN, QICNNClassifier
from qhar.circuits import QuantumLayer
from qhar.settings import Settings, resolve_preset


def test_field_defaults_equal_the_default_preset():
    assert Settings() == resolve_preset("default")


def test_standalone_classes_default_to_three_layers_and_single_qubit_observables():
    for layer in (QuantumLayer(), QICNN(5, 2).circuit, QICNNClassifier().circuit):
        assert (len(layer.weight), layer.out_features) == (3 * 8, 3 * 8)
