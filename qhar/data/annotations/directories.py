"""The class directory reader: each directory's name is the label of the clips below it.

It also decides which files and directories are clips, for manifests and for prediction.

A `Clip` is one sample: a video (a file or a directory of frames), a skeleton (a pose file or directory of
joint coordinates), or both. A `Listing` holds the `clips` found, and the reason for each `skipped` path.
OpenPose writes one JSON file per frame; `group_openpose_files` indexes them by video name and frame number.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from qhar.data.clip import SPLIT_NAMES, Clip, Listing
from qhar.data.paths import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_files, list_subdirectories
from qhar.data.skeleton_formats import detect_skeleton_format
from qhar.data.skeleton_formats.pose_json import group_openpose_files, is_coco


def make_clip(path: Path) -> Clip:
    """Return the unlabelled clip for a video, a pose file, or a directory of frames or poses."""
    format = detect_skeleton_format(path)
    return Clip(skeleton=path, skeleton_format=format) if format else Clip(video=path)


def _pair_by_stem(videos: list[Path], skeletons: dict[Path, Path]) -> list[Clip]:
    """Make clips, joining each video to the skeleton with its stem. `skeletons` maps paths to stems."""
    skeleton_clips = {stem: make_clip(path) for path, stem in skeletons.items()}
    clips = [
        replace(skeleton_clips.get(video if video.is_dir() else video.with_suffix(""), Clip()), video=video)
        for video in videos
    ]
    paired = {clip.skeleton for clip in clips}
    return clips + [make_clip(path) for path in skeletons if path not in paired]


def _find_skeletons(directory: Path) -> dict[Path, Path]:
    """Map each skeleton in `directory` to its video's path without the suffix."""
    videos = group_openpose_files(directory)
    openpose_files = {file for files in videos.values() for file in files.values()}
    coco_files = [
        file for file in list_files(directory, {".json"}) if file not in openpose_files and is_coco(file)
    ]
    stems = {file: file.with_suffix("") for file in coco_files + list_files(directory, {".npy"})}
    return stems | {files[min(files)]: directory / name for name, files in videos.items()}


def _is_pose_directory(directory: Path) -> bool:
    """Return whether `directory` is OpenPose's output for one video, with any rendered images."""
    other_entries = list_files(directory, VIDEO_SUFFIXES | {".npy"}) or list_subdirectories(directory)
    return not other_entries and len(group_openpose_files(directory)) == 1


def is_single_clip(path: Path) -> bool:
    """Return whether `path` is a file, a pose directory or a frame directory."""
    return path.is_file() or _is_pose_directory(path) or _is_frame_directory(path)


def _is_frame_directory(directory: Path) -> bool:
    """Return whether `directory` has the frames of one clip. Images beside other clips are thumbnails."""
    if not list_files(directory, IMAGE_SUFFIXES) or group_openpose_files(directory):
        return False
    return not list_files(directory, VIDEO_SUFFIXES) and not any(
        list_files(child, IMAGE_SUFFIXES | VIDEO_SUFFIXES) for child in list_subdirectories(directory)
    )


def iter_clips(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Clip]:
    """Yield the clips below `directory`, at any depth. `ancestors` are the resolved paths being visited."""
    resolved = directory.resolve()
    if resolved in ancestors:  # a symlink cycle
        return
    children = list_subdirectories(directory)
    frames = dict.fromkeys(filter(_is_frame_directory, children))
    poses = {child: child for child in children if _is_pose_directory(child)}
    yield from _pair_by_stem(
        [*list_files(directory, VIDEO_SUFFIXES), *frames], poses | _find_skeletons(directory)
    )
    for child in children:
        if child not in frames and child not in poses:
            yield from iter_clips(child, (*ancestors, resolved))


def read_class_directories(root: Path) -> Listing:
    """Read `root/<class>/...`, or `root/<split>/<class>/...` if `train/` is among the splits."""
    directories = list_subdirectories(root)
    splits = {directory: SPLIT_NAMES.get(directory.name.casefold()) for directory in directories}
    split_directories = [
        directory for directory in directories if splits[directory] and list_subdirectories(directory)
    ]
    if not any(splits[split_directory] == "train" for split_directory in split_directories) or (
        len(split_directories) == 1 and len(directories) > 1
    ):
        return _read_classes(root)

    listing = Listing(
        skipped={
            str(other): "it is not train, val or test"
            for other in directories
            if other not in split_directories
        }
    )
    for split_directory in split_directories:
        split_listing = _read_classes(split_directory)
        listing.clips += [replace(clip, split=splits[split_directory]) for clip in split_listing.clips]
        listing.skipped |= split_listing.skipped
    return listing


def has_class_directories(path: Path) -> bool:
    """Return whether `path` has clips of two or more classes, which take precedence over annotation files."""
    return len({clip.label for clip in read_class_directories(path).clips}) > 1


def _read_classes(root: Path) -> Listing:
    unlabeled_paths = [*list_files(root, VIDEO_SUFFIXES), *_find_skeletons(root)]
    listing = Listing(skipped={str(path): "it is not in a class directory" for path in unlabeled_paths})
    for directory in list_subdirectories(root):
        clips = [replace(clip, label=directory.name) for clip in iter_clips(directory, (root.resolve(),))]
        listing.clips += clips
        if not clips:
            listing.skipped[str(directory)] = "it contains no videos, frame directories or pose files"
    return listing
