import csv
import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qhar.data import Clip, as_clips, load_dataset
from qhar.errors import BadFilesError, InputError, QharWarning

CANONICAL = (
    "path,label,subject,split,start,end\nv/a.mp4,walk,ana,train,0.5,1250.75\nv/Ü b.mp4,sit,bo,test,,\n"
)


@pytest.fixture
def root(create_files):
    return create_files("v/a.mp4", "v/Ü b.mp4", "v/a.npy", "v/frames/1.jpg")


@pytest.fixture
def load_manifest(root):
    def write_and_load(text, **options):
        (root / "m.csv").write_bytes(text.encode())
        return load_dataset(root / "m.csv", **options)

    return write_and_load


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL,
        "\ufeff" + CANONICAL.replace("\n", "\r\n"),
        CANONICAL.replace("\n", "\r"),
        CANONICAL.replace(",", "\t"),
        CANONICAL.replace(",", " , "),
        CANONICAL.replace("/", "\\"),
        CANONICAL.replace("\n", ",,\n\n,,,\n"),
        "My clips, by path\n\n" + CANONICAL + "# the end\n",
        "sep=;\n" + CANONICAL.replace(",", ";").replace("0.5", "0,5").replace("1250.75", "1.250,75"),
        CANONICAL.replace(
            "path,label,subject,split,start,end", "Path,LABEL,Subject ID,Split,Start (s),end_time"
        ),
        CANONICAL.replace("path,label,subject", "filename,class,person"),
        CANONICAL.replace("train", "Training").replace("test,,", "TEST,n/a,-"),
        CANONICAL.replace("test,,", "test"),
        CANONICAL.replace("0.5", "0.5 s").replace("1250.75", "20:50.75"),
        CANONICAL.replace("0.5", "00:00:00.5").replace("1250.75", '"1,250.75"'),
        CANONICAL.replace("\nv/Ü", "\n" + CANONICAL.split()[0] + "\nv/Ü"),
        CANONICAL.replace("path", ",path").replace("v/", "7,v/"),
        CANONICAL.replace("end", "end,notes").replace("75", '75,"two\nlines"'),
        unicodedata.normalize("NFD", CANONICAL),
    ],
)
def test_manifest_variants_parse_like_canonical_form(load_manifest, root, text):
    data = load_manifest(text)
    assert data.clips[0] == Clip(root / "v/a.mp4", None, "walk", "ana", "train", 0.5, 1250.75)
    assert data.clips[1].video.samefile(root / "v/Ü b.mp4")
    assert [(clip.label, clip.subject, clip.split, clip.end) for clip in data[1:]] == [
        ("sit", "bo", "test", None)
    ]
    assert (data.format, data.protocol) == ("manifest", "split")


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        ("1 2 5", [1, 2, 5]),
        ("0 -1 10", [0, -1, 10]),
        ("007 7 8", ["007", "7", "8"]),
        ("NA None null", ["NA", "None", "null"]),
        ("1.0 1 true", ["1.0", "1", "true"]),
        ("<b>x</b> =1+1 a_b%", ["<b>x</b>", "=1+1", "a_b%"]),
    ],
)
def test_labels_are_integers_only_if_all_are_canonical(load_manifest, written, labels):
    rows = "".join(f"v/a.mp4,{label},{start}\n" for start, label in enumerate(written.split()))
    assert load_manifest(f"path,label,start\n{rows}").labels == labels


@settings(
    derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
@given(st.text(" ,;|\"'#=aé漢", min_size=1).map(str.strip).filter(bool), st.sampled_from(",;\t|"))
def test_labels_round_trip_through_csv_writer(root, label, delimiter):
    with (root / "m.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("path", "label"), ("v/a.mp4", label)])
    assert load_dataset(root / "m.csv").labels == [label]


def test_path_and_skeleton_columns_set_clip_contents(load_manifest, root):
    data = load_manifest(
        "path,skeleton,label,end\nv/frames,,x\nv/a.npy,,x\nv/a.mp4,v/a.npy,x\n,v/a.npy,x,1\n"
    )
    frames, video, skeleton = root / "v/frames", root / "v/a.mp4", root / "v/a.npy"
    expected = [(frames, None), (None, skeleton), (video, skeleton), (None, skeleton)]
    assert [(clip.video, clip.skeleton) for clip in data] == expected


def test_missing_files_are_reported_by_row_or_skipped(load_manifest, root):
    text = "path,label\n\nv/../x.mp4,a\nv/a.mp4,a\ny.mp4,b\n"
    with pytest.raises(BadFilesError) as caught:
        load_manifest(text)
    missing = {3: "x.mp4", 5: "y.mp4"}
    reasons = {
        f"{root / 'm.csv'}, row {row}": f"there is no file {root / name}" for row, name in missing.items()
    }
    assert caught.value.reasons == reasons
    data = load_manifest(text, skip_bad=True)
    assert (len(data), data.skipped, data.skip_bad) == (1, reasons, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("v/a.mp4,walk\n", "no header row"),
        ("path,label\n", "Found no clips"),
        ("path,notes\nv/a.mp4,x\n", "no label column"),
        ("path,label,Label\nv/a.mp4,x,y\n", "several label columns"),
        ("path,label,subjct\nv/a.mp4,x,y\n", "'subjct'. If that is the subject"),
        ("path,label,start_frame\nv/a.mp4,x,9\n", "name it start, in seconds"),
        ("path,label\nv/a.mp4,\n,x\n", "row 2: the label is empty\n  row 3: the path is empty"),
        ("path,label\nv/a.mp4,x,y\n", "row 2: it has more cells"),
        ('path,label\nv/a.mp4,"x\nv/a.mp4,y\n', "row 2: .*is a quote open"),
        ('path,label,notes\nv/a.mp4,x,"oops\nv/a.mp4,y,\n', "row 2: .*is a quote open"),
        ("path,label\nv/a.mp4,\x1b[1mx\n", "control character"),
        (CANONICAL.replace("train", "tran"), "row 2: the split is 'tran'"),
        (CANONICAL.replace("0.5", "-1"), "row 2: the start is '-1'"),
        (CANONICAL.replace("0.5", "2000"), "row 2: the end, 1250.75 s, is not after"),
        (CANONICAL.replace("0.5", '"1,234"'), "ambiguous; write 1234 or 1.234"),
    ],
)
def test_read_manifest_rejects_invalid_header_or_row(load_manifest, text, message):
    with pytest.raises(InputError, match=message):
        load_manifest(text)


def test_read_manifest_rejects_utf16(root):
    (root / "m.csv").write_text(CANONICAL, encoding="utf-16")
    with pytest.raises(InputError, match="CSV UTF-8"):
        load_dataset(root / "m.csv")


def test_subject_spellings_merge_and_label_spellings_warn(load_manifest):
    with pytest.warns(QharWarning, match="'walk' and 'Walk'"):
        data = load_manifest("path,label,subject\nv/a.mp4,walk,S01\nv/a.npy,Walk,s1\nv/frames,walk,s10\n")
    assert (data.subjects, data.classes) == (("S01", "s10"), ("Walk", "walk"))


def test_as_clips_accepts_manifest_without_labels(root):
    (root / "m.csv").write_text("path\nv/a.mp4\n")
    assert as_clips(root / "m.csv") == [Clip(root / "v/a.mp4")]


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("onset,offset", "2,3.5"),
        ("In,Out", "0:02,0:03.5"),
        ("from,to", "2,3.5"),
        ("start,duration", "2,1.5"),
        ("Onset (s),Duration (s)", "2,1.5"),
        ("offset,duration", "2,1.5"),
        ("start,end,duration", "2,3.5,600"),
    ],
)
def test_range_columns_accept_aliases(load_manifest, header, times):
    (clip,) = load_manifest(f"path,label,{header}\nv/a.mp4,x,{times}\n")
    assert (clip.start, clip.end) == (2, 3.5)


def test_lone_duration_or_from_column_is_ignored(load_manifest):
    assert [
        load_manifest(f"path,label,{name}\nv/a.mp4,x,9\n")[0].name[-4:] for name in ("duration", "from")
    ] == [".mp4"] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "path,label,a,b\nv/a.mp4,x,0,1\nv/a.mp4,y,1,2\n",
            "row 3: it repeats the file of row 2 with no times",
        ),
        ("path,label,onset_ms,offset_ms\nv/a.mp4,x,0,900\n", "name it start, in seconds"),
        ("path,label,start,duration_frames\nv/a.mp4,x,0,90\n", "name it end, in seconds"),
        ("path,label,fps\nv/a.npy,x,fast\n", "row 2: the fps is 'fast'"),
    ],
)
def test_read_manifest_rejects_unrecognized_time_columns(load_manifest, text, message):
    with pytest.raises(InputError, match=message):
        load_manifest(text)
