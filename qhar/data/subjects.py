"""Subject identifiers: extraction from file names, and normalisation.

A clip's subject is the person in it. Cross-validation folds are grouped by subject, so a person with two
spellings would leak from training into testing.
"""

import re
import unicodedata
from dataclasses import replace
from pathlib import Path

from qhar.data.clip import Clip
from qhar.errors import InputError

_PLACEHOLDER = re.compile(r"[?\-–—.\s]*|#?n/a|<na>|nan?|none|null|unknown", re.IGNORECASE)
_GIVEN_NAMES = ("Na", "Nan")  # real names that look like placeholders
# The file names of UCF101 and KTH, which users also give to their own clips.
_CONVENTIONAL_PATTERNS = (r"^v_.+_(g[0-9]+)_c[0-9]+(?![0-9])", r"^(person[0-9]+)_[a-z]+_d[0-9]")


def normalize_subjects(clips: list[Clip]) -> list[Clip]:
    """Replace each subject by its first equivalent spelling, and placeholders by None.

    `Ana` and `ana`, `s01` and `s1`, and `1` and `1.0` are equivalent. `?` and `nan` are placeholders.
    """
    first_spellings: dict[str, str] = {}

    def normalize_subject(subject: str | None) -> str | None:
        if subject is None or (_PLACEHOLDER.fullmatch(subject) and subject not in _GIVEN_NAMES):
            return None
        subject = re.sub(r"^([0-9]+)[.,]0{1,2}$", r"\1", subject)
        key = re.sub(r"(?<![0-9])0+(?=[0-9])|\s", "", unicodedata.normalize("NFKC", subject).casefold())
        return first_spellings.setdefault(key, subject)

    return [replace(clip, subject=normalize_subject(clip.subject)) for clip in clips]


def infer_subjects_from_names(clips: list[Clip]) -> list[Clip]:
    """If no clip has a subject, take subjects from a naming convention that most file names follow."""
    for pattern in () if any(clip.subject for clip in clips) else _CONVENTIONAL_PATTERNS:
        matches = [re.search(pattern, clip.path.name) for clip in clips]
        if 2 * matches.count(None) < len(clips):
            return [
                replace(clip, subject=match and match[1]) for clip, match in zip(clips, matches, strict=True)
            ]
    return clips


def extract_subjects(clips: list[Clip], pattern: str, root: Path) -> list[Clip]:
    """Set each clip's subject from the regular expression `pattern`.

    The subject is the group named `subject`, else the first group, else the whole match. The pattern is
    searched in the file name, or in the path relative to `root` if the pattern contains a `/`.

    Raises:
        InputError: If `pattern` is invalid, or finds no subject for some clip.
    """
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise InputError(f"subject_pattern='{pattern}' is not a regular expression: {error}.") from None
    group = regex.groupindex.get("subject", min(regex.groups, 1))
    matched, unmatched = [], []
    for clip in clips:
        relative_path = clip.path.relative_to(root) if clip.path.is_relative_to(root) else clip.path
        text = relative_path.as_posix() if "/" in pattern else clip.path.name
        if (match := regex.search(text)) and match[group]:
            matched.append(replace(clip, subject=match[group]))
        else:
            unmatched.append(text)
    if unmatched:
        raise InputError(
            f"subject_pattern='{pattern}' finds no subject in {len(unmatched)} of {len(clips)} names,"
            f" such as {', '.join(unmatched[:3])}."
        )
    return matched
