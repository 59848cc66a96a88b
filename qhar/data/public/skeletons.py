"""Readers of public skeleton data sets. Where there is a split, odd-numbered subjects train.

A `Listing` holds the `clips` (samples) found, and `skipped`, the reason for each path or row left out.
A clip's `subject` is the person in it, its `skeleton_format` selects the file parser, and its
`skeleton_layout` names the joint order. `list_matching_clips` skips paths whose names do not match a pattern.
"""

import re
from dataclasses import replace
from pathlib import Path

from qhar.data.arrays import DEFAULT_FRAME_RATE
from qhar.data.clip import Clip, Listing
from qhar.data.paths import IMAGE_SUFFIXES, list_files, list_subdirectories
from qhar.data.public.common import (
    enumerate_classes,
    list_matching_clips,
    read_index_file,
    resolve_subdirectory,
)
from qhar.data.skeleton.files import NoPersonTrackedError
from qhar.data.skeleton.reading import read_skeleton
from qhar.errors import InputError

_MSR_ACTION3D_CLASSES = enumerate_classes(
    "high arm wave, horizontal arm wave, hammer, hand catch, forward punch, high throw, draw x, draw tick, "
    "draw circle, hand clap, two hand wave, side boxing, bend, forward kick, side kick, jogging, "
    "tennis swing, tennis serve, golf swing, pick up and throw"
)
_UTD_MHAD_CLASSES = enumerate_classes(
    "swipe left, swipe right, wave, clap, throw, arm cross, basketball shoot, draw x, draw circle clockwise, "
    "draw circle anticlockwise, draw triangle, bowling, boxing, baseball swing, tennis swing, arm curl, "
    "tennis serve, push, knock, catch, pick up and throw, jog, walk, sit to stand, stand to sit, lunge, squat"
)
_SYSU_CLASSES = enumerate_classes(
    "drinking, pouring, calling phone, playing phone, wearing backpack, packing backpack, sitting on chair, "
    "moving chair, taking out wallet, taking from wallet, mopping, sweeping"
)


def _make_skeleton_clip(path: Path, label: str, subject: int, *, format: str, layout: str) -> Clip:
    return Clip(
        skeleton=path,
        label=label,
        subject=str(subject),
        split="train" if subject % 2 else "test",
        skeleton_format=format,
        skeleton_layout=layout,
    )


def _skip_untracked_clips(listing: Listing) -> Listing:
    """Read every skeleton, and skip the clips in which the data set's tracker found no person."""
    tracked = Listing(skipped=listing.skipped)
    for clip in listing.clips:
        try:
            if clip.skeleton is not None:
                read_skeleton(clip)
        except NoPersonTrackedError as error:
            tracked.skipped[clip.name] = str(error)
            continue
        except InputError:
            pass  # a damaged download is kept, to be reported with the other unreadable files
        tracked.clips.append(clip)
    return tracked


def _read_numbered_files(files: list[Path], pattern: str, actions: dict[int, str], format: str) -> Listing:
    """Read `files` whose names match `pattern`, with groups for the action and subject numbers."""

    def make_clip(path: Path, match: re.Match[str]) -> Clip | None:
        label = actions.get(int(match[1]))
        return (
            _make_skeleton_clip(path, label, int(match[2]), format=format, layout=format) if label else None
        )

    return _skip_untracked_clips(
        list_matching_clips([path for path in files if "skeleton" in path.name], pattern, make_clip)
    )


def read_msr_action3d(root: Path) -> Listing:
    """Read MSR Action3D (Li et al., 2010)."""
    pattern = r"a([0-9]+)_s([0-9]+)_e[0-9]+_skeleton3D\.txt"
    return _read_numbered_files(list_files(root, {".txt"}), pattern, _MSR_ACTION3D_CLASSES, "msr-action3d")


def read_utd_mhad(root: Path) -> Listing:
    """Read UTD-MHAD (Chen et al., 2015). The RGB videos are attached only if every clip has one."""
    pattern = r"a([0-9]+)_s([0-9]+)_t[0-9]+_skeleton\.mat"
    listing = _read_numbered_files(
        list_files(resolve_subdirectory(root, "Skeleton"), {".mat"}), pattern, _UTD_MHAD_CLASSES, "utd-mhad"
    )
    videos = [root / "RGB" / clip.path.name.replace("skeleton.mat", "color.avi") for clip in listing.clips]
    if all(video.is_file() for video in videos):
        listing.clips = [
            replace(clip, video=video) for clip, video in zip(listing.clips, videos, strict=True)
        ]
    return listing


def read_utkinect(root: Path) -> Listing:
    """Read UTKinect (Xia et al., 2012). `actionLabel.txt` gives each action's inclusive frame range."""
    index_file, listing = root / "actionLabel.txt", Listing()
    if not index_file.is_file():
        return listing
    for recording, subject, entries in re.findall(
        r"(s([0-9]+)_e[0-9]+)((?:\s+\w+:.*)*)", read_index_file(index_file)
    ):
        path = resolve_subdirectory(root, "joints") / f"joints_{recording}.txt"
        if not path.is_file():
            listing.skipped[str(path)] = f"{index_file.name} lists it, but there is no such file"
            continue
        for action, first, last in re.findall(r"(\w+):[ \t]*(\S*)[ \t]*(\S*)", entries):
            if first.isdecimal() and last.isdecimal():
                clip = _make_skeleton_clip(path, action, int(subject), format="utkinect", layout="kinect-v1")
                first_frame, last_frame = sorted((int(first), int(last)))
                listing.clips.append(
                    replace(
                        clip,
                        start=first_frame / DEFAULT_FRAME_RATE,
                        end=(last_frame + 1) / DEFAULT_FRAME_RATE,
                    )
                )
            else:
                listing.skipped[f"{path} ({action})"] = f"{index_file.name} gives no frame range for it"
    return _skip_untracked_clips(listing)


def _get_frame_directory(directory: Path) -> Path | None:
    return directory if list_files(directory, IMAGE_SUFFIXES) else None


def read_sysu(root: Path) -> Listing:
    """Read SYSU 3D HOI (Hu et al., 2015). Subjects are numbered from 1 in the order of their names."""
    listing = Listing()
    directories = list_subdirectories(resolve_subdirectory(root, "3DvideoNorm"))
    subject_directories = [
        directory for directory in directories if any(directory.glob("video*/sklWorld.mat"))
    ]
    for subject_number, subject_directory in enumerate(subject_directories, start=1):
        for action, label in _SYSU_CLASSES.items():
            clip_directory = subject_directory / f"video{action}"
            if clip_directory.is_dir():
                clip = _make_skeleton_clip(
                    clip_directory / "sklWorld.mat", label, subject_number, format="sysu", layout="kinect-v1"
                )
                listing.clips.append(
                    replace(
                        clip,
                        video=_get_frame_directory(clip_directory / "rgb"),
                        subject=subject_directory.name,
                    )
                )
    return _skip_untracked_clips(listing)


def read_d3d_hoi(root: Path) -> Listing:
    """Read D3D-HOI (Xu et al., 2021). The label is the object category."""

    def make_clip(clip_directory: Path, match: re.Match[str]) -> Clip | None:
        video, joints = _get_frame_directory(clip_directory / "frames"), clip_directory / "joints3d"
        skeleton = joints if list_files(joints, {".npy"}) else None
        clip = Clip(
            video, skeleton, clip_directory.parent.name, skeleton_format="spin", skeleton_layout="openpose-25"
        )
        return clip if clip.files else None

    clip_directories = [
        clip_directory
        for category in list_subdirectories(root)
        for clip_directory in list_subdirectories(category)
    ]
    return _skip_untracked_clips(list_matching_clips(clip_directories, r"b[0-9]+-[0-9]+", make_clip))
