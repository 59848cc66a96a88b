"""Measure the latency of `Recognizer.timeline` on a live stream, and its peak memory on long files.

The stream and the files are Weizmann's clips, concatenated, upscaled and looped, so QHAR_DATA must hold
`weizmann/`. The model has the default preset, and the output is a Markdown table. It runs on Linux, on two
cores, in about five minutes.
"""

import argparse
import itertools
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import cv2
import numpy as np

import qhar
from qhar.data.video.io import probe_video, read_frames, write_video

FRAME_RATE, WINDOW_SECONDS = 25, 1.5

# Runs its arguments as a command, and prints the command's peak resident set size in KiB. A child process
# inherits its parent's peak, so this small process must be the parent instead of the benchmark.
PEAK_RSS_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def concatenate_videos(videos: Iterable[Path], output: Path, size: tuple[int, int], seconds: float) -> Path:
    """Write the first `seconds` of the concatenated `videos`, resized to (width, height); return `output`."""
    images = (cv2.resize(frame.image, size) for video in videos for frame in read_frames(qhar.Clip(video)))
    write_video(output, itertools.islice(images, round(seconds * FRAME_RATE)), FRAME_RATE)
    return output


def remux_video(
    video: Path, output: av.container.OutputContainer, loop_count: int = 1, real_time: bool = False
) -> None:
    """Copy the packets of `video` to `output` `loop_count` times; if `real_time`, at playback speed."""
    start_time, duration, stream = time.monotonic(), probe_video(video).duration, None
    for loop_index in range(loop_count):
        with av.open(video) as source:
            stream = stream or output.add_stream_from_template(source.streams.video[0])
            for packet in (packet for packet in source.demux() if packet.dts is not None):
                offset = round(loop_index * duration / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts + offset, packet.dts + offset, stream
                time.sleep(real_time * max(start_time + packet.dts * packet.time_base - time.monotonic(), 0))
                output.mux(packet)


@contextmanager
def serve_video(video: Path) -> Iterator[str]:
    """Serve `video` in real time as MPEG-TS over TCP on loopback, and yield its URL."""

    def send_stream() -> None:
        with (
            server.accept()[0] as connection,
            connection.makefile("wb", buffering=0) as socket_file,
            av.open(socket_file, "w", "mpegts", container_options={"flush_packets": "1"}) as output,
        ):
            remux_video(video, output, real_time=True)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send_stream, daemon=True).start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"


def measure_live_stream(model: qhar.Recognizer, video: Path) -> dict[str, str]:
    """Return table rows for the dropped frames, CPU use and latency when `video` is streamed."""
    with serve_video(video) as url:
        timeline = model.timeline(url, WINDOW_SECONDS, merge=False)
        start_time, start_cpu_time = time.monotonic(), time.process_time()
        delays = [time.monotonic() - start_time - segment.end for segment in timeline]
    seconds = timeline.progress
    return {
        f"640×480 stream at {FRAME_RATE} fps for {seconds:.0f} s: frames dropped": f"{timeline.dropped}",
        "The same: share of one core used": f"{(time.process_time() - start_cpu_time) / seconds:.0%}",
        "The same: delay of a label, median and max": f"{np.median(delays):.1f} s, {max(delays):.1f} s",
    }


def measure_long_files(
    model: qhar.Recognizer, video: Path, durations_minutes: Iterable[int]
) -> dict[str, str]:
    """Return table rows for the peak memory and time of `qhar predict` on `video` looped to each length."""
    model.save(model_file := video.with_name("model.qhar"))
    rows, baseline_mb = {}, None
    for minutes in durations_minutes:
        with av.open(looped_video := video.with_name(f"{minutes}.mp4"), "w") as output:
            remux_video(video, output, round(60 * minutes / probe_video(video).duration))
        command = [
            sys.executable,
            "-m",
            "qhar",
            "predict",
            model_file,
            looped_video,
            f"--window={WINDOW_SECONDS}",
            "--json",
        ]
        start_time = time.monotonic()
        peak_mb = int(subprocess.check_output([sys.executable, "-c", PEAK_RSS_SCRIPT, *command])) * 1024 / 1e6
        rows[f"`qhar predict` on {minutes} minutes of 320×240: peak memory"] = f"{peak_mb:.0f} MB" + (
            f" ({peak_mb / baseline_mb - 1:+.1%})" if baseline_mb else ""
        )
        rows[f"The same {minutes} minutes: time"] = f"{time.monotonic() - start_time:.0f} s"
        baseline_mb = baseline_mb or peak_mb
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, nargs="+", default=[2, 20], help="durations of the long files")
    minutes = parser.parse_args().minutes
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    dataset = qhar.load_dataset(Path(os.environ["QHAR_DATA"], "weizmann"))
    model, videos = qhar.Recognizer().fit(dataset), [clip.path for clip in dataset[::3]]
    with tempfile.TemporaryDirectory() as directory:
        rows = measure_live_stream(
            model, concatenate_videos(videos, Path(directory, "stream.mp4"), (640, 480), 40)
        )
        rows |= measure_long_files(
            model, concatenate_videos(videos, Path(directory, "minute.mp4"), (320, 240), 60), minutes
        )
    print(f"| With a {WINDOW_SECONDS} s window | Result |\n|---|---|")
    for metric, result in rows.items():
        print(f"| {metric} | {result} |")


if __name__ == "__main__":
    main()
