"""The trained model, and the one function that trains it.

ClipFeatures ─ FeaturePipeline ─ TrainingSet ─┬─ method.fit ────────── probabilities ─┐
                                              └─ OpenSetDetector.fit ─ familiarity ───┴─ Answer

A `Method`, such as a CNN on frames, reads the clips directly; the pipeline then serves only the detector.

`ClipFeatures` holds one clip's per-frame features, which the pipeline pools and weights into the vectors that
a `FeatureMethod` classifies. The open-set detector rejects a clip whose familiarity, an in-distribution
score, is too low; the setting `withhold` is its target false rejection rate. An `Answer` has the top-1 label
`best`, and a `label` that is None if rejected. A subject is the recorded person.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import numpy as np

from qhar.core.methods import build_method, get_method_name
from qhar.data import ClipSource, Dataset, Label, as_clips, binarize_label, find_target_class
from qhar.errors import InputError, QharError, QharWarning
from qhar.features import ClipFeatures, ExtractionSpec
from qhar.models.answer import MEASUREMENT_NOISE_REASON, Answer
from qhar.models.method import FeatureMethod, Method, Predictions
from qhar.preprocessing.pipeline import FeaturePipeline, Memoizer
from qhar.rejection.detector import OpenSetDetector
from qhar.settings import Runtime, Settings

MIN_VALIDATION_CLIPS = 20  # fewer would calibrate worse than cross-validation on the training clips
MIN_SUBJECT_COUNT = 3  # with fewer, inner cross-validation holds out clips rather than subjects


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """Everything that predictions depend on.

    Attributes:
        settings: The settings of training, with any later change of backend, shots or rejection rate.
        runtime: The device, worker count and execution budget.
        extraction_spec: The person detector and feature extractors, with pretrained weights pinned by hash.
        method: The fitted classifier.
        pipeline: The fitted feature transforms; None only if neither `method` nor `detector` uses them.
        detector: None for a model from a file of format 1 or 2, which rejects nothing.
        classes: The sorted labels, in the order of the probability columns.
        modalities: Those of "video" and "skeleton" that every training clip had.
        skeleton_layout: The joint layout of the training skeletons, if known.
    """

    settings: Settings
    runtime: Runtime
    extraction_spec: ExtractionSpec
    method: Method | FeatureMethod
    pipeline: FeaturePipeline | None
    detector: OpenSetDetector | None
    classes: np.ndarray
    modalities: list[str]
    skeleton_layout: str | None

    def __post_init__(self) -> None:
        if self.detector is None and self.settings.withhold:
            raise InputError(
                f"withhold={self.settings.withhold} needs an open-set detector, and this model was saved"
                " without one. Train it again."
            )

    def predict_proba(self, clips: Sequence[ClipFeatures]) -> np.ndarray:
        """Return class probabilities of shape (clips, classes)."""
        return self._run_method(self.get_method_inputs(clips), clips).probabilities

    def predict_answers(self, clips: Sequence[ClipFeatures], *, rejects_unknown: bool = True) -> list[Answer]:
        """Classify each clip, and withhold the labels of unknown clips and those that noise decides.

        If `rejects_unknown` is False, the caller compares each familiarity with `get_threshold` itself.
        """
        if self.detector is None or self.pipeline is None:
            return self._build_answers(self._run_method(self.get_method_inputs(clips), clips), clips)
        features, embeddings = self.pipeline.transform(clips)
        inputs = features if isinstance(self.method, FeatureMethod) else clips
        answers = self._build_answers(self._run_method(inputs, clips), clips)
        # For a one-versus-rest model an unknown activity is correctly "not" the target. A clip that lacks a
        # modality is far from all the training clips, whatever it shows.
        target = find_target_class(self.classes.tolist())
        is_comparable = [
            target in (None, answer.best) and set(self.modalities) <= set(_get_modalities([clip]))
            for answer, clip in zip(answers, clips, strict=True)
        ]
        return self.detector.apply_rejection(
            answers, clips, embeddings, self.settings.withhold, is_comparable, rejects_unknown=rejects_unknown
        )

    def get_method_inputs(self, clips: Sequence[ClipFeatures]) -> Any:
        """Return the pipeline's feature matrix for a `FeatureMethod`, and `clips` for a `Method`."""
        if self.pipeline and isinstance(self.method, FeatureMethod):
            return self.pipeline.transform(clips).inputs
        return clips

    def get_threshold(self, rate_factor: float = 1.0) -> float:
        """Return the lowest accepted familiarity, at a false rejection rate of `rate_factor * withhold`."""
        return self.detector.get_threshold(rate_factor * self.settings.withhold) if self.detector else -np.inf

    def to_dataset(self, clips: ClipSource, *, skip_bad: bool = False) -> Dataset:
        """List the clips to predict. A skeleton of unknown layout is given that of the training data."""
        if not (found := as_clips(clips, skeleton_layout=self.skeleton_layout)):
            raise InputError("There are no clips to label.")
        return Dataset(tuple(found), skip_bad=skip_bad)

    def match_conventions(self, data: Dataset) -> Dataset:
        """Apply the model's skeleton layout and label type, since one file's `1` may be another's "1"."""
        known_labels = {str(label): label for label in self.classes.tolist()}
        target = find_target_class([*known_labels.values()])

        def convert_label(label: Label) -> Label:
            if target is not None or str(label) in known_labels:
                return known_labels[str(label) if target is None else binarize_label(target, label)]
            if self.classes.dtype.kind == "U":
                return str(label)
            if isinstance(label, str) and not label.removeprefix("-").isdecimal():
                raise InputError(
                    f"The model's labels are numbers such as {self.classes[0]}; {label!r} is not."
                )
            return int(label) if isinstance(label, str) else label

        clips = [
            replace(clip, label=convert_label(label)) for clip, label in zip(data, data.labels, strict=True)
        ]
        return replace(data, clips=self.to_dataset(clips).clips)

    def with_settings(self, settings: Settings, runtime: Runtime) -> Self:
        """Return the same fitted model with other inference settings, such as another backend."""
        method = build_method(settings, runtime)
        method.load_state(self.method.get_state())
        extraction_spec = self.extraction_spec.to_device(runtime.device)
        return replace(
            self, settings=settings, runtime=runtime, extraction_spec=extraction_spec, method=method
        )

    def _run_method(self, inputs: Any, clips: Sequence[ClipFeatures]) -> Predictions:
        probabilities, is_unstable = self.method.predict_with_noise(inputs)
        probabilities, shape = np.asarray(probabilities, float), (len(clips), len(self.classes))
        if probabilities.shape != shape or not np.isfinite(probabilities).all():
            raise QharError(
                f"predict_proba of the method {get_method_name(self.settings.method)} must return finite"
                f" values of shape (clips, classes) = {shape}; got NaN or shape {probabilities.shape}."
            )
        if missing := set(self.modalities) - set(_get_modalities(clips)):
            message = (
                f"Every training clip had a {missing.pop()}, but some of these do not; expect more errors."
            )
            warnings.warn(message, QharWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))
        return Predictions(probabilities, is_unstable)

    def _build_answers(self, predictions: Predictions, clips: Sequence[ClipFeatures]) -> list[Answer]:
        classes, answers = self.classes.tolist(), []
        for row, is_unstable, clip in zip(*predictions, clips, strict=True):
            best, probabilities = classes[row.argmax()], dict(zip(classes, row.tolist(), strict=True))
            label, reason = (None, MEASUREMENT_NOISE_REASON) if is_unstable else (best, None)
            answers.append(Answer(label, reason, best, probabilities, people=clip.n_people))
        return answers


def train_model(
    settings: Settings,
    runtime: Runtime,
    data: Dataset,
    clip_features: Sequence[ClipFeatures],
    memoize: Memoizer | None = None,
) -> TrainedModel:
    """Fit the pipeline, the classifier and the open-set detector.

    Args:
        settings: What to train.
        runtime: Where to train it.
        data: Clips marked "val" are used only for calibration, and those marked "test" not at all.
        clip_features: The extracted features of each clip of `data`.
        memoize: A cache for pooled features, which models that train on the same clips can share.

    Raises:
        InputError: If the training clips have fewer than two classes.
    """
    train = data.select_split("train")
    clips = [each for clip, each in zip(data, clip_features, strict=True) if clip.split in (None, "train")]
    validate_classes(train)
    classes, labels = np.unique(train.labels, return_inverse=True)
    groups = get_subject_groups(train)

    method = build_method(settings, runtime)
    extraction_spec = method.build_extraction_spec().restrict_to_clips(clips).pin_weights()
    pipeline = build_pipeline(method, extraction_spec)
    if isinstance(method, Method):  # first, since its error for unsuitable clips is the more specific
        method.fit(clips, labels, groups)
    training_set = pipeline.fit_transform(clips, labels, groups, memoize)
    if isinstance(method, FeatureMethod):
        method.fit(training_set)
    model = TrainedModel(
        settings,
        runtime,
        extraction_spec.to_device(runtime.device),
        method,
        pipeline,
        OpenSetDetector.fit(training_set, clips, _get_relative_names(train), settings.seed),
        classes,
        _get_modalities(clips),
        next((clip.layout for clip in train if clip.skeleton), None),
    )

    val_index = [index for index, clip in enumerate(data) if clip.split == "val" and clip.label in classes]
    if len(val_index) >= MIN_VALIDATION_CLIPS:
        inputs = model.get_method_inputs([clip_features[index] for index in val_index])
        method.calibrate(inputs, np.searchsorted(classes, data[val_index].labels))
    return model


def build_pipeline(method: Method | FeatureMethod, extraction_spec: ExtractionSpec) -> FeaturePipeline:
    """Construct the unfitted pipeline for `method`.

    If only the detector reads it, it uses "fuzzy" weighting, which scales features by class separability.
    """
    settings = method.settings
    if isinstance(method, FeatureMethod):
        return FeaturePipeline(settings.features, extraction_spec, method.input_spec, settings.seed)
    return FeaturePipeline(settings.replace(weighting="fuzzy").features, extraction_spec, seed=settings.seed)


def validate_classes(train: Dataset) -> None:
    """Raise `InputError` unless `train` has at least two classes."""
    if len(set(train.labels)) < 2:
        found = f"only the class {train.classes[0]!r}" if len(train) else "no clips"
        raise InputError(f"Training needs at least two classes, but the training data has {found}.")


def get_subject_groups(train: Dataset) -> np.ndarray:
    """Return a group index for each clip. A clip without a usable subject is a group of its own."""
    by_subject = len(train.subjects) >= MIN_SUBJECT_COUNT
    keys = [f"subject {c.subject}" if by_subject and c.subject else f"clip {i}" for i, c in enumerate(train)]
    return np.unique(keys, return_inverse=True)[1]


def _get_relative_names(train: Dataset) -> list[str]:
    """Return the clips' names below their common directory, which a model file must not reveal."""
    paths = [Path(clip.name).absolute() if clip.files else Path(clip.name) for clip in train]
    levels = zip(*(path.parent.parts for path in paths if path.is_absolute()), strict=False)
    common_depth = sum(1 for _ in takewhile(lambda directories: len(set(directories)) == 1, levels))
    return ["/".join(path.parts[common_depth:]) if path.is_absolute() else path.name for path in paths]


def _get_modalities(clips: Sequence[ClipFeatures]) -> list[str]:
    """Return the modalities that all of `clips` have."""
    is_present = {"video": all(c.tracks for c in clips), "skeleton": all(c.skeleton for c in clips)}
    return [modality for modality, present in is_present.items() if present]
