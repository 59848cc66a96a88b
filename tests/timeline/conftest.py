import socket
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace

import av
import numpy as np
import pytest

import qhar
from qhar.data.synthetic import make_dataset, render_scene
from qhar.data.video.io import write_video

FRAME_SIZE, FRAME_RATE = (160, 120), 20


@pytest.fixture(scope="package")
def labels():
    """The label of each synthetic activity. They need escaping in CSV, HTML and Matplotlib."""
    return {"wave": "=Übung $x$", "lift": "<b>x</b>"}


@pytest.fixture(scope="package")
def clips(labels, tmp_path_factory):
    """Three subjects' clips of each activity, with video and skeleton."""
    dataset = make_dataset(tmp_path_factory.mktemp("clips"), classes=[*labels], people=3, size=FRAME_SIZE)
    return [replace(clip, label=labels[clip.label]) for clip in dataset]


@pytest.fixture(scope="package")
def fit_model(clips):
    """A function that fits a small model to `clips`. Its keywords replace fields of every clip."""

    def fit(**clip_fields):
        dataset = qhar.Dataset(tuple(replace(clip, **clip_fields) for clip in clips))
        return qhar.Recognizer("light", steps=100, n_qubits=4, jobs=1).fit(dataset)

    return fit


@pytest.fixture(scope="package")
def model(fit_model):
    return fit_model(skeleton=None)


@pytest.fixture(scope="package")
def skeleton_model(fit_model):
    return fit_model(video=None)


@pytest.fixture(scope="package")
def render_frames():
    """A function that returns the RGB frames of a synthetic activity."""
    return lambda activity, seconds, person=0: (
        render_scene(activity, person, seconds=seconds, size=FRAME_SIZE).frames
    )


@pytest.fixture(scope="package")
def multi_scene_video(render_frames, tmp_path_factory):
    """The path of a video with two seconds each of waving, a blank image and lifting."""
    path, lifting = tmp_path_factory.mktemp("video") / "scenes.mp4", render_frames("lift", 2)
    write_video(path, [*render_frames("wave", 2), *np.full_like(lifting, 90), *lifting], FRAME_RATE)
    return path


@pytest.fixture
def serve_video(tmp_path):
    """A function that serves a video over HTTP on loopback, and returns a URL with dummy credentials.

    With `stall=True`, the connection stays open without data after the last frame.
    """

    def start_server(video, *, stall=False):
        with av.open(video) as source, av.open(tmp_path / "stream.nut", "w") as output:
            output_stream = output.add_stream_from_template(source.streams.video[0])
            for packet in (packet for packet in source.demux() if packet.size):
                packet.stream = output_stream
                output.mux(packet)
        server, teardown = stack.enter_context(socket.create_server(("127.0.0.1", 0))), threading.Event()
        stack.callback(teardown.set)

        def send_response():
            with suppress(OSError), server.accept()[0] as connection:
                connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + (tmp_path / "stream.nut").read_bytes())
                if not stall:
                    connection.shutdown(socket.SHUT_WR)
                teardown.wait()

        threading.Thread(target=send_response, daemon=True).start()
        return f"http://admin:secret@127.0.0.1:{server.getsockname()[1]}/password=secret?key=secret"

    with ExitStack() as stack:
        yield start_server
