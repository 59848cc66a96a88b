"""Helpers that the readers of public data sets share.

A `Listing` holds the `clips` (samples) found, and `skipped`, the reason for each path or row left out.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from qhar.data.clip import Clip, Listing

NAME_MISMATCH_REASON = "its name does not follow the data set's layout"


def resolve_subdirectory(root: Path, name: str) -> Path:
    """Return `root / name` if it is a directory, else `root`, so that users may give either path."""
    return root / name if (root / name).is_dir() else root


def list_matching_clips(
    paths: Iterable[Path], pattern: str, make_clip: Callable[[Path, re.Match[str]], Clip | None]
) -> Listing:
    """Call `make_clip` on each path whose name matches `pattern`.

    Other paths, and those for which it returns None, are skipped with `NAME_MISMATCH_REASON`.
    """
    listing = Listing()
    for path in paths:
        match = re.fullmatch(pattern, path.name)
        if clip := match and make_clip(path, match):
            listing.clips.append(clip)
        else:
            listing.skipped[str(path)] = NAME_MISMATCH_REASON
    return listing


def enumerate_classes(names: str, start: int = 1) -> dict[int, str]:
    """Map consecutive class numbers, from `start`, to the comma-separated `names`."""
    return dict(enumerate(names.split(", "), start=start))


def read_index_file(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
