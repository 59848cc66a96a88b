"""Readers of public video data sets.

A `Listing` holds the `clips` (samples) found, and `skipped`, the reason for each path or row left out.
A clip's `subject` is the group, usually a person, that cross-validation keeps on one side of a fold.
`list_matching_clips` makes a clip from each path whose name matches a pattern, and skips the other paths.
"""

import re
from dataclasses import replace
from pathlib import Path

from qhar.data.clip import SPLIT_NAMES, Clip, Listing
from qhar.data.paths import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_files, list_subdirectories
from qhar.data.public.common import (
    NAME_MISMATCH_REASON,
    enumerate_classes,
    list_matching_clips,
    read_index_file,
    resolve_subdirectory,
)

_KTH_FRAME_RATE = 25
_UCF101_GROUP_COUNT = 25
_UT_INTERACTION_CLASSES = enumerate_classes("shake hands, hug, kick, point, punch, push", start=0)
_WEIZMANN_CLASSES = {"bend", "jack", "jump", "pjump", "run", "side", "skip", "walk", "wave1", "wave2"}
_UCF_SPORTS_CLASS_PATTERN = (
    r"(Diving|Golf-Swing|Kicking|Run|SkateBoarding|Walk)-(?:Back|Front|Side)"
    r"|(Lifting|Riding-Horse|Swing-Bench|Swing-SideAngle)"
)


def _list_class_videos(root: Path) -> list[Path]:
    """List the videos at `root/<class>/`."""
    return [
        video for directory in list_subdirectories(root) for video in list_files(directory, VIDEO_SUFFIXES)
    ]


def read_weizmann(root: Path) -> Listing:
    """Read Weizmann (Gorelick et al., 2007): `<action>/<person>_<action>.avi`."""

    def make_clip(path: Path, match: re.Match[str]) -> Clip | None:
        label = path.parent.name
        return Clip(path, label=label, subject=match[1]) if label in (match[2], match[2] + match[3]) else None

    if not _WEIZMANN_CLASSES.intersection(directory.name for directory in list_subdirectories(root)):
        return Listing()
    return list_matching_clips(_list_class_videos(root), r"([a-z]+)_([a-z]+)([0-9]?)\.avi", make_clip)


def read_ut_interaction(root: Path) -> Listing:
    """Read UT-Interaction (Ryoo and Aggarwal, 2010). A sequence shows one pair, and is the subject."""
    set_directories = [
        directory for directory in list_subdirectories(root) if directory.name.startswith("segmented_set")
    ] or [root]
    return list_matching_clips(
        [video for directory in set_directories for video in list_files(directory, VIDEO_SUFFIXES)],
        r"[0-9]+_([0-9]+)_([0-5])\.avi",
        lambda path, match: Clip(path, label=_UT_INTERACTION_CLASSES[int(match[2])], subject=match[1]),
    )


def read_kth(root: Path) -> Listing:
    """Read KTH (Schüldt et al., 2004). `00sequences.txt` has the split and 1-based inclusive ranges."""
    videos = list_matching_clips(
        _list_class_videos(root),
        r"(person[0-9]+)_([a-z]+)_d[0-9](_uncomp)?\.avi",
        lambda path, match: Clip(path, label=match[2], subject=match[1]),
    )
    index_file = root / "00sequences.txt"
    if not index_file.is_file():
        return videos
    text = read_index_file(index_file)
    splits = {
        f"person{number}": SPLIT_NAMES[split_name.lower()]
        for split_name, people in re.findall(r"^(Training|Validation|Test):(.*)", text, re.MULTILINE)
        for number in re.findall(r"[0-9]+", people)
    }
    entries = dict(re.findall(r"^(person[0-9]+_\w+)(.*)", text, re.MULTILINE))
    listing = Listing(skipped=videos.skipped)
    for clip in videos.clips:
        ranges = re.findall(r"([0-9]+)-([0-9]+)", entries.pop(clip.path.stem.removesuffix("_uncomp"), ""))
        for first, last in ranges:
            start, end = (int(first) - 1) / _KTH_FRAME_RATE, int(last) / _KTH_FRAME_RATE
            listing.clips.append(replace(clip, split=splits.get(clip.subject or ""), start=start, end=end))
        if not ranges:
            listing.skipped[clip.name] = f"{index_file.name} gives no frame ranges for it"
    marked_missing = [name for name, entry in entries.items() if "missing" in entry]
    listing.skipped |= dict.fromkeys(marked_missing, f"{index_file.name} marks it as missing")
    if absent_count := len(entries) - len(marked_missing):
        listing.skipped[str(index_file)] = f"this copy lacks {absent_count} of the videos that it lists"
    return listing


def read_ucf_sports(root: Path) -> Listing:
    """Read UCF Sports (Rodriguez et al., 2008). The camera views of one action form one class."""
    listing = Listing()
    for directory in list_subdirectories(resolve_subdirectory(root, "ucf action")):
        action = re.fullmatch(_UCF_SPORTS_CLASS_PATTERN, directory.name)
        for clip_path in list_subdirectories(directory) + list_files(directory, VIDEO_SUFFIXES):
            if not action or not re.fullmatch(r"[0-9]{3}", clip_path.name):
                listing.skipped[str(clip_path)] = NAME_MISMATCH_REASON
                continue
            frame_directories = (
                candidate
                for candidate in (clip_path, clip_path / "jpeg")
                if list_files(candidate, IMAGE_SUFFIXES)
            )
            if video := next(iter(list_files(clip_path, VIDEO_SUFFIXES) or frame_directories), None):
                listing.clips.append(Clip(video, label=action[1] or action[2]))
            else:
                listing.skipped[str(clip_path)] = "it contains neither a video nor frames"
    return listing


def read_ucf101(root: Path) -> Listing:
    """Read UCF101 (Soomro et al., 2012).

    A group's clips come from one long video, so the group is the subject. Split 1 tests groups 1 to 7.
    """

    def make_clip(path: Path, match: re.Match[str]) -> Clip:
        directory_split = SPLIT_NAMES.get(path.parent.name.casefold())
        return Clip(
            path,
            label=match[1] if directory_split else path.parent.name,
            subject=f"g{match[2]}",
            split=directory_split,
        )

    listing = list_matching_clips(
        _list_class_videos(resolve_subdirectory(root, "UCF-101")),
        r"v_(\w+)_g([0-9]+)_c[0-9]+\.\w+",
        make_clip,
    )
    groups = [int(str(clip.subject)[1:]) for clip in listing.clips]
    # With other groups, these are a user's own clips, and the split would take most of them for testing.
    if set(groups) == set(range(1, _UCF101_GROUP_COUNT + 1)) and not any(
        clip.split for clip in listing.clips
    ):
        listing.clips = [
            replace(clip, split="test" if group <= 7 else "train")
            for clip, group in zip(listing.clips, groups, strict=True)
        ]
    return listing


def read_hollywood2(root: Path) -> Listing:
    """Read Hollywood2 (Marszałek et al., 2009): one clip per video and action, unlabelled if negative."""
    listing = Listing()
    for index_file in list_files(root / "ClipSets", {".txt"}):
        action, _, split_name = index_file.stem.rpartition("_")
        if split_name not in ("train", "test") or action == "actions":  # actions_*.txt list every clip
            continue
        for name, sign in re.findall(
            r"^[ \t]*([\w-]+)(?:\.avi)?[ \t]+(-?1)\s*$", read_index_file(index_file), re.MULTILINE
        ):
            video = root / "AVIClips" / f"{name}.avi"
            if video.is_file():
                listing.clips.append(
                    Clip(video, label=action if sign == "1" else None, split=SPLIT_NAMES[split_name])
                )
            else:
                listing.skipped[str(video)] = "ClipSets lists it, but there is no such file"
    return listing
