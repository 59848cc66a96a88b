"""Clips and data sets, and the code that reads them from disk.

`load_dataset` picks a reader from `READERS` and returns a `Dataset` of `Clip`s, which name files without
decoding them. `qhar.data.video` and `qhar.data.skeleton` read a clip's contents on demand, and
`qhar.data.duplicates` finds the clips that must stay on one side of a fold.
"""

from qhar.data.arrays import Frames, Skeleton
from qhar.data.checks import CheckReport, check
from qhar.data.clip import Clip, Frame, Label, binarize_label, find_target_class
from qhar.data.dataset import Dataset
from qhar.data.duplicates.fingerprint import compute_fingerprint
from qhar.data.loading import (
    ClipSource,
    DatasetLike,
    as_clips,
    as_dataset,
    is_multi_label,
    list_targets,
    load_dataset,
)
from qhar.data.readers import READERS

__all__ = [
    "READERS",
    "CheckReport",
    "Clip",
    "ClipSource",
    "Dataset",
    "DatasetLike",
    "Frame",
    "Frames",
    "Label",
    "Skeleton",
    "as_clips",
    "as_dataset",
    "binarize_label",
    "check",
    "compute_fingerprint",
    "find_target_class",
    "is_multi_label",
    "list_targets",
    "load_dataset",
]
