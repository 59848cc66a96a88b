from fractions import Fraction

import av
import numpy as np
import pytest


@pytest.fixture
def encode_video(tmp_path):
    """Return a function that writes a video. By default frame i is uniform grey 4i, which identifies it."""

    def write_video_file(
        name, images=30, *, rate=25, times=None, codec="libx264", options=None, muxer=None, **settings
    ):
        if isinstance(images, int):
            images = [np.full((32, 48, 3), 4 * index, np.uint8) for index in range(images)]
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        quality = {"libx264": {"qp": "4", "g": "10"}, "mpeg4": {"qmax": "2"}}.get(codec, {})
        with av.open(f"file:{path}", "w", container_options=muxer) as container:
            stream = container.add_stream(codec, rate, {"threads": "1", **quality, **(options or {})})
            stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
            if "rotation" in settings:
                stream.set_display_rotation(*settings.pop("rotation"))
            for key, value in settings.items():
                setattr(stream.codec_context, key, value)
            if times is not None:
                stream.codec_context.time_base = Fraction(1, 3000)
            for index, image in enumerate(images):
                frame = av.VideoFrame.from_ndarray(image, format="rgb24")
                if times is not None:
                    frame.pts, frame.time_base = round(3000 * times[index]), Fraction(1, 3000)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path

    return write_video_file


@pytest.fixture
def create_files(tmp_path):
    """Return a function that creates files with distinct contents, and returns their root directory."""

    def create_named_files(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(name, encoding="utf-8")
        return tmp_path

    return create_named_files
