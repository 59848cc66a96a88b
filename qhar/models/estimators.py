"""scikit-learn estimators for any feature matrix, which wrap the classes that a `Recognizer` uses.

The wrapped classes do not derive from scikit-learn's, since importing it would slow a prediction by half.

A `Recognizer` is qhar's end-to-end classifier of video clips. Its network, `QICNN`, is an optional dense
input projection (the "trained map"), a variational quantum circuit and a dense head; `QICNNMethod` trains it.
A control is a classical replacement for the circuit, for ablation. `STANDALONE` holds the default settings,
and `QI_CNN_NAMES` the names of the circuit, network and training settings.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from qhar.circuits import QuantumLayer, serialize_arguments
from qhar.errors import InputError
from qhar.models.class_scores import RidgeClassScores, encode_training_columns
from qhar.models.qicnn_method import QICNNMethod
from qhar.preprocessing.fuzzy import FuzzyWeights
from qhar.preprocessing.training_set import TrainingSet
from qhar.settings import QI_CNN_NAMES, STANDALONE, Runtime

FLOAT_DTYPES = (np.float64, np.float32)  # any other dtype is converted to the first


class _SupervisedTransformer(TransformerMixin, BaseEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class FuzzyWeighting(FuzzyWeights, _SupervisedTransformer):
    __doc__ = FuzzyWeights.__doc__

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        return super().fit(*_validate_training_data(self, X, y), groups)

    def transform(self, X: Any) -> np.ndarray:
        return super().transform(_validate_inputs(self, X))


class ClassScores(RidgeClassScores, _SupervisedTransformer):
    __doc__ = RidgeClassScores.__doc__

    def fit(self, X: Any, y: Any, groups: Any = None, reliability: Any = None) -> Self:
        return super().fit(*_validate_training_data(self, X, y), groups, reliability)

    def transform(self, X: Any) -> np.ndarray:
        return super().transform(_validate_inputs(self, X))


@dataclass(kw_only=True, eq=False, repr=False)
class QICNNClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that trains a `QICNN` on a feature matrix.

    Args:
        n_qubits: The number of qubits, from 2 to 20.
        n_layers: The repetitions of a built-in ansatz.
        ansatz: "ry", "mixed", "rxyz", or a parameterised Qiskit circuit.
        entanglement: "ring", "line" or "none".
        encoding: "amplitude", "block-amplitude", "angle", "staircase", or a Qiskit feature map.
        block_qubits: The size of each block of "block-amplitude".
        n_patches: The patches of the inputs on which the circuit runs. None is 5 for "block-amplitude", and 1
            for any other encoding.
        reupload: Repeat an angle encoding before each layer (data re-uploading).
        observables: "singles", "pairs", or a list of Pauli strings and sums.
        backend: A backend name, object or class, as for `QuantumLayer`.
        shots: The measurements of each circuit; None is exact on a simulator.
        gradient: "auto", "parameter-shift" or "spsa".
        mitigation: The error mitigation: "none", "readout" or "zne".
        class_scores: Stack the network on a ridge classifier; "auto" does so for a trained map on more than
            256 features.
        trained_map: Put a learned input projection before the circuit.
        layer: "quantum", or the control "classical" or "none".
        hidden: The width of the head's hidden layer.
        noise: The strength, in [0, 1), of the device noise that is simulated in training.
        steps: The number of Adam steps.
        batch_size: The samples in each step.
        learning_rate: The initial learning rate.
        circuit_rate_factor: Multiplies it for the circuit's weights.
        anneal: Decay the learning rate to zero on a cosine schedule.
        label_smoothing: The label smoothing of the cross-entropy, in [0, 1).
        train_circuit: False freezes the circuit at its random initial weights.
        teacher: The temperature of knowledge distillation from a ridge classifier; 0 trains on hard labels.
        max_executions: The limit on circuits × shots for a paid backend.
        allow_noisy: Run on a real QPU even if its expected fidelity is too low to return a signal.
        device: The torch device, such as "cpu" or "cuda".
        standardize: Scale each feature to unit variance before the trained map.
        random_state: A seed, a `RandomState` or None.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        network_: The trained `QICNN`. On the CPU it has double precision if `X` had.
        history_: The "loss" and "accuracy" of each training step.
    """

    n_qubits: int = STANDALONE.circuit.n_qubits
    n_layers: int = STANDALONE.circuit.n_layers
    ansatz: Any = STANDALONE.circuit.ansatz
    entanglement: str = STANDALONE.circuit.entanglement
    encoding: Any = STANDALONE.circuit.encoding
    block_qubits: int = STANDALONE.circuit.block_qubits
    n_patches: int | None = STANDALONE.circuit.n_patches
    reupload: bool = STANDALONE.circuit.reupload
    observables: Any = STANDALONE.circuit.observables
    backend: Any = STANDALONE.circuit.backend
    shots: int | None = STANDALONE.circuit.shots
    gradient: str = STANDALONE.circuit.gradient
    mitigation: str = STANDALONE.circuit.mitigation
    class_scores: bool | Literal["auto"] = STANDALONE.network.class_scores
    trained_map: bool = STANDALONE.network.trained_map
    layer: str = STANDALONE.network.layer
    hidden: int = STANDALONE.network.hidden
    noise: float = STANDALONE.network.noise
    steps: int = STANDALONE.training.steps
    batch_size: int = STANDALONE.training.batch_size
    learning_rate: float = STANDALONE.training.learning_rate
    circuit_rate_factor: float = STANDALONE.training.circuit_rate_factor
    anneal: bool = STANDALONE.training.anneal
    label_smoothing: float = STANDALONE.training.label_smoothing
    train_circuit: bool = STANDALONE.training.train_circuit
    teacher: float = STANDALONE.training.teacher
    max_executions: int = Runtime.max_executions
    allow_noisy: bool = Runtime.allow_noisy
    device: str = Runtime.device
    standardize: bool = True
    random_state: Any = STANDALONE.seed

    def fit(self, X: Any, y: Any, groups: Any = None, reliability: Any = None) -> Self:
        """Train the network.

        Args:
            X: Features of shape (samples, features).
            y: Labels of shape (samples,).
            groups: The cross-validation group of each sample, for the ridge classifier of `class_scores` or
                `teacher`. None is one group for each sample.
            reliability: Positive sample weights for that classifier, of shape (samples,). None is all ones.

        Returns:
            This estimator.

        Raises:
            InputError: If a parameter is invalid or would be ignored, or `y` has only one class.
        """
        X, y = _validate_training_data(self, X, y)
        labels, groups, sample_weight = encode_training_columns(y, groups, reliability)
        seed = self.random_state
        method = self._build_method(
            seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        )
        is_scaled = bool(self.standardize and method.settings.network.has_input_projection)
        scaler = StandardScaler(with_mean=is_scaled, with_std=is_scaled).set_output(transform="default")
        data = TrainingSet(scaler.fit_transform(X), labels, sample_weight, np.arange(len(X)), groups)
        method.fit(data)
        self.classes_, self.scaler_, self.method_ = np.unique(y), scaler, method
        self.network_, self.history_ = method.network.module, method.history
        if X.dtype == np.float64 and next(self.network_.parameters()).is_cpu:
            self.network_.double()  # in single precision, a sample's last digits depend on its batch
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return class probabilities of shape (samples, classes).

        Args:
            X: Features of shape (samples, features).
        """
        inputs = self._preprocess_inputs(X)
        return self.method_.predict_proba(inputs)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable labels, of shape (samples,).

        Args:
            X: Features of shape (samples, features).
        """
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def calibrate(self, X: Any, y: Any) -> Self:
        """Refit the temperature of the probabilities on held-out samples, and return this estimator.

        Args:
            X: Features of shape (samples, features).
            y: Labels of shape (samples,).

        Raises:
            InputError: If `y` has a label that is not in `classes_`.
        """
        inputs = self._preprocess_inputs(X)
        if unknown := np.setdiff1d(y, self.classes_).tolist():
            raise InputError(f"The label {unknown[0]!r} is not one that the classifier was trained on.")
        self.method_.calibrate(inputs, np.searchsorted(self.classes_, y))
        return self

    def circuit_inputs(self, X: Any) -> np.ndarray:
        """Return the values that reach the circuit, of shape (samples, circuit.in_features).

        Args:
            X: Features of shape (samples, features).
        """
        inputs = self._preprocess_inputs(X)
        return self.method_.compute_circuit_inputs(inputs)

    @property
    def circuit(self) -> QuantumLayer | None:
        """The quantum layer, trained if the estimator is; None if a control replaces it."""
        return (self.method_ if hasattr(self, "method_") else self._build_method(seed=0)).circuit

    def _build_method(self, seed: Any) -> QICNNMethod:
        parameters = serialize_arguments({name: getattr(self, name) for name in QI_CNN_NAMES - {"backend"}})
        runtime = Runtime(
            device=self.device,
            backend=self.backend,
            max_executions=self.max_executions,
            allow_noisy=self.allow_noisy,
        )
        return QICNNMethod(STANDALONE.replace(**parameters, seed=seed), runtime)

    def _preprocess_inputs(self, X: Any) -> np.ndarray:
        X = _validate_inputs(self, X)
        return self.scaler_.transform(X)


def _validate_training_data(estimator: BaseEstimator, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    X, y = validate_data(estimator, X, y, dtype=FLOAT_DTYPES)
    check_classification_targets(y)
    return X, y


def _validate_inputs(estimator: BaseEstimator, X: Any) -> np.ndarray:
    check_is_fitted(estimator)
    return validate_data(estimator, X, dtype=FLOAT_DTYPES, reset=False)
