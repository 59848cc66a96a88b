"""The table of data set readers, and format detection.

To support a format, write a module with a function from a path to a `Listing`, and add an entry to `READERS`.

A `Listing` holds the `clips` (samples) found, and `skipped`, the reason for each path or row left out. ELAN
and BORIS are video annotation tools; the formats from "weizmann" to "hollywood2" are public data sets.
"""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from qhar.data.annotations import boris, directories, elan, manifest
from qhar.data.annotations.tables import TABLE_SUFFIXES
from qhar.data.clip import Listing
from qhar.data.public import skeletons, videos
from qhar.data.public.common import NAME_MISMATCH_REASON
from qhar.errors import InputError, QharWarning


class Reader(NamedTuple):
    """How to detect and read one data set format.

    Attributes:
        read: Lists the clips at a path, without decoding video.
        example: What the format expects, for error messages.
        detect: Whether a path has this format. If None, a directory has it when `read` finds more clips
            than misnamed files.
        protocol: The standard evaluation protocol, one of `qhar.splits.PROTOCOLS`, or None.
        suffixes: Suffixes of the format's annotation files, which are expanded to their clips in prediction.
        lists_files: Whether the user names each file, so that a skipped one is an error, unless
            `load_dataset` is given `skip_bad=True`.
        multi_label: Whether `read` lists a video once per label, and with no label if it has none.
        options: The keywords of `load_dataset` that `read` accepts.
        read_unlabeled: Replaces `read` in prediction, if the format's labels are optional.
    """

    read: Callable[..., Listing]
    example: str
    detect: Callable[[Path], bool] | None = None
    protocol: str | None = None
    suffixes: tuple[str, ...] = ()
    lists_files: bool = False
    multi_label: bool = False
    options: tuple[str, ...] = ()
    read_unlabeled: Callable[[Path], Listing] | None = None


READERS: dict[str, Reader] = {
    "manifest": Reader(
        manifest.read_manifest,
        "a header of path,label and then a row for each clip",
        detect=lambda path: (path / manifest.MANIFEST_NAME).is_file(),
        suffixes=TABLE_SUFFIXES,
        lists_files=True,
        read_unlabeled=partial(manifest.read_manifest, require_labels=False),
    ),
    "elan": Reader(
        elan.read_elan,
        "an .eaf file with a linked video and annotations",
        detect=elan.is_elan,
        suffixes=elan.ELAN_SUFFIXES,
        lists_files=True,
        options=("tier",),
    ),
    "boris": Reader(
        boris.read_boris,
        "state events, exported from BORIS as CSV or TSV",
        detect=boris.is_boris,
        suffixes=TABLE_SUFFIXES,
        lists_files=True,
    ),
    "weizmann": Reader(videos.read_weizmann, "run/lena_run.avi", protocol="leave-one-subject-out"),
    "ut-interaction": Reader(
        videos.read_ut_interaction, "segmented_set1/0_1_4.avi", protocol="leave-one-subject-out"
    ),
    "kth": Reader(videos.read_kth, "boxing/person01_boxing_d1_uncomp.avi", protocol="split"),
    "utkinect": Reader(
        skeletons.read_utkinect, "actionLabel.txt and joints/joints_s01_e01.txt", protocol="split"
    ),
    "msr-action3d": Reader(skeletons.read_msr_action3d, "a01_s01_e01_skeleton3D.txt", protocol="split"),
    "utd-mhad": Reader(skeletons.read_utd_mhad, "Skeleton/a1_s1_t1_skeleton.mat", protocol="split"),
    "sysu": Reader(skeletons.read_sysu, "3DvideoNorm/<subject>/video1/sklWorld.mat", protocol="split"),
    "d3d-hoi": Reader(skeletons.read_d3d_hoi, "laptop/b001-0001/frames/images-0001.jpg"),
    "ucf-sports": Reader(videos.read_ucf_sports, "Diving-Side/001/<name>.avi", protocol="leave-one-out"),
    "ucf101": Reader(videos.read_ucf101, "Archery/v_Archery_g01_c01.avi", protocol="split"),
    "hollywood2": Reader(
        videos.read_hollywood2, "AVIClips/ and ClipSets/Eat_train.txt", protocol="split", multi_label=True
    ),
    "folders": Reader(
        directories.read_class_directories,
        "<class>/<clip>.mp4, with a directory for each class; move the clips into such directories, or list"
        " them in a CSV manifest",
        detect=Path.is_dir,
    ),
}
"""The readers by format name, in order of detection: the first that matches a path is used."""


def detect_format(path: Path) -> tuple[str, Listing | None]:
    """Return the format of `path`, and its listing if detection had to read it."""
    for format, reader in READERS.items():
        if reader.detect is not None:
            if reader.detect(path):
                return format, None
        elif path.is_dir():
            listing = reader.read(path)
            misnamed = [name for name, reason in listing.skipped.items() if reason == NAME_MISMATCH_REASON]
            if len(listing.clips) > len(misnamed):
                if misnamed:
                    warnings.warn(
                        f"{path} is read as {format}, which skips {len(misnamed)} of its clips, such as"
                        f" {misnamed[0]}. To read them all, pass --format folders (format= in Python).",
                        QharWarning,
                        stacklevel=6,
                    )
                return format, listing
    return "manifest", None  # this reader's errors say which header or column is missing


def read_listing(path: Path, format: str | None, **options: object) -> tuple[str, Listing]:
    """Read `path` as `format`, or as its detected format, and return the format and the listing.

    `options` that are not None are passed to the reader, and raise `InputError` if it does not accept them.
    """
    format, listing = detect_format(path) if format is None else (format, None)
    if format not in READERS:
        raise InputError(f"There is no format {format!r}; choose from {', '.join(READERS)}.")
    reader = READERS[format]
    options = {name: value for name, value in options.items() if value is not None}
    for name, value in options.items():
        if name not in reader.options:
            supported = ", ".join(other for other in READERS if name in READERS[other].options)
            raise InputError(f"{name}={value!r} applies only to {supported}, but {path} is read as {format}.")
    listing = listing or reader.read(path, **options)
    if not listing.clips and not (reader.lists_files and listing.skipped):
        raise InputError(
            f"Found no clips with labels in {path}. The format {format} expects {reader.example}."
        )
    return format, listing
