"""Pose estimators' JSON output: OpenPose's file per frame, and COCO-style results per video.

Both readers return joints of shape (frames, people, joints, 3) as x, y and confidence, padded with zeros.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from qhar.data.arrays import MAX_PEOPLE, MAX_SKELETON_VALUES, RawSkeleton
from qhar.data.paths import cache_by_file_version, check_file_size, list_files, make_natural_sort_key
from qhar.errors import InputError

MAX_JSON_BYTES = 500_000_000


_OPENPOSE_NAME = re.compile(r"(?:(.*)_)?([0-9]{12})_keypoints\.json")
_FRAME_NAME = re.compile(r"(.*?)([0-9]+)(\.\w+)?")


def group_openpose_files(directory: Path) -> dict[str, dict[int, Path]]:
    """Index the OpenPose files in `directory` by video name, then by frame number."""
    videos: dict[str, dict[int, Path]] = defaultdict(dict)
    for file in list_files(directory, {".json"}):
        if match := _OPENPOSE_NAME.fullmatch(file.name):
            videos[match[1] or ""][int(match[2])] = file
    return videos


def list_openpose_files(path: Path) -> dict[int, Path]:
    """Return one video's files by frame number, or an empty dict if `path` is not OpenPose output.

    `path` is a directory with one video's files, or any one file of the video.
    """
    if match := _OPENPOSE_NAME.fullmatch(path.name):
        return group_openpose_files(path.parent).get(match[1] or "", {})
    first, *others = group_openpose_files(path).values() or [{}]
    if others:
        raise InputError(f"{path} contains the poses of several videos; pass the first file of one")
    return first


def is_openpose(path: Path) -> bool:
    """Return whether `path` is named like an OpenPose file, or is a directory with such files."""
    return bool(_OPENPOSE_NAME.fullmatch(path.name) or group_openpose_files(path))


def is_coco(file: Path) -> bool:
    """Return whether `file` starts like COCO-style results, as opposed to other JSON metadata."""
    with file.open("rb") as content:
        return re.match(rb'\W*\[\s*\{.*"keypoints"', content.read(65536), re.DOTALL) is not None


def read_openpose(path: Path) -> RawSkeleton:
    """Read the video that `path` belongs to; see `list_openpose_files`."""
    files = list_openpose_files(path)
    if not files:
        raise FileNotFoundError(path)
    return _parse_openpose_files(
        tuple((frame, file, file.stat().st_ctime_ns) for frame, file in files.items())
    )


@lru_cache(2)  # clips that are time ranges of one recording are read consecutively
def _parse_openpose_files(versions: tuple[tuple[int, Path, int], ...]) -> RawSkeleton:
    """Parse the files in `versions`, as (frame number, path, ctime). The ctime invalidates the cache."""
    poses = {}
    for frame, file, _ in versions:
        try:
            people = _load_json(file)["people"]
            poses[frame] = [person.get("pose_keypoints") or person["pose_keypoints_2d"] for person in people]
        except KeyError, TypeError, AttributeError:
            raise InputError(f"{file.name} is not OpenPose's list of people with pose_keypoints_2d") from None
    return _stack_poses(poses)


@cache_by_file_version(2)
def read_coco(file: Path) -> RawSkeleton:
    """Read a list of results, whose `image_id`s number the frames or else sort in frame order."""
    poses = defaultdict(list)
    try:
        for result in _load_json(file):
            poses[str(result["image_id"])].append(result["keypoints"])
    except KeyError, TypeError:
        raise InputError("it is not a list of results, each with an image_id and keypoints") from None
    # A frame with no person has no entry, so only the numbers in the image IDs preserve timing.
    matches = [match for image_id in poses if (match := _FRAME_NAME.fullmatch(image_id))]
    if len(matches) == len(poses) and len({match[1] for match in matches}) == 1:
        return _stack_poses({int(match[2]): poses[match[0]] for match in matches})
    return _stack_poses(
        dict(enumerate(poses[image_id] for image_id in sorted(poses, key=make_natural_sort_key)))
    )


def _load_json(file: Path) -> Any:
    check_file_size(file, MAX_JSON_BYTES)
    try:
        return json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.name} is not JSON, or it is truncated ({error})") from None


def _stack_poses(poses: Mapping[int, list[Any]]) -> RawSkeleton:
    """Stack flat keypoint lists by frame number, keeping the `MAX_PEOPLE` most confident people."""
    try:
        arrays = {
            frame: np.array(people, np.float32).reshape(len(people), -1, 3)
            for frame, people in poses.items()
            if people
        }
    except ValueError, TypeError, OverflowError:
        raise InputError("its keypoints are not x, y and confidence for each joint") from None
    joint_counts = {people.shape[1] for people in arrays.values()}
    if len(joint_counts) != 1:
        raise InputError(
            "its poses differ in their number of joints" if joint_counts else "it contains no pose"
        )
    shape = (max(poses) + 1, min(max(map(len, arrays.values())), MAX_PEOPLE), joint_counts.pop(), 3)
    if shape[0] * shape[1] * shape[2] * 3 > MAX_SKELETON_VALUES:
        raise InputError(
            f"its frame numbers reach {max(poses):,}, which makes over {MAX_SKELETON_VALUES:,} values;"
            " pass the poses of one video, numbered from its start"
        )
    joints = np.zeros(shape, np.float32)
    for frame, people in arrays.items():
        joints[frame, : len(people)] = people[np.argsort(-people[..., 2].sum(axis=1))[:MAX_PEOPLE]]
    return RawSkeleton(joints)
