import shutil

import numpy as np
import pytest

from qhar.data import as_clips, load_dataset
from qhar.errors import BadFilesError, InputError, QharWarning

AGGREGATED = """Observation id,Media file,Total length,FPS,Subject,Behavior,Behavior type,Start (s),Stop (s)
o,a.mp4,5.000,10.0,No focal subject,sit,STATE,0.500,1.250
o,b.mp4,5.000,10.0,p1,walk,STATE,2.500,4.000
"""
TABULAR = """Observation id,o
Media file(s)

Player #1,a.mp4
Player #1,b.mp4
Time offset (s),-0.25

Time,Media file path,Total length,FPS,Subject,Behavior,Status
0.250,a.mp4,5.000,10.0,,sit,START
1.000,a.mp4,5.000,10.0,,sit,STOP
2.250,b.mp4,5.000,10.0,p1,walk,START
3.750,b.mp4,5.000,10.0,p1,walk,STOP
"""
SOURCE = "player #1:C:/Videos/a.mp4;C:/Videos/b.mp4|player #2:C:/Videos/side.mp4"
AGGREGATED_WITH_PLAYLIST = f"""\
Observation id,Source,Time offset (s),Subject,Behavior,Behavior type,Start (s),Stop (s),Media file name
o,{SOURCE},10,No focal subject,sit,STATE,10.5,11.25,C:/Videos/a.mp4
o,{SOURCE},10,p1,walk,STATE,12.5,14,C:/Videos/b.mp4
"""
EXPECTED_RANGES = [("a.mp4", "sit", None, 0.5, 1.25), ("b.mp4", "walk", "p1", 0.5, 2.0)]


def summarize_clips(clips):
    return [(clip.path.name, clip.label, clip.subject, clip.start, clip.end) for clip in clips]


@pytest.fixture
def write_annotations(encode_video, tmp_path):
    encode_video("a.mp4", 20, rate=10)
    encode_video("b.mp4", 30, rate=10)

    def write_text(text, name="events.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_text


@pytest.mark.parametrize(
    "text",
    [
        AGGREGATED,
        AGGREGATED.replace(",", "\t"),
        "\ufeff" + AGGREGATED.replace(",", ";").replace(".", ",").replace(",mp4", ".mp4"),
        TABULAR,
        AGGREGATED_WITH_PLAYLIST,
    ],
    ids=["aggregated", "tabs", "semicolons", "tabular", "newer"],
)
def test_read_boris_converts_events_to_per_video_ranges(write_annotations, text):
    file = write_annotations(text)
    data = load_dataset(file)
    assert (data.format, summarize_clips(data)) == ("boris", EXPECTED_RANGES)
    assert summarize_clips(load_dataset(file.parent)) == summarize_clips(as_clips(file)) == EXPECTED_RANGES


def test_read_boris_needs_playlist_when_a_video_has_no_events(write_annotations):
    with_playlist, without_playlist = (
        "\n".join(text.splitlines()[::2]) for text in (AGGREGATED_WITH_PLAYLIST, AGGREGATED)
    )
    assert summarize_clips(load_dataset(write_annotations(with_playlist))) == EXPECTED_RANGES[1:]
    with pytest.raises(InputError, match="times cannot be mapped"):
        load_dataset(write_annotations(without_playlist))


def test_read_boris_skips_point_events_with_warning(write_annotations):
    with pytest.warns(QharWarning, match="Skipped 1 of the events"):
        assert (
            summarize_clips(load_dataset(write_annotations(AGGREGATED + "o,a.mp4,5,10,p1,blink,POINT,1,1")))
            == EXPECTED_RANGES
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            TABULAR.replace("sit,STOP", "run,STOP"),
            "row 10: STOP has no matching START\n  row 9: START has no",
        ),
        (AGGREGATED.replace("1.250", "0.1"), "row 2: the stop is before the start"),
        (AGGREGATED.replace("1.250", "soon"), "row 2: the stop is 'soon'"),
        (AGGREGATED.replace("a.mp4", "NA"), "row 2: it names no video"),
        (AGGREGATED_WITH_PLAYLIST.replace("12.5", "10.1"), r"row 3: its time does not fall in b\.mp4"),
        (AGGREGATED.split("\n", 1)[1], "BORIS needs its own header"),
        (AGGREGATED.replace("b.mp4", "c.mp4"), r"no file .*c\.mp4"),
    ],
    ids=range(7),
)
def test_read_boris_rejects_invalid_export(write_annotations, text, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write_annotations(text))


def test_class_directories_take_precedence_over_annotations(write_annotations, create_files):
    write_annotations(AGGREGATED)
    assert load_dataset(create_files("sit/c.mp4", "walk/d.mp4")).format == "folders"


def test_read_boris_parses_real_exports(data_directory, encode_video, tmp_path):
    for seconds in (180, 360):
        encode_video(f"video_test_25fps_{seconds}s.mp4", [np.zeros((16, 16, 3), np.uint8)] * seconds, rate=1)
    shutil.copytree(
        data_directory / "formats/boris", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    tabular = load_dataset(tmp_path / "test_export_events_tabular.csv")
    assert (len(tabular), summarize_clips(tabular)[-1][1:]) == (4, ("s", "subject2", 38.425, 46.1))
    with pytest.warns(QharWarning, match="Skipped 8"):
        aggregated = load_dataset(tmp_path / "test_export_aggregated_events_test_full_1.tsv")
    assert (len(aggregated), summarize_clips(aggregated)[3]) == (
        10,
        ("video_test_25fps_360s.mp4", "s", None, 47.765, 73.49),
    )


def make_aligned_annotation(name, first, last, value=""):
    times = f'TIME_SLOT_REF1="ts{first}" TIME_SLOT_REF2="ts{last}"'
    value_element = f"<ANNOTATION_VALUE>{value}</ANNOTATION_VALUE>"
    start = f'<ALIGNABLE_ANNOTATION ANNOTATION_ID="{name}" {times}>'
    return f"<ANNOTATION>{start}{value_element}</ALIGNABLE_ANNOTATION></ANNOTATION>"


def make_reference_annotation(name, parent, value):
    start = f'<REF_ANNOTATION ANNOTATION_ID="{name}" ANNOTATION_REF="{parent}">'
    return f"<ANNOTATION>{start}<ANNOTATION_VALUE>{value}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"


def make_tier(name, *annotations, **attributes):
    extra = " ".join(f'{key}="{value}"' for key, value in attributes.items())
    return f'<TIER LINGUISTIC_TYPE_REF="default-lt" TIER_ID="{name}" {extra}>{"".join(annotations)}</TIER>'


def make_eaf(*tiers, media='MEDIA_URL="file:///D:/elsewhere/a.mp4"'):
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="ts{n}" TIME_VALUE="{250 * n}"/>' for n in range(6))
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT FORMAT="3.0" VERSION="3.0">
  <HEADER MEDIA_FILE="" TIME_UNITS="milliseconds">
    <MEDIA_DESCRIPTOR MEDIA_URL="file:///D:/elsewhere/a.wav" MIME_TYPE="audio/x-wav"/>
    <MEDIA_DESCRIPTOR {media} MIME_TYPE="video/mp4"/>
  </HEADER>
  <TIME_ORDER>{slots}<TIME_SLOT TIME_SLOT_ID="ts9"/></TIME_ORDER>{"".join(tiers)}
</ANNOTATION_DOCUMENT>"""


SITTING = make_tier("acts-1", make_aligned_annotation("a1", 0, 2, "sit"), PARTICIPANT="p1")
WALKING = make_tier("acts-2", make_aligned_annotation("a2", 1, 5, " walk\n"), PARTICIPANT="p2")


def test_read_elan_returns_ranges_with_participants_as_subjects(write_annotations):
    file = write_annotations(make_eaf(SITTING, WALKING, make_tier("default")), "a.eaf")
    expected = [("a.mp4", "sit", "p1", 0, 0.5), ("a.mp4", "walk", "p2", 0.25, 1.25)]
    assert (
        summarize_clips(load_dataset(file))
        == summarize_clips(load_dataset(file.parent))
        == summarize_clips(as_clips(file))
        == expected
    )


def test_read_elan_applies_relative_url_and_time_origin(write_annotations, create_files):
    root = create_files("my videos/é.mp4")
    media = 'MEDIA_URL="file:///x/é.mp4" RELATIVE_MEDIA_URL="./my%20videos/é.mp4" TIME_ORIGIN="2000"'
    (clip,) = load_dataset(write_annotations(make_eaf(SITTING, media=media), "a.eaf"))
    assert (clip.video, clip.start, clip.end) == (root / "my videos/é.mp4", 2, 2.5)


def test_read_elan_requires_tier_when_tiers_are_ambiguous(write_annotations):
    speech = make_tier("speech", make_aligned_annotation("a3", 0, 1, "hello"), PARTICIPANT="p1")
    hand = make_tier("hand", make_reference_annotation("a4", "a2", "left"), PARENT_REF="acts-2")
    file = write_annotations(make_eaf(SITTING, WALKING, speech, hand), "a.eaf")
    with pytest.raises(InputError, match=r"tiers acts-1, acts-2, speech, hand\. Name the one"):
        load_dataset(file)
    assert load_dataset(file, tier="acts-*").labels == ["sit", "walk"]
    assert summarize_clips(load_dataset(file, tier="hand")) == [("a.mp4", "left", None, 0.25, 1.25)]
    with pytest.raises(InputError, match="no tier 'foot'"):
        load_dataset(file, tier="foot")


def test_read_elan_uses_tier_names_when_values_are_empty(write_annotations):
    file = write_annotations(
        make_eaf(
            make_tier("sit", make_aligned_annotation("a1", 0, 2)),
            make_tier("walk", make_aligned_annotation("a2", 2, 4)),
        ),
        "a.eaf",
    )
    assert load_dataset(file).labels == ["sit", "walk"]


def test_read_elan_skips_annotations_without_value_or_times(write_annotations):
    annotations = (
        make_aligned_annotation("a1", 0, 2, "sit"),
        make_aligned_annotation("a2", 2, 3),
        make_aligned_annotation("a3", 3, 9, "walk"),
    )
    with pytest.warns(QharWarning, match="Skipped 2 of the annotations"):
        assert load_dataset(write_annotations(make_eaf(make_tier("acts", *annotations)), "a.eaf")).labels == [
            "sit"
        ]


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (make_eaf(SITTING)[:-30], InputError, "damaged"),
        (make_eaf(SITTING).replace("?>", '?><!DOCTYPE a [<!ENTITY e "sit">]>'), InputError, "document type"),
        (make_eaf(SITTING, media=""), InputError, "links no video"),
        (make_eaf(SITTING).replace("a.mp4", "c.mp4"), BadFilesError, r"no file .*c\.mp4"),
    ],
    ids=range(4),
)
def test_read_elan_rejects_invalid_file(write_annotations, text, error, message):
    with pytest.raises(error, match=message):
        load_dataset(write_annotations(text, "a.eaf"))
