import av
import numpy as np
import pytest

from qhar.data import Clip
from qhar.data.video.conversion import deinterlace_frames
from qhar.data.video.decoding import TimedFrame, open_decoder
from qhar.data.video.io import read_frames, write_video

ORANGE = np.array([220, 120, 30])
BT601, BT709 = (0.299, 0.114), (0.2126, 0.0722)  # the weights of red and blue in luma
INTERLACE_OPTIONS = {"flags": "+ildct+ilme"}


def encode_planes(path, planar_frames, *, codec="libx264", options=None, field="prog", **settings):
    """Encode planes of shape (3, height, width) as they are, with no conversion of colours."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, {"threads": "1", "qmax": "2", "g": "10", **(options or {})})
        stream.codec_context.height, stream.codec_context.width = height, width = planar_frames[0].shape[1:]
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        graph = av.filter.Graph()
        size = f"{width}x{height}"
        source = graph.add("buffer", video_size=size, pix_fmt="yuv444p", time_base="1/25")
        graph.link_nodes(source, graph.add("setfield", field), graph.add("buffersink")).configure()
        for planes in planar_frames:
            graph.vpush(av.VideoFrame.from_ndarray(planes, format="yuv444p"))
            container.mux(stream.encode(graph.vpull()))
        container.mux(stream.encode())
    return path


def make_orange_planes(width, height, matrix):
    (red, green, blue), (red_weight, blue_weight) = ORANGE / 255, matrix
    luma = red_weight * red + (1 - red_weight - blue_weight) * green + blue_weight * blue
    codes = (
        16 + 219 * luma,
        128 + 112 * (blue - luma) / (1 - blue_weight),
        128 + 112 * (red - luma) / (1 - red_weight),
    )
    return np.stack([np.full((height, width), round(code), np.uint8) for code in codes])


def read_mean_color(path):
    return next(read_frames(Clip(path), max_side=64)).image.mean(axis=(0, 1))


@pytest.mark.parametrize(
    ("size", "matrix", "tags"),
    [
        ((1280, 720), BT709, {}),
        ((1280, 536), BT709, {}),
        ((720, 1280), BT709, {}),
        ((1024, 576), BT601, {}),
        ((1280, 720), BT601, {"colorspace": 6}),
        ((320, 240), BT709, {"colorspace": 1}),
    ],
)
def test_color_matrix_follows_tag_or_frame_size(tmp_path, size, matrix, tags):
    path = encode_planes(tmp_path / "a.mp4", [make_orange_planes(*size, matrix)], **tags)
    assert read_mean_color(path) == pytest.approx(ORANGE, abs=3)


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".webm"])
def test_write_video_preserves_hd_colors(tmp_path, suffix):
    write_video(path := tmp_path / f"a{suffix}", [np.full((720, 1280, 3), ORANGE, np.uint8)], 25)
    assert read_mean_color(path) == pytest.approx(ORANGE, abs=3)


def draw_bar(field_index):
    """Return a white bar on black, which moves 4 pixels per field."""
    image = np.zeros((64, 352), np.uint8)
    image[:, 4 * field_index : 4 * field_index + 16] = 255
    return image


def make_interlaced_planes(index, *, top_first):
    luma, second_field = draw_bar(2 * index), np.s_[int(top_first) :: 2]
    luma[second_field] = draw_bar(2 * index + 1)[second_field]
    return np.stack([np.where(luma, 235, 16), *np.full((2, *luma.shape), 128)]).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "codec", "options", "top_first"),
    [
        ("a.mp4", "libx264", {"x264-params": "tff=1"}, True),
        ("a.ts", "libx264", {"x264-params": "bff=1"}, False),
        ("a.mpg", "mpeg2video", INTERLACE_OPTIONS, True),
    ],
)
def test_deinterlacing_yields_first_field_at_frame_time(tmp_path, name, codec, options, top_first):
    planar_frames = [make_interlaced_planes(index, top_first=top_first) for index in range(40)]
    path = encode_planes(
        tmp_path / name, planar_frames, codec=codec, options=options, field="tff" if top_first else "bff"
    )
    for first, stop in [(0, 40), (3, 9), (30, 36), (39, 40)]:
        frames = list(read_frames(Clip(path, start=first / 25, end=stop / 25)))
        assert [frame.time for frame in frames] == pytest.approx(np.arange(first, stop) / 25, abs=1e-3)
        for index, frame in enumerate(frames, first):
            assert np.abs(frame.image[..., 1] - draw_bar(2 * index).astype(int)).max() < 40, index


def test_single_interlaced_frame_keeps_color_tag(tmp_path):
    options = {"x264-params": "tff=1"}
    path = encode_planes(
        tmp_path / "a.mp4", [make_orange_planes(1280, 720, BT601)], options=options, colorspace=6
    )
    assert read_mean_color(path) == pytest.approx(ORANGE, abs=3)


def test_deinterlacing_passes_progressive_frames_and_handles_size_changes(tmp_path):
    def encode_and_decode(name, planar_frames, options):
        with open_decoder(encode_planes(tmp_path / name, planar_frames, options=options)) as decoder:
            return [frame.source for frame in decoder]

    planar_frames, fields = (
        [make_interlaced_planes(index, top_first=True) for index in range(2)],
        {"x264-params": "tff=1"},
    )
    sources = encode_and_decode("a.mp4", planar_frames, fields) + encode_and_decode(
        "b.mp4", [make_orange_planes(32, 32, BT601)], fields
    )
    sources += encode_and_decode("c.mp4", planar_frames, {}) + encode_and_decode(
        "d.mp4", planar_frames, fields
    )
    frames = list(deinterlace_frames(TimedFrame(index, 1, source) for index, source in enumerate(sources)))
    assert [frame.time for frame in frames] == list(range(7))
    assert [frame.source.width for frame in frames] == [source.width for source in sources]
    assert [index for index, source in enumerate(sources) if frames[index].source is source] == [3, 4]
