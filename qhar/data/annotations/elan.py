"""The ELAN reader: the annotations of an `.eaf` file become time ranges of its linked video.

ELAN is a video annotation tool. Its XML files group annotations into tiers (tracks). An alignable annotation
refers to two time slots, and a reference annotation to a parent annotation. The result is a `Listing` of
`clips` (labelled time ranges), and of the reason for each `skipped` file.
"""

import warnings
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser, parse

from qhar.data.annotations.directories import has_class_directories
from qhar.data.annotations.tables import MAX_ANNOTATION_BYTES, describe_missing_file, resolve_linked_file
from qhar.data.clip import Clip, Listing
from qhar.data.paths import VIDEO_SUFFIXES, check_file_size, list_files
from qhar.errors import InputError, QharWarning

ELAN_SUFFIXES = (".eaf",)


class _NoDoctypeTreeBuilder(TreeBuilder):
    """Rejects a DOCTYPE, which ELAN never writes and which could define expanding or external entities."""

    def doctype(self, *declaration: object) -> None:
        raise ParseError("it declares a document type")


def is_elan(path: Path) -> bool:
    """Return whether `path` is an `.eaf` file, or a directory with one and no class directories."""
    if path.is_file():
        return path.suffix.lower() in ELAN_SUFFIXES
    return bool(list_files(path, ELAN_SUFFIXES)) and not has_class_directories(path)


def read_elan(path: Path, tier: str | None = None) -> Listing:
    """Read the `.eaf` file `path`, or every one in that directory.

    `tier` is a name or glob pattern that selects the tiers with labels. The label is an annotation's value,
    or the tier's name if the tier has no values. The subject is the tier's participant.
    """
    listing = Listing()
    for file in list_files(path, ELAN_SUFFIXES) if path.is_dir() else [path]:
        check_file_size(file, MAX_ANNOTATION_BYTES)
        try:
            _add_annotations(
                listing, file, parse(file, XMLParser(target=_NoDoctypeTreeBuilder())).getroot(), tier
            )
        except InputError:
            raise
        except (ParseError, LookupError, ValueError) as error:
            raise InputError(f"{file} is not an ELAN file, or it is damaged ({error}).") from None
    return listing


def _add_annotations(listing: Listing, file: Path, document: Element, tier_pattern: str | None) -> None:
    video, origin_ms = _find_linked_video(file, document)
    if not video.exists():
        listing.skipped[str(file)] = describe_missing_file(video)
        return
    spans, skipped_count = _parse_time_spans(document), 0
    for tier in _select_tiers(file, document, tier_pattern):
        annotations = tier.findall("ANNOTATION/*")
        values = [" ".join(annotation.findtext("ANNOTATION_VALUE", "").split()) for annotation in annotations]
        labels = values if any(values) else [tier.attrib["TIER_ID"]] * len(values)
        for annotation, label in zip(annotations, labels, strict=True):
            if label and (span := spans.get(annotation.attrib["ANNOTATION_ID"])):
                start, end = ((origin_ms + time) / 1000 for time in span)
                subject = tier.get("PARTICIPANT") or None
                listing.clips.append(Clip(video, label=label, subject=subject, start=start, end=end))
            else:
                skipped_count += 1
    if skipped_count:
        warnings.warn(
            f"Skipped {skipped_count} of the annotations in {file}: they have no value, or no times.",
            QharWarning,
            stacklevel=7,
        )


def _find_linked_video(file: Path, document: Element) -> tuple[Path, int]:
    """Return the first linked video, and the time in it, in milliseconds, at which annotation time is 0."""
    for media in document.iterfind("HEADER/MEDIA_DESCRIPTOR"):
        links = [media.get(name, "").removeprefix("file:") for name in ("RELATIVE_MEDIA_URL", "MEDIA_URL")]
        paths = [
            resolve_linked_file(variant, file.parent)
            for link in links
            if link
            for variant in (link, unquote(link))
        ]
        if paths and paths[0].suffix.lower() in VIDEO_SUFFIXES:
            return next(filter(Path.exists, paths), paths[0]), max(int(media.get("TIME_ORIGIN", 0)), 0)
    raise InputError(f"{file} links no video; add one in ELAN, under Edit, Linked Files.")


def _parse_time_spans(document: Element) -> dict[str, tuple[int, int]]:
    """Map annotation IDs to (start, end) in milliseconds. A reference annotation inherits its parent's."""
    slots = {
        slot.attrib["TIME_SLOT_ID"]: int(slot.attrib["TIME_VALUE"])
        for slot in document.iterfind("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    }
    spans = {}
    for annotation in document.iter("ALIGNABLE_ANNOTATION"):
        start, end = (slots.get(annotation.attrib[f"TIME_SLOT_REF{endpoint}"]) for endpoint in (1, 2))
        if start is not None and end is not None and 0 <= start < end:
            spans[annotation.attrib["ANNOTATION_ID"]] = start, end
    references = [annotation.attrib for annotation in document.iter("REF_ANNOTATION")]
    # Several annotations that subdivide one have an order, but no times.
    subdivided = {
        annotation["ANNOTATION_REF"] for annotation in references if "PREVIOUS_ANNOTATION" in annotation
    }
    child_ids = defaultdict(list)
    for reference in references:
        child_ids[reference["ANNOTATION_REF"]].append(reference["ANNOTATION_ID"])
    parents = list(spans)
    while parents:
        parent = parents.pop()
        children = [] if parent in subdivided else child_ids.pop(parent, [])
        spans |= dict.fromkeys(children, spans[parent])
        parents += children
    return spans


def _select_tiers(file: Path, document: Element, tier_pattern: str | None) -> list[Element]:
    """Return the tiers that match `tier_pattern`.

    With no pattern, return the top-level tiers if there is one per participant or one per activity.
    """
    tiers = {tier.attrib["TIER_ID"]: tier for tier in document.iter("TIER")}
    if tier_pattern is not None:
        if matching := [
            tier for name, tier in tiers.items() if name == tier_pattern or fnmatchcase(name, tier_pattern)
        ]:
            return matching
        raise InputError(f"{file} has no tier {tier_pattern!r}; choose from {', '.join(tiers)}.")
    nonempty = [tier for tier in tiers.values() if len(tier)]
    top_level = [tier for tier in nonempty if "PARENT_REF" not in tier.attrib]
    participants = {tier.get("PARTICIPANT") for tier in top_level} - {None, ""}
    one_per_participant = len(top_level) < 2 or len(participants) == len(top_level)
    with_values = [tier for tier in nonempty if "".join(tier.itertext()).strip()]
    if not with_values or (one_per_participant and all(tier in with_values for tier in top_level)):
        return top_level
    raise InputError(
        f"{file} has the tiers {', '.join(tier.attrib['TIER_ID'] for tier in nonempty)}. Name the one"
        " with the activities in --tier (tier= in Python), where * matches any text."
    )
