"""Conversion of user input to data: `load_dataset` and `as_dataset` for training, `as_clips` for prediction.

A reader from `qhar.data.readers` lists the clips. This module normalises their labels and subjects, and
applies the caller's options.

A `Clip` is one sample: a video, a skeleton (joint coordinates) or a `row` of features. Its subject is the
person in it. A reader returns a `Listing` of `clips` and `skipped` entries with their reasons. Its
`lists_files` is whether the user names each file, as in a manifest (a CSV file with one row per clip), and
its `protocol` is the standard evaluation scheme, where "split" means the predefined train and test split.
"""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from qhar.data.annotations.directories import is_single_clip, iter_clips, make_clip
from qhar.data.arrays import DEFAULT_FRAME_RATE, MAX_FRAME_RATE, Frames, Skeleton, make_feature_rows
from qhar.data.clip import Clip, Label, Listing, binarize_label
from qhar.data.dataset import Dataset
from qhar.data.joints import get_layout
from qhar.data.paths import VIDEO_SUFFIXES, require_existing_path
from qhar.data.readers import READERS, detect_format, read_listing
from qhar.data.skeleton.columns import parse_skeleton_layout
from qhar.data.skeleton_formats import detect_skeleton_format
from qhar.data.subjects import extract_subjects, infer_subjects_from_names, normalize_subjects
from qhar.errors import BadFilesError, InputError, QharWarning
from qhar.files import PathLike

type ClipSource = PathLike | Clip | Frames | Skeleton | np.ndarray | Iterable[ClipSource]
# The tuple is (features, labels) or (features, labels, subjects).
type DatasetLike = Dataset | PathLike | tuple[Any, ...]


def load_dataset(
    source: PathLike,
    *,
    format: str | None = None,
    subject_pattern: str | None = None,
    skeleton_layout: str | None = None,
    fps: float | None = None,
    tier: str | None = None,
    skip_bad: bool = False,
    target: Label | None = None,
) -> Dataset:
    """List the labelled clips of class directories, a CSV manifest, annotations or a public data set.

    Args:
        source: The data set's directory, or its manifest or annotation file.
        format: A key of `READERS`. By default the format is detected.
        subject_pattern: A regular expression whose first group matches the subject in each file's name, or
            in its path relative to `source` if the pattern contains a `/`.
        skeleton_layout: The joint order of skeletons, a key of `qhar.data.joints.LAYOUTS`. The suffix `:xyz`
            or `:xyc`, which may also stand alone, declares a third column to be depth or confidence.
        fps: Frames per second of pose files and frame directories, where a manifest gives none.
        tier: The name of the ELAN tiers that contain the labels, in which `*` matches any text.
        skip_bad: Whether to skip missing files, and later unreadable ones, and list them in
            `Dataset.skipped`.
        target: The positive class for one-vs-rest labels, `"<target>"` and `"not <target>"`. Required for a
            multi-label data set.

    Returns:
        The data set. Labels are integers if every one is written as an integer, and strings otherwise.

    Raises:
        BadFilesError: If a manifest or annotation names missing files and `skip_bad` is False.
        InputError: If `source` does not exist, is malformed or has no clips, or an option is invalid.
    """
    path = require_existing_path(source)
    format, listing = _read_source(path, format, tier=tier)
    reader = READERS[format]
    if reader.lists_files:
        _check_skipped(listing, skip_bad)

    clips = _apply_defaults(_normalize_labels(listing.clips), skeleton_layout, fps)
    if subject_pattern is not None:
        clips = extract_subjects(clips, subject_pattern, path if path.is_dir() else path.parent)
    clips = normalize_subjects(infer_subjects_from_names(clips))
    if target is not None or reader.multi_label:
        clips = _relabel_one_vs_rest(clips, target, reader.multi_label)

    protocol, splits = reader.protocol, {clip.split for clip in clips}
    if protocol == "split" and not splits >= {"train", "test"}:  # a partial copy of a public data set
        clips, protocol = [replace(clip, split=None) for clip in clips], None
    elif "test" in splits:
        protocol = "split"
    return Dataset(tuple(clips), format, protocol, listing.skipped, skip_bad)


def as_dataset(data: DatasetLike) -> Dataset:
    """Convert any accepted form of labelled data to a `Dataset`.

    Args:
        data: A `Dataset`, a path for `load_dataset`, or a tuple of arguments for `Dataset.from_matrix`.

    Returns:
        `data` itself if it is a `Dataset`, else a new one.

    Raises:
        InputError: If `data` has another type, or cannot be loaded.
    """
    if isinstance(data, str | os.PathLike):
        return load_dataset(data)
    if isinstance(data, tuple) and len(data) in (2, 3):
        return Dataset.from_matrix(*data)
    if not isinstance(data, Dataset):
        raise InputError(
            f"data must be a Dataset, a path or a tuple (features, labels[, subjects]);"
            f" got {type(data).__name__}."
        )
    return data


def list_targets(source: PathLike, *, format: str | None = None) -> tuple[Label, ...]:
    """List the classes that `load_dataset` accepts as `target`, for one-vs-rest evaluation.

    Args:
        source: The data set's path.
        format: A key of `READERS`. By default the format is detected.

    Returns:
        The sorted classes.

    Raises:
        InputError: If `source` cannot be read.
    """
    _, listing = _read_source(require_existing_path(source), format)
    return Dataset(tuple(_normalize_labels(listing.clips))).classes


def is_multi_label(source: PathLike, *, format: str | None = None) -> bool:
    """Check whether a data set's clips may have several labels.

    Args:
        source: The data set's path.
        format: A key of `READERS`. By default the format is detected.

    Returns:
        True if `load_dataset` requires a `target`.

    Raises:
        InputError: If `format` is unknown, or `source` cannot be read to detect it.
    """
    name = format if format in READERS else _read_source(require_existing_path(source), format)[0]
    return READERS[name].multi_label


def as_clips(
    source: ClipSource,
    *,
    skeleton_layout: str | None = None,
    fps: float | None = None,
    skip_bad: bool = False,
) -> list[Clip]:
    """Convert any accepted form of input to a flat list of clips, which need no labels.

    Args:
        source: A path, `Clip`, `Dataset`, `Frames`, `Skeleton` or array, or an iterable of them. A path is a
            video, a pose file, a frame directory, a manifest, an annotation file or a directory of clips. An
            array is uint8 frames (frames, height, width, 3), joints (frames, joints, 2 to 4) or features
            (n_rows, n_features).
        skeleton_layout: The joint order of skeletons that declare none, as in `load_dataset`.
        fps: Frames per second of arrays, pose files and frame directories.
        skip_bad: Whether to skip, with a warning, the missing files of a manifest or annotation file.

    Returns:
        The clips, in the order given.

    Raises:
        BadFilesError: If a manifest or annotation names missing files and `skip_bad` is False.
        InputError: If `source` has an unsupported type or shape, or a path contains no clips.
    """
    if isinstance(source, Clip):
        clips = [source]
    elif isinstance(source, Frames):
        clips = [Clip(video=source)]
    elif isinstance(source, Skeleton):
        clips = [Clip(skeleton=source)]
    elif hasattr(source, "__array__") and np.asarray(source).dtype.kind in "fiub":  # not an array of paths
        clips = _convert_array(np.asarray(source), fps)
    elif isinstance(source, str | os.PathLike):
        clips = _find_clips(require_existing_path(source), skip_bad)
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        clips = [clip for item in source for clip in as_clips(item, fps=fps, skip_bad=skip_bad)]
    else:
        raise InputError(f"clips must be paths, arrays, Clips or a Dataset, not {type(source).__name__}.")
    return _apply_defaults(clips, skeleton_layout, fps)


def _convert_array(array: np.ndarray, fps: float | None) -> list[Clip]:
    """Interpret `array` as frames, features or joints, by its dtype and number of dimensions."""
    if array.dtype == np.uint8 and array.ndim == 4:
        if fps is None:
            warnings.warn(
                f"Assuming {DEFAULT_FRAME_RATE:g} frames per second; qhar.Frames takes the true rate.",
                QharWarning,
                stacklevel=5,
            )
        return [Clip(video=Frames(array, fps or DEFAULT_FRAME_RATE))]
    if array.ndim == 2:
        return [Clip(row=row) for row in make_feature_rows(array)]
    if array.dtype == np.uint8 or array.ndim != 3:
        raise InputError(
            f"An array with dtype {array.dtype} and shape {array.shape} is not one clip. Pass"
            " qhar.Frames(images, rate) or qhar.Skeleton(joints), or a list of those."
        )
    return [Clip(skeleton=Skeleton(array, rate=fps or DEFAULT_FRAME_RATE))]


@contextmanager
def _translate_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _check_skipped(listing: Listing, skip_bad: bool) -> None:
    if listing.skipped and not (skip_bad and listing.clips):
        raise BadFilesError(listing.skipped)


@_translate_os_errors()
def _find_clips(path: Path, skip_bad: bool) -> list[Clip]:
    """Return the clips of an annotation file, of a single clip's path, or below a directory."""
    if path.is_file() and any(path.suffix.lower() in reader.suffixes for reader in READERS.values()):
        reader = READERS[detect_format(path)[0]]
        listing = (reader.read_unlabeled or reader.read)(path)
        _check_skipped(listing, skip_bad)
        for name, reason in listing.skipped.items():
            warnings.warn(f"Skipped {name}: {reason}", QharWarning, stacklevel=4)
        clips = _normalize_labels(listing.clips)
    else:
        clips = [make_clip(path)] if is_single_clip(path) else list(iter_clips(path))
    if not clips:
        raise InputError(f"Found no videos, frame directories or pose files in {path}.")
    return clips


@_translate_os_errors()
def _read_source(path: Path, format: str | None, **options: object) -> tuple[str, Listing]:
    """Call `read_listing`, unless `path` is a single video or pose file."""
    if path.is_file() and (path.suffix.lower() in VIDEO_SUFFIXES or detect_skeleton_format(path)):
        raise InputError(f"{path} is one clip. Pass a directory of class directories, or a CSV manifest.")
    return read_listing(path, format, **options)


def _normalize_labels(clips: list[Clip]) -> list[Clip]:
    """Convert labels to NFC strings, or to integers if all are canonical integers (`007` is not).

    Warn about labels that differ only in case, whitespace or a final full stop.
    """
    texts = {clip.label: unicodedata.normalize("NFC", str(clip.label)) for clip in clips if clip.label}
    first_spellings: dict[str, str] = {}
    for text in dict.fromkeys(texts.values()):
        key = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
        if (first := first_spellings.setdefault(key, text)) != text:
            warnings.warn(
                f"The labels {first!r} and {text!r} count as two classes.", QharWarning, stacklevel=3
            )
    all_integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts.values())
    labels: dict[Label | None, Label] = {
        key: int(text) if all_integers else text for key, text in texts.items()
    }
    return [replace(clip, label=labels.get(clip.label)) for clip in clips]


def _apply_defaults(clips: list[Clip], skeleton_layout: str | None, fps: float | None) -> list[Clip]:
    """Validate `skeleton_layout` and `fps`, and set each on the clips that need it and have none."""
    if skeleton_layout is not None:
        if layout_name := parse_skeleton_layout(skeleton_layout)[0]:
            get_layout(layout_name)
        clips = [
            replace(clip, skeleton_layout=skeleton_layout)
            if clip.skeleton and not clip.skeleton_layout
            else clip
            for clip in clips
        ]
    if fps is None:
        return clips
    if not (isinstance(fps, Real) and 0 < fps <= MAX_FRAME_RATE):
        raise InputError(f"fps must be in (0, {MAX_FRAME_RATE:,}]; got {fps!r}.")
    return [
        replace(clip, fps=float(fps)) if clip.needs_frame_rate and not clip.fps else clip for clip in clips
    ]


def _relabel_one_vs_rest(clips: list[Clip], target: Label | None, multi_label: bool) -> list[Clip]:
    """Binarize the labels. With `multi_label`, also merge each video's entries into one clip."""
    classes = [str(label) for label in Dataset(tuple(clips)).classes]
    name = unicodedata.normalize("NFC", str(target))
    if target is None or name not in classes:
        cause = (
            "Clips of this data set can have several labels"
            if target is None
            else f"There is no class {name!r}"
        )
        raise InputError(f"{cause}. Choose a --target (target= in Python) from {', '.join(classes)}.")
    if multi_label:
        positives = {
            clip.path: clip.label for clip in clips if clip.label is not None and str(clip.label) == name
        }
        clips = list({clip.path: replace(clip, label=positives.get(clip.path)) for clip in clips}.values())
    return [replace(clip, label=binarize_label(name, clip.label)) for clip in clips]
