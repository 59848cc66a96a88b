import socket
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from qhar.data.video import streams
from qhar.data.video.streams import is_live, open_stream
from qhar.errors import InputError

MULTIPART_TEMPLATE = b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"


@contextmanager
def serve_bytes(data, *, then_hang=False):
    """Send `data` to the first client of a loopback server, and yield the server's URL."""
    finished = threading.Event()

    def send_response():
        with suppress(OSError), server.accept()[0] as connection:
            connection.sendall(data)
            if not then_hang:
                connection.shutdown(socket.SHUT_WR)
            finished.wait()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send_response, daemon=True).start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"
        finished.set()


def list_reader_threads():
    return [thread for thread in threading.enumerate() if thread.name == "qhar-stream"]


def test_http_stream_without_content_length_yields_every_frame(encode_video):
    with serve_bytes(b"HTTP/1.0 200 OK\r\n\r\n" + encode_video("a.ts", 20).read_bytes()) as url:
        assert len(list(open_stream(url.replace("tcp", "http"), max_queued_frames=20))) == 20


def test_stream_is_resampled_and_downscaled(encode_video):
    with serve_bytes(encode_video("a.ts", 50).read_bytes()) as url:
        frames = list(open_stream(url, rate=5, max_side=24, max_queued_frames=20))
    assert [round(frame.image.mean() / 20) for frame in frames] == list(range(10))
    assert frames[0].image.shape == (16, 24, 3)


def test_stream_reads_motion_jpeg_over_http():
    jpeg = cv2.imencode(".jpg", np.full((32, 48, 3), 90, np.uint8))[1].tobytes()
    head = b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=f\r\n\r\n"
    part = MULTIPART_TEMPLATE % (len(jpeg), jpeg)
    with serve_bytes(head + 6 * part) as url:
        frames = list(open_stream(url.replace("tcp", "http") + "/video"))
    np.testing.assert_allclose([frame.image for frame in frames], np.full((6, 32, 48, 3), 90), atol=2)


def test_early_frames_are_not_dropped(encode_video):
    with serve_bytes(encode_video("a.mkv", 20, times=30 * np.arange(20)).read_bytes()) as url:
        source = open_stream(url, max_queued_frames=2)
        assert len([time.sleep(0.002) for _ in source]) == 20
    assert source.dropped_frame_count == 0


def test_slow_consumer_gets_newest_frames_and_drop_count(encode_video):
    with serve_bytes(encode_video("a.ts", 30, rate=60).read_bytes()) as url:
        source, frames = open_stream(url, max_queued_frames=4), []
        for frame in source:
            frames.append(round(frame.image.mean() / 4))
            for reader in list_reader_threads():
                reader.join()
    assert frames[1:] == [26, 27, 28, 29]
    assert source.dropped_frame_count == 25


def test_ending_iteration_stops_reader_thread(encode_video):
    with serve_bytes(encode_video("a.mkv", 30, times=600 * np.arange(30)).read_bytes()) as url:
        for _ in open_stream(url, max_queued_frames=2):
            break
        for reader in list_reader_threads():
            reader.join(30)
    assert not list_reader_threads()


def test_stream_without_data_times_out(monkeypatch):
    monkeypatch.setattr(streams, "_TIMEOUT_SECONDS", 0.2)
    with serve_bytes(b"", then_hang=True) as url, pytest.raises(InputError, match=r"no frames for 0\.2 s"):
        list(open_stream(url))


def test_connection_error_redacts_credentials():
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        host_and_port = f"127.0.0.1:{closed_port.getsockname()[1]}"
        with pytest.raises(InputError, match=f"rtsp://{host_and_port}") as caught:
            list(open_stream(f"rtsp://admin:secret@{host_and_port}/password=secret?token=secret"))
    assert "secret" not in str(caught.value)


class FakeCamera:
    def __init__(self, n_frames):
        self.remaining_frames, self.released = n_frames, False

    def read(self):
        self.remaining_frames -= 1
        return (
            (True, np.full((40, 60, 3), (255, 0, 0), np.uint8))
            if self.remaining_frames >= 0
            else (False, None)
        )

    def release(self):
        self.released = True


def test_camera_yields_rgb_until_disconnected(monkeypatch):
    camera, frames = FakeCamera(3), []
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: camera)
    with pytest.raises(InputError, match="camera 0: it stopped"):
        frames.extend(open_stream("0", max_side=30))
    np.testing.assert_array_equal([frame.image for frame in frames], np.full((3, 20, 30, 3), (0, 0, 255)))
    assert camera.released


def test_missing_camera_error_names_its_index(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: FakeCamera(0))
    with pytest.raises(InputError, match="camera 2: it is not connected"):
        list(open_stream(2))


def test_is_live_accepts_only_camera_indices_and_stream_urls():
    assert all(map(is_live, [0, "1", "rtsp://127.0.0.1/cam"]))
    assert not any(map(is_live, ["a.mp4", Path("0"), "file://a.mp4", "concat:a.ts|b.ts", -1]))
    with pytest.raises(InputError, match="neither a camera"):
        open_stream("a.mp4")


def test_motion_jpeg_is_timestamped_by_arrival(monkeypatch):
    """The server waits until each frame is consumed, then advances the clock by 0.2 s."""
    clock, consumed = SimpleNamespace(now=0.0), threading.Semaphore(0)
    monkeypatch.setattr(streams, "time", SimpleNamespace(monotonic=lambda: clock.now))
    jpeg = cv2.imencode(".jpg", np.random.default_rng(0).integers(256, size=(96, 128), dtype=np.uint8))[
        1
    ].tobytes()

    def send_response():
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(
                b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=f\r\n\r\n"
            )
            for index in range(6):
                clock.now = index / 5
                connection.sendall(MULTIPART_TEMPLATE % (len(jpeg), jpeg))
                consumed.acquire(timeout=5)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send_response, daemon=True).start()
        times = [
            consumed.release() or frame.time
            for frame in open_stream(f"http://127.0.0.1:{server.getsockname()[1]}")
        ]
    assert times == pytest.approx(np.arange(6) / 5)


@pytest.mark.parametrize(("scheme", "n_frames"), [("rtsp", 0), ("http", 0), ("tcp", 60)])
def test_timeout_is_reported_for_every_protocol(monkeypatch, encode_video, scheme, n_frames):
    monkeypatch.setattr(streams, "_TIMEOUT_SECONDS", 0.3)
    data = encode_video("a.mkv", n_frames).read_bytes()[:-300] if n_frames else b""
    with serve_bytes(data, then_hang=True) as url, pytest.raises(InputError, match=r"no frames for 0\.3 s"):
        list(open_stream(url.replace("tcp", scheme), max_queued_frames=60))


def test_open_stream_rejects_unsupported_scheme():
    with pytest.raises(InputError, match="neither a camera index nor a stream URL"):
        open_stream("srt://127.0.0.1:9")


def test_camera_is_opened_in_calling_thread(monkeypatch):
    threads = []
    monkeypatch.setattr(
        cv2, "VideoCapture", lambda _: threads.append(threading.current_thread()) or FakeCamera(9)
    )
    next(iter(open_stream(0)))
    assert threads == [threading.current_thread()]
