"""`Recognizer`, the facade that connects data loading and feature extraction to the core model.

A clip is one video or skeleton sequence, and its subject is the recorded person. Descriptors are the feature
extractors that `describe` runs, and the method is the classifier. The default method, QI-CNN, is a network
with a variational quantum circuit, which runs on a backend (a simulator or a device); a control is a
classical replacement for that circuit. The setting `withhold` is the target false rejection rate of open-set
detection.
"""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np

from qhar.circuits import BackendSpec, QuantumLayer, RunPlan, abbreviate_argument, combine_plans, dry_run
from qhar.core.configuration import (
    apply_overrides,
    get_backend_spec,
    get_overrides,
    parse_keywords,
    validate_inference_overrides,
)
from qhar.core.fine_tuning import fine_tune_model, plan_fine_tuning
from qhar.core.methods import build_method
from qhar.core.model import TrainedModel, train_model, validate_classes
from qhar.data import ClipSource, Dataset, DatasetLike, Label, as_clips, as_dataset
from qhar.errors import InputError, QharError
from qhar.features import ClipFeatures, extract_dataset_features
from qhar.files import PathLike
from qhar.models.answer import Answer
from qhar.models.fine_tuning import FineTuningOptions
from qhar.models.method import FeatureMethod
from qhar.models.qicnn_method import QICNNMethod
from qhar.serialization.records import load_model, save_model
from qhar.settings import Runtime, Settings, resolve_preset
from qhar.workers import Workers

if TYPE_CHECKING:
    from qhar.evaluation.results import Evaluation, TemporalEvaluation
    from qhar.timeline import Timeline


class Recognizer:
    """An activity classifier that trains on labelled clips, and rejects clips that are unlike them.

    Methods that take `clips` accept a path, `Clip`, `Dataset`, `Frames`, `Skeleton` or feature matrix, or a
    list of those. They raise `QharError` if the recogniser is untrained, and `InputError` for an unreadable
    clip.

    Args:
        preset: "default", "light", "paper" or "hardware".
        **overrides: Any setting by name, or `jobs`, `device`, `max_executions` or `allow_noisy`. `detector`,
            `descriptors`, `method` and `backend` also take your own classes, and `ansatz` and `encoding`
            take parameterised Qiskit circuits.

    Attributes:
        settings: Everything that determines what is learned.
        runtime: The device, worker count and execution budget, which are never saved.
        method: The classifier, fitted if the recogniser is.
        extraction_spec: The detector and descriptors that `describe` runs.
        classes_: After training, the sorted labels, in the order of the columns of `predict_proba`.
        skipped_: After training, the reason why each skipped clip was left out, by name.

    Raises:
        InputError: If the preset or a setting is unknown, invalid, or would have no effect.
    """

    _changed_backend_settings: frozenset[str] = frozenset()  # by `on` or `load`, after training

    def __init__(self, /, preset: str = "default", **overrides: Any) -> None:
        self._configure(*apply_overrides(resolve_preset(preset), Runtime(), overrides))

    def __repr__(self) -> str:
        arguments = [
            f"{name}={abbreviate_argument(name, v) or repr(v)}" for name, v in self.overrides.items()
        ]
        return f"Recognizer({', '.join([f'preset={self.preset!r}', *arguments])})"

    def _repr_html_(self) -> str:
        status = "Not trained yet."
        if self._model:
            status = f"Trained on {len(self.classes_)} classes: {', '.join(map(str, self.classes_))}."
        circuit = self.circuit._repr_html_() if self.circuit else ""
        return f"<p><b>{escape(repr(self))}</b><br>{escape(status)}</p>{circuit}"

    @property
    def preset(self) -> str:
        """The name of the preset."""
        return self.settings.preset

    @property
    def overrides(self) -> dict[str, Any]:
        """The settings that differ from the preset's, as a config file would hold them."""
        return get_overrides(self.settings)

    @property
    def circuit(self) -> QuantumLayer | None:
        """QI-CNN's quantum layer, trained if the recogniser is; None for other methods and for controls."""
        return self.method.circuit

    @property
    def backend(self) -> BackendSpec:
        """The backend that runs the circuit."""
        return get_backend_spec(self.settings, self.runtime)

    @property
    def trained_model(self) -> TrainedModel:
        """The fitted pipeline, classifier and open-set detector. It raises `QharError` before training."""
        if self._model is None:
            raise QharError("This Recognizer is not trained yet: call fit, or use qhar.load.")
        return self._model

    @property
    def held_out_recall(self) -> dict[Label, float]:
        """The leave-one-subject-out recall of each class, estimated by a kernel ridge classifier.

        It is empty unless the method reads the same pooled features as that classifier.
        """
        detector = self.trained_model.detector
        if detector is None or not isinstance(self.method, FeatureMethod):
            return {}
        recalls = zip(self.classes_.tolist(), detector.scorer.out_of_fold_recall.tolist(), strict=True)
        return {label: recall for label, recall in recalls if np.isfinite(recall)}

    def fit(self, data: DatasetLike) -> Self:
        """Extract features and train. "val" clips only calibrate, and "test" clips are never read.

        Args:
            data: A `Dataset`, its path, or a tuple (features, labels, subjects), of which the last is
                optional.

        Returns:
            This recogniser.

        Raises:
            InputError: If there are fewer than two classes, or a clip is unreadable and `data.skip_bad` is
                False.
            QharError: If `on` or `load` has changed the trained model's backend; see `fine_tune`.
        """
        self._check_backend_unchanged()
        data = as_dataset(data)
        data = data[[clip.split != "test" for clip in data]]
        validate_classes(data.select_split("train"))
        return self.fit_described(*self.clone().describe(data))

    @overload
    def fine_tune(
        self,
        data: DatasetLike,
        steps: int = ...,
        *,
        batch_size: int | None = ...,
        train_circuit: bool = ...,
        seed: int = ...,
        dry_run: Literal[False] = ...,
    ) -> Self: ...

    @overload
    def fine_tune(
        self,
        data: DatasetLike,
        steps: int = ...,
        *,
        batch_size: int | None = ...,
        train_circuit: bool = ...,
        seed: int = ...,
        dry_run: Literal[True],
    ) -> RunPlan: ...

    def fine_tune(
        self,
        data: DatasetLike,
        steps: int = FineTuningOptions.steps,
        *,
        batch_size: int | None = None,
        train_circuit: bool = False,
        seed: int = 0,
        dry_run: bool = False,
    ) -> Self | RunPlan:
        """Continue from the trained weights, to adapt them to the noise of this recogniser's backend.

        It measures how the backend distorts the circuit's outputs, corrects that, and refits the head for the
        noise that remains. The correction applies only on this backend, with this `mitigation`.

        Args:
            data: As for `fit`. It needs a training clip of every class of the model, and no other class.
            steps: The number of batches to measure on the backend.
            batch_size: The rows in each. None is as many, from 1 to 8, as half of `max_executions` allows.
            train_circuit: Then also train the circuit's weights for `steps` steps of SPSA. It takes four
                times as many executions.
            seed: Selects the rows. A real device replays a repeated run's results, unless this differs.
            dry_run: Only estimate the cost, and send no job.

        Returns:
            This recogniser; with `dry_run`, the estimate.

        Raises:
            InputError: If the model has no circuit, or the classes of `data` are not the model's.
            QharError: If a paid backend's budget would be exceeded, in which case nothing is sent.
        """
        options = FineTuningOptions(steps, batch_size, train_circuit, seed)
        if dry_run:
            return plan_fine_tuning(self.trained_model, options)
        return self._set_model(fine_tune_model(self.trained_model, as_dataset(data), options), self.skipped_)

    def predict(self, clips: ClipSource, *, reject: bool = True) -> np.ndarray:
        """Predict a label for each clip.

        Args:
            clips: The clips to classify.
            reject: Withhold the labels of unknown clips, and those that measurement noise decides.
                If False, every clip gets its top-1 label.

        Returns:
            Labels of shape (clips,). A rejected clip has None, and the dtype is then `object`.
        """
        labels = [answer.label if reject else answer.best for answer in self.answers(clips)]
        return np.array(labels, object if None in labels else self.classes_.dtype)

    def predict_proba(self, clips: ClipSource) -> np.ndarray:
        """Predict calibrated class probabilities, without open-set rejection.

        Args:
            clips: The clips to classify.

        Returns:
            Probabilities of shape (clips, classes), in the order of `classes_`.
        """
        return self.proba_described(self._extract_features(clips))

    def answers(self, clips: ClipSource) -> list[Answer]:
        """Return detailed predictions: labels, rejection reasons, probabilities and nearest training clips.

        Args:
            clips: The clips to classify.

        Returns:
            One `Answer` for each clip.
        """
        return self.trained_model.predict_answers(self._extract_features(clips))

    def timeline(self, source: ClipSource | int, window: float = 1.5, **options: Any) -> Timeline:
        """Label a recording, camera or stream over time with a sliding window.

        Args:
            source: A clip, a camera index or a stream address.
            window: The window length in seconds, at most 1,800.
            **options: The keywords of `Timeline`, such as `step` and `min_confidence`.

        Returns:
            An iterator of `Segment` objects, which reads the source as it is iterated.
        """
        from qhar.timeline import Timeline

        return Timeline(self.trained_model, source, window, **options)

    def score(
        self, data: DatasetLike, window: float | None = None, **options: Any
    ) -> Evaluation | TemporalEvaluation:
        """Evaluate on labelled data that the model was not trained on.

        Args:
            data: As for `fit`. If any clips are marked "test", only those are scored.
            window: If given, also label each whole recording with this window, in seconds, and score the
                segments against the data's time ranges.
            **options: With `window`, the keywords of `timeline`.

        Returns:
            The metrics; with `window`, the event and time metrics too.
        """
        from qhar.evaluation.scoring import score_model

        return score_model(self.trained_model, data, window, **options)

    def circuit_inputs(self, clips: ClipSource) -> np.ndarray:
        """Return the amplitudes or angles that reach the circuit, of shape (clips, circuit.in_features).

        Args:
            clips: The clips to encode.

        Raises:
            InputError: If the method is not QI-CNN.
        """
        if not isinstance(self.method, QICNNMethod):
            raise InputError("circuit_inputs needs the method qi-cnn; this model does not have its circuit.")
        return self.method.compute_circuit_inputs(
            self.trained_model.get_method_inputs(self._extract_features(clips))
        )

    def dry_run(self, clips: ClipSource | None = None) -> RunPlan:
        """Estimate the cost of a run on this recogniser's quantum device, without sending any job.

        Args:
            clips: The clips to predict; None estimates training instead.

        Returns:
            The circuits, shots, jobs, expected fidelity and QPU time.
        """
        if clips is None or self.circuit is None:
            return combine_plans(self.method.plan_training_runs(), self.runtime.max_executions)
        return dry_run(self.circuit, len(as_clips(clips)))

    def save(self, path: PathLike) -> None:
        """Write the trained model as one pickle-free file.

        Args:
            path: The output file, which is replaced atomically.

        Raises:
            QharError: If the recogniser is untrained, or a custom stage holds a value that needs pickle.
        """
        save_model(self.trained_model, path)

    def clone(self, /, **overrides: Any) -> Self:
        """Return an untrained recogniser with the same settings.

        Args:
            **overrides: Changes to the settings, as for the constructor.
        """
        return object.__new__(type(self))._configure(*apply_overrides(self.settings, self.runtime, overrides))

    def on(self, /, backend: Any = None, **overrides: Any) -> Self:
        """Return a copy of the trained model on another backend, or with other inference settings.

        Args:
            backend: A backend name, object or class; None keeps the current one.
            **overrides: `shots`, `mitigation`, `withhold`, `jobs`, `device`, `max_executions` or
                `allow_noisy`.

        Raises:
            InputError: If an override is a setting that training has fixed.
        """
        model, overrides = self.trained_model, validate_inference_overrides(backend, overrides)
        model = model.with_settings(*parse_keywords(self.settings, self.runtime, overrides))
        changed = {
            name for name, value in model.settings.circuit if value != getattr(self.settings.circuit, name)
        }
        return type(self)._from_model(model, self.skipped_, changed | self._changed_backend_settings)

    def describe(self, data: Dataset) -> tuple[Dataset, list[ClipFeatures]]:
        """Run feature extraction, through the cache. Nothing is fitted, so folds can share the result.

        Args:
            data: The clips.

        Returns:
            The usable clips, and the features of each.

        Raises:
            InputError: If a clip is unreadable and `data.skip_bad` is False.
        """
        return extract_dataset_features(data, self.extraction_spec, Workers(self.runtime.jobs))

    def fit_described(self, data: Dataset, described: Sequence[ClipFeatures]) -> Self:
        """Train on extracted features, as `fit` does, and return this recogniser.

        Args:
            data: The clips, with their labels and subjects.
            described: The features of each clip, from `describe`.
        """
        self._check_backend_unchanged()
        return self._set_model(train_model(self.settings, self.runtime, data, described), data.skipped)

    def proba_described(self, described: Sequence[ClipFeatures]) -> np.ndarray:
        """Return class probabilities of shape (clips, classes) for extracted features.

        Args:
            described: The features of each clip, from `describe`.
        """
        return self.trained_model.predict_proba(described)

    def _extract_features(self, clips: ClipSource) -> list[ClipFeatures]:
        return self.describe(self.trained_model.to_dataset(clips))[1]

    def _check_backend_unchanged(self) -> None:
        if self._changed_backend_settings:
            raise QharError(
                f"{min(self._changed_backend_settings)} was changed after training, and fit would discard the"
                " trained weights. To continue from them, call fine_tune(data). To train a new model, call"
                " clone().fit(data)."
            )

    @classmethod
    def _from_model(cls, model: TrainedModel, skipped: dict[str, str], overrides: Iterable[str]) -> Self:
        recognizer = object.__new__(cls)._set_model(model, skipped)
        recognizer._changed_backend_settings = frozenset(overrides) & {"backend", "shots", "mitigation"}
        return recognizer

    def _configure(self, settings: Settings, runtime: Runtime) -> Self:
        self._model: TrainedModel | None = None
        self.settings, self.runtime, self.method = settings, runtime, build_method(settings, runtime)
        self.extraction_spec = self.method.build_extraction_spec().to_device(runtime.device)
        return self

    def _set_model(self, model: TrainedModel, skipped: dict[str, str]) -> Self:
        self._model, self.classes_, self.skipped_ = model, model.classes, skipped
        self.settings, self.runtime, self.method = model.settings, model.runtime, model.method
        self.extraction_spec = model.extraction_spec
        return self


def load(path: PathLike, backend: Any = None, **overrides: Any) -> Recognizer:
    """Load a model file of any released format. It never runs or imports code that the file names.

    Args:
        path: The model file.
        backend: The backend to run on. None is the one it was saved with, or "torch" if that one is paid, so
            that loading a file cannot incur a cost.
        **overrides: `shots`, `mitigation`, `withhold`, `jobs`, `device`, `max_executions` or `allow_noisy`.

    Returns:
        The trained recogniser.

    Raises:
        InputError: If the file is missing, damaged or of a newer format, a stage that it names is not
            registered, or pretrained weights differ from those of training.
    """
    overrides = validate_inference_overrides(backend, overrides)
    return Recognizer._from_model(load_model(path, overrides), {}, overrides)
