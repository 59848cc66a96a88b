import gc
import math
import socket
import warnings
from contextlib import suppress
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qhar.data import Clip
from qhar.data.video import decoding
from qhar.data.video.conversion import FrameConverter
from qhar.data.video.decoding import TimedFrame
from qhar.data.video.io import probe_video, read_frames, write_video
from qhar.data.video.sampling import resample_frames
from qhar.errors import InputError, QharWarning


def read_range(path, start=None, end=None, **options):
    return list(read_frames(Clip(path, start=start, end=end), **options))


def get_frame_indices(frames):
    return [round(frame.image.mean() / 4) for frame in frames]


def make_textured_frames(count):
    texture = cv2.resize(np.random.default_rng(0).integers(0, 256, (24, 32, 3), dtype=np.uint8), (128, 96))
    return [np.roll(texture, 3 * index, axis=1) // (1 + index % 2) for index in range(count)]


def make_quadrant_image():
    return np.array([[30, 90], [150, 220]], np.uint8).repeat(16, 0).repeat(24, 1)[..., None].repeat(3, 2)


CONTAINERS = [
    ("a.mp4", "libx264", {}),
    ("a.mkv", "libx264", {}),
    ("a.flv", "libx264", {}),
    ("a.ts", "libx264", {}),
    ("a.h264", "libx264", {}),
    ("a.avi", "libx264", {}),
    ("b.avi", "mpeg4", {"bf": "2"}),
    ("a.webm", "libvpx-vp9", {"lossless": "1", "g": "10", "cpu-used": "8"}),
    ("a.mpg", "mpeg2video", {"qmax": "2", "bf": "2"}),
    ("a.wmv", "wmv2", {"qmax": "2"}),
]


@pytest.mark.parametrize(("name", "codec", "options"), CONTAINERS)
def test_read_frames_gives_exact_frames_and_times_in_every_container(encode_video, name, codec, options):
    path = encode_video(name, 60, codec=codec, options=options)
    all_frames = read_range(path)
    assert get_frame_indices(all_frames) == list(range(60))
    assert [frame.time for frame in all_frames] == pytest.approx(np.arange(60) / 25, abs=1e-3)
    for first, stop in [(3, 9), (33, 47), (50, 60), (59, 60)]:
        range_frames = read_range(path, first / 25, stop / 25)
        assert get_frame_indices(range_frames) == list(range(first, stop))
        assert range_frames[0].time == pytest.approx(first / 25, abs=1e-3)
    assert probe_video(path).duration == pytest.approx(2.4, abs=0.13)


def test_late_range_seeks_and_converts_only_yielded_frames(encode_video, monkeypatch):
    decoded, converted = [], []
    get_timestamp, convert = decoding.Decoder._get_timestamp, FrameConverter.__call__
    monkeypatch.setattr(
        decoding.Decoder, "_get_timestamp", lambda *args: decoded.append(1) or get_timestamp(*args)
    )
    monkeypatch.setattr(FrameConverter, "__call__", lambda *args: converted.append(1) or convert(*args))
    assert get_frame_indices(read_range(encode_video("a.mp4", 60), 2.0, 2.4, rate=5)) == [50, 55]
    assert len(converted) == 2
    assert len(decoded) < 25


def test_resampling_follows_variable_frame_rate_timestamps(encode_video):
    times = [*np.arange(10) / 10, *(1 + np.arange(30) / 30)]
    path = encode_video("a.mp4", 40, rate=30, times=times)
    assert get_frame_indices(read_range(path)) == list(range(40))
    sampled = read_range(path, rate=10)
    assert get_frame_indices(sampled) == [*range(10), *range(10, 40, 3)]
    assert [frame.time for frame in sampled] == pytest.approx(np.arange(20) / 10)


def test_upsampling_repeats_frames_in_separate_arrays(encode_video):
    frames = read_range(encode_video("a.mp4", 3, rate=5), rate=15)
    assert get_frame_indices(frames) == [0, 0, 1, 1, 1, 2, 2, 2, 2]
    assert not np.shares_memory(frames[0].image, frames[1].image)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.integers(5, 900), min_size=1, max_size=30), st.sampled_from([1, 7.5, 10, 60]))
def test_resample_frames_selects_nearest_frame(gaps, rate):
    times = np.cumsum([0, *gaps]) / 1000
    selected = list(
        resample_frames(
            (TimedFrame(t, d, t) for t, d in zip(times, np.diff(times), strict=False)), rate, 0, math.inf
        )
    )
    assert [frame.time for frame in selected] == [k / rate for k in range(len(selected))]
    assert abs(len(selected) - times[-1] * rate) <= 1
    for frame in selected:
        assert abs(frame.source - frame.time) <= np.abs(times[:-1] - frame.time).min() + 0.0021


def test_range_samples_equal_samples_of_whole_file(encode_video):
    path = encode_video("a.mp4", 60)
    expected = [frame for frame in read_range(path, rate=10) if 1.25 <= frame.time < 2.05]
    range_frames = read_range(path, 1.25, 2.05, rate=10)
    assert [frame.time for frame in range_frames] == [frame.time for frame in expected]
    assert get_frame_indices(range_frames) == get_frame_indices(expected)


def test_read_frames_yields_at_least_one_frame(encode_video):
    assert get_frame_indices(read_range(encode_video("one.mp4", 1), rate=2)) == [0]
    assert get_frame_indices(read_range(encode_video("one.avi", 1), rate=2)) == [0]
    assert get_frame_indices(read_range(encode_video("a.mp4"), 0.41, 0.42, rate=2)) == [10]


def test_read_frames_rejects_range_past_end(encode_video):
    with pytest.raises(InputError, match=r"starts at 5 s, but the video is 1\.20 s long"):
        read_range(encode_video("a.mp4"), 5, 6)


def test_webm_without_frame_count_is_read_to_end(encode_video):
    path = encode_video("a.webm", codec="libvpx-vp9", options={"lossless": "1"}, muxer={"live": "1"})
    assert get_frame_indices(read_range(path)) == list(range(30))
    assert probe_video(path).duration == pytest.approx(1.2, abs=0.05)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_display_matrix_rotation_and_flip_are_applied(encode_video, turns, mirrored):
    image = read_range(encode_video("a.mov", [make_quadrant_image()], rotation=(90 * turns, mirrored)))[
        0
    ].image
    expected = np.rot90(make_quadrant_image(), turns)[:, :: -1 if mirrored else 1]
    np.testing.assert_allclose(image, expected, atol=6)
    assert image.flags.c_contiguous


def test_pixel_aspect_ratio_is_applied_before_rotation(encode_video):
    path = encode_video("a.mp4", 1, sample_aspect_ratio=Fraction(4, 3), rotation=(90,))
    assert read_range(path)[0].image.shape == (64, 32, 3)


@pytest.mark.parametrize(
    ("max_side", "shape"), [(None, (32, 48)), (500, (32, 48)), (24, (16, 24)), (1, (1, 1))]
)
def test_max_side_downscales_but_never_upscales(encode_video, max_side, shape):
    assert read_range(encode_video("a.mp4", 1), max_side=max_side)[0].image.shape == (*shape, 3)


@pytest.mark.parametrize("pix_fmt", ["gray", "gray16le", "yuv420p10le", "yuv444p", "bgra"])
def test_pixel_formats_and_odd_size_convert_to_same_rgb(encode_video, pix_fmt):
    path = encode_video("a.mkv", [np.full((33, 47, 3), 120, np.uint8)], codec="ffv1", pix_fmt=pix_fmt)
    image = read_range(path)[0].image
    assert (image.shape, image.dtype) == ((33, 47, 3), np.uint8)
    np.testing.assert_allclose(image, 120, atol=3)


def test_unsupported_color_matrix_is_decoded(encode_video):
    assert get_frame_indices(
        read_range(encode_video("a.mp4", 3, options={"x264-params": "colormatrix=bt2020c"}))
    ) == [0, 1, 2]


def test_decoder_is_freed_without_garbage_collector(encode_video):
    path = encode_video("a.mp4")

    def count_live_objects():
        return sum(type(instance) in (decoding.Decoder, av.VideoFrame) for instance in gc.get_objects())

    gc.disable()
    try:
        before = count_live_objects()
        next(read_frames(Clip(path, start=1.1), rate=5))
        assert count_live_objects() == before
    finally:
        gc.enable()


def test_4k_video_is_downscaled(encode_video):
    path = encode_video("a.avi", [np.full((2160, 3840, 3), 80, np.uint8)], codec="mpeg4")
    np.testing.assert_allclose(read_range(path, max_side=320)[0].image, np.full((180, 320, 3), 80), atol=3)


@pytest.mark.parametrize(("transfer", "signal"), [("smpte2084", 0.38), ("arib-std-b67", 0.38)])
def test_hdr_gray_card_matches_sdr_brightness(encode_video, transfer, signal):
    """BT.2408 puts 18% grey at 26 cd/m², beside a white of 203, and at 38% signal in both PQ and HLG."""
    card = np.full((32, 48, 3), round(255 * signal), np.uint8)
    card[:, 24:] = round(255 * {"smpte2084": 0.58, "arib-std-b67": 0.75}[transfer])
    options = {"x264-params": f"transfer={transfer}:colorprim=bt2020"}
    image = read_range(encode_video("a.mp4", [card], pix_fmt="yuv420p10le", options=options))[0].image
    np.testing.assert_allclose(image[:, :20], 255 * (26 / 203) ** (1 / 2.4), atol=6)
    assert image[:, 28:].min() > 215


def test_size_change_and_timestamp_reset_keep_output_size_and_rate(encode_video, tmp_path):
    wide = encode_video("wide.ts", 50)
    tall = encode_video("tall.ts", [np.full((96, 48, 3), 200, np.uint8)] * 10)
    (tmp_path / "both.ts").write_bytes(wide.read_bytes() + tall.read_bytes())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", QharWarning)  # the join breaks the packet counter
        frames = read_range(tmp_path / "both.ts")
    assert [frame.time for frame in frames] == pytest.approx(np.arange(60) / 25, abs=1e-3)
    assert {frame.image.shape for frame in frames} == {(32, 48, 3)}
    assert (frames[-1].image[0, :, 0] > 100).sum() == 16  # between bars, not stretched


@pytest.mark.parametrize("fraction", [0.4, 0.9])
def test_corrupt_webm_warns_about_lost_frames(encode_video, fraction):
    options = {"cpu-used": "8", "g": "20"}
    path = encode_video(
        "a.webm", 60, codec="libvpx-vp9", options=options, rate=10, muxer={"cluster_time_limit": "1900"}
    )
    with av.open(path) as container:
        offset = [packet.pos for packet in container.demux()][round(60 * fraction)]
    data = bytearray(path.read_bytes())
    data[offset - 8 : offset + 8] = bytes(16)
    path.write_bytes(data)
    with pytest.warns(QharWarning, match="damaged"):
        assert 40 <= len(read_range(path)) < 60


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4")])
def test_corrupt_packets_warn_and_keep_readable_frames(encode_video, name, codec):
    path = encode_video(name, make_textured_frames(40), codec=codec)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 200] = bytes(200)
    path.write_bytes(data)
    with pytest.warns(QharWarning, match="damaged"):
        frames = read_range(path)
    assert len(frames) >= 25
    assert frames[-1].time == pytest.approx(39 / 25, abs=0.05)


@pytest.mark.parametrize(
    ("name", "muxer"),
    [("a.mp4", None), ("b.mp4", {"movflags": "faststart"}), ("a.avi", None), ("a.mkv", None)],
)
def test_read_frames_rejects_truncated_file(encode_video, name, muxer):
    path = encode_video(name, make_textured_frames(20), muxer=muxer)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match="truncated"):
        read_range(path)


def test_mp4_trailer_is_not_reported_as_truncation(encode_video):
    path = encode_video("a.mp4")
    path.write_bytes(path.read_bytes() + b"maker's own notes")
    assert len(read_range(path)) == 30


def test_read_frames_rejects_non_video_inputs(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video " * 50)
    (tmp_path / "folder").mkdir()
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), format="fltp", layout="mono")
        silence.sample_rate = 8000
        container.mux(stream.encode(silence) + stream.encode())
    reasons = {"empty.mp4": "empty", "text.mp4": "not a video", "sound.mp4": "audio but no video"}
    for name, reason in {**reasons, "folder": "no frames", "absent.mp4": "no such file"}.items():
        with pytest.raises(InputError, match=reason):
            read_range(tmp_path / name)


def test_read_frames_rejects_oversized_frames(tmp_path):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W9000 H9000 F25:1 C420\nFRAME\n" + bytes(100))
    with pytest.raises(InputError, match="9000x9000"):
        read_range(tmp_path / "a.y4m")


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_playlist_opens_neither_other_files_nor_network(encode_video, tmp_path, name):
    encode_video("other.ts")
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        for text in ("ffconcat version 1.0\nfile other.ts\n", hls.format("other.ts"), hls.format(address)):
            (tmp_path / name).write_text(text)
            with pytest.raises(InputError, match="not a video"):
                read_range(tmp_path / name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("name", ["concat:a.mp4", "100%d (31).mp4", "Übung 2.MOV"])
def test_file_name_is_not_parsed_as_protocol_or_pattern(encode_video, monkeypatch, tmp_path, name):
    path = encode_video(name, 2)
    monkeypatch.chdir(tmp_path)
    assert get_frame_indices(read_range(path.relative_to(tmp_path))) == [0, 1]


@pytest.mark.filterwarnings("ignore::qhar.errors.QharWarning")
@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv", "a.ts"])
def test_random_corruption_gives_ordered_frames_or_input_error(encode_video, name):
    path = encode_video(name, 20)
    original, rng, n_read = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    for _ in range(40):
        data = original.copy()
        data[rng.integers(len(data), size=8)] = rng.integers(256, size=8)
        data.tofile(path)
        with suppress(InputError):
            frames = read_range(path, max_side=16)
            assert (np.diff([frame.time for frame in frames]) >= 0).all()
            assert len({frame.image.shape for frame in frames}) == 1
            n_read += 1
    assert n_read > 10


@pytest.fixture
def frame_directory(tmp_path):
    for index in range(12):
        cv2.imwrite(str(tmp_path / f"{index + 1}.png"), np.full((32, 48, 3), (0, 0, 12 * index), np.uint8))
    (tmp_path / "._1.png").write_bytes(b"metadata")
    return tmp_path


def test_frame_directory_is_read_as_rgb_in_natural_order_at_default_rate(frame_directory):
    frames = read_range(frame_directory, max_side=24)
    assert [tuple(frame.image[0, 0]) for frame in frames] == [(12 * index, 0, 0) for index in range(12)]
    assert frames[0].image.shape == (16, 24, 3)
    assert get_frame_indices(read_range(frame_directory, 0.1, 0.35, rate=10)) == [3, 6, 9]
    assert probe_video(frame_directory) == (0.4, 30)


def test_corrupt_image_is_replaced_by_nearest_frame(frame_directory):
    (frame_directory / "3.png").write_bytes(b"")
    with pytest.warns(QharWarning, match=r"3\.png"):
        assert get_frame_indices(read_range(frame_directory))[:5] == [0, 1, 1, 3, 4]


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv", ".mov", ".webm"])
def test_write_video_round_trips(tmp_path, suffix):
    images = [np.full((31, 47, 3), (200, 20 * index, 40), np.uint8) for index in range(8)]
    write_video(tmp_path / f"a{suffix}", iter(images), 12.5)
    frames = read_range(tmp_path / f"a{suffix}")
    np.testing.assert_allclose([frame.image[:31, :47] for frame in frames], images, atol=8)
    assert frames[-1].time == pytest.approx(7 / 12.5)


def test_failed_write_keeps_old_file_and_leaves_no_temporary(tmp_path):
    def yield_then_interrupt():
        yield from make_textured_frames(40)
        raise KeyboardInterrupt

    (tmp_path / "a.mp4").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_video(tmp_path / "a.mp4", yield_then_interrupt(), 25)
    with pytest.raises(InputError, match=r"\.mp4"):
        write_video(tmp_path / "a.txt", make_textured_frames(1), 25)
    with pytest.raises(InputError, match="no frames"):
        write_video(tmp_path / "a.mp4", [], 25)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_non_utf8_metadata_is_tolerated(tmp_path):
    path = tmp_path / "a.avi"
    with av.open(path, "w") as container:
        container.metadata["title"] = "K?che"
        stream = container.add_stream("mpeg4", 25)
        container.mux(stream.encode(av.VideoFrame(64, 48, "yuv420p")) + stream.encode())
    path.write_bytes(path.read_bytes().replace(b"K?che", "Küche".encode("latin-1")))
    assert len([*read_frames(Clip(path))]) == 1
