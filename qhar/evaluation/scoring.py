"""Evaluate an already trained model on new clips, or on whole recordings against their annotations.

A `Timeline` labels a recording with a sliding window of `window` seconds, and yields predicted segments. An
`Event` is an annotated time range. A one-versus-rest model has the labels "X" (its target) and "not X", which
`binarize_label` produces. `answer.nearest` maps the most similar training clips to their cosine similarities,
and `tracks` are the person boxes that a report draws.
"""

import math
import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from qhar.core.model import TrainedModel
from qhar.data import Clip, Dataset, DatasetLike, Label, as_dataset, binarize_label, find_target_class
from qhar.data.duplicates.detection import find_duplicates
from qhar.errors import InputError, QharWarning
from qhar.evaluation.measurements import record_predictions, record_size, record_training_details
from qhar.evaluation.provenance import build_run_metadata, compute_data_fingerprint
from qhar.evaluation.results import Evaluation, TemporalEvaluation
from qhar.features import extract_dataset_features
from qhar.invocation import format_invocation
from qhar.results.outcome import Outcome
from qhar.results.temporal_scores import Event, ScoredRecording, score_recording
from qhar.timeline import Timeline
from qhar.workers import Workers

# The minimum cosine similarity to the nearest training clip at which a clip counts as trained on. It is not
# applied to the rows of a user's feature matrix (`clip.row`), which can be that similar by chance.
TRAINING_CLIP_SIMILARITY = 0.999


def score_model(
    model: TrainedModel, data: DatasetLike, window: float | None, **options: Any
) -> Evaluation | TemporalEvaluation:
    """Score the test clips of `data`; with a `window`, also their recordings, with `Timeline`'s `options`."""
    if options and window is None:
        raise InputError(f"{next(iter(options))} applies only with a window.")
    command = format_invocation("load(...).score", data, {"window": window} | options)
    data = model.match_conventions(as_dataset(data))
    evaluation = _score_clips(model, _select_test_clips(data, model.runtime.jobs), command)
    if window is None:
        return evaluation
    test_clips = set(evaluation.outcome.data)
    recordings = [
        _score_timeline(model, Timeline(model, recording, window, **options), ranges, test_clips)
        for recording, ranges in _group_by_recording(data).items()
        if test_clips.intersection(ranges)
    ]
    return TemporalEvaluation(recordings, evaluation)


def _select_test_clips(data: Dataset, jobs: int | None) -> Dataset:
    """Return the first non-empty split of test, unmarked, val and train, less duplicates of other splits."""
    split = next(name for name in ("test", None, "val", "train") if any(clip.split == name for clip in data))
    is_test = np.array([clip.split == split for clip in data])
    if is_test.all():
        return data
    duplicates = find_duplicates(data.clips, jobs)
    # Identical clips share an ID. Near pairs are re-encoded, resized or trimmed copies, and overlapping pairs
    # are time ranges of one file.
    content_ids = duplicates.identical_groups
    train_ids = set(content_ids[~is_test])
    similar_pairs = [
        set(content_ids[[*pair]]) for pair in duplicates.near_pairs + duplicates.overlapping_pairs
    ]
    leaked_ids = train_ids.union(*(pair for pair in similar_pairs if pair & train_ids))
    leaked = [data[index].name for index in np.flatnonzero(is_test) if content_ids[index] in leaked_ids]
    return data[is_test].skip_clips(dict.fromkeys(leaked, "it is a copy of a training clip"))


def _score_clips(model: TrainedModel, data: Dataset, command: str) -> Evaluation:
    """Clips that the model was trained on are excluded, unless there are no others."""
    data, features = extract_dataset_features(data, model.extraction_spec, Workers(model.runtime.jobs))
    known_classes: list[Label] = model.classes.tolist()
    classes = tuple(sorted({*known_classes, *data.classes}))
    # `record` holds the inference time, and the "probabilities" and rejection "reasons" of each clip.
    answers, record = record_predictions(model, features, classes)
    similarities = [max(answer.nearest.values(), default=0) for answer in answers]
    unseen = [i for i, clip in enumerate(data) if clip.row or similarities[i] < TRAINING_CLIP_SIMILARITY]
    if not unseen:
        message = "The model was trained on all of these clips, so the score says nothing of new ones."
        warnings.warn(message, QharWarning, stacklevel=4)
    elif len(unseen) < len(data):
        seen = {
            data[i].name: "the model was trained on it" for i in np.setdiff1d(np.arange(len(data)), unseen)
        }
        message = f"Left out {len(seen):,} of the {len(data):,} clips, as the model was trained on them."
        warnings.warn(message, QharWarning, stacklevel=4)
        data, features = replace(data[unseen], skipped=data.skipped | seen), [features[i] for i in unseen]
        record |= {key: [record[key][i] for i in unseen] for key in ("probabilities", "reasons")}
    record |= record_size(model) | record_training_details(model) | {"train_seconds": None}
    test_indices, tracks = {model.settings.seed: range(len(data))}, [each.tracks for each in features]
    metadata = build_run_metadata(
        model.settings, model.runtime, data, compute_data_fingerprint(data), command
    )
    return Evaluation(
        replace(metadata, classes=list(classes)),
        Outcome.from_records(data, classes, test_indices, [record], tracks),
        model.method.circuit,
        untaught=tuple(label for label in data.classes if label not in known_classes),
    )


def _score_timeline(
    model: TrainedModel, timeline: Timeline, ranges: list[Clip], test_clips: set[Clip]
) -> ScoredRecording:
    """Ranges outside `test_clips` are ignored. A one-versus-rest model's negative class is background."""
    events = [_to_event(clip, timeline.duration) for clip in ranges if clip in test_clips]
    ignored = [_to_event(clip, timeline.duration) for clip in ranges if clip not in test_clips]
    classes, segments = model.classes.tolist(), list(timeline)
    if (target := find_target_class(classes)) is not None:
        classes, negative = [target], binarize_label(target, None)
        segments = [replace(s, label=None, reason=negative) if s.label == negative else s for s in segments]
    return score_recording(timeline.name, events, segments, classes, ignored)


def _group_by_recording(data: Dataset) -> dict[Clip, list[Clip]]:
    """Map a clip of each whole file to its time ranges. That clip has a skeleton only if they share one."""
    ranges_by_file = defaultdict(list)
    for clip in data:
        ranges_by_file[clip.contents[0]].append(clip)  # by its video, or else its skeleton
    recordings = {}
    for ranges in ranges_by_file.values():
        skeleton = ranges[0].skeleton if len({clip.skeleton for clip in ranges}) == 1 else None
        recordings[replace(ranges[0], start=None, end=None, skeleton=skeleton)] = ranges
    return recordings


def _to_event(clip: Clip, duration: float | None) -> Event:
    return Event(clip.start or 0.0, min(clip.end or math.inf, duration or math.inf), clip.label)
