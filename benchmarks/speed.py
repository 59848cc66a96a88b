"""Run time and memory. Usage: speed.py [extraction] [fit] [commands] [start] [scaling] [memory]

Run it on an idle machine. QHAR_DATA must hold ucf101_nine/ and weizmann/. The cache is empty unless
a table says otherwise.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import qhar
from qhar.data import compute_fingerprint
from qhar.data.synthetic import MOTION_CLASSES, make_dataset, render_scene
from qhar.data.video.io import write_video
from qhar.features.extraction.cache import FeatureCache
from qhar.features.extraction.video import get_stage_outputs
from qhar.settings import VisionSettings
from qhar.workers import Workers

DATA_DIRECTORY = Path(os.environ["QHAR_DATA"]).absolute()


def time_call(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_process(arguments, cached=False):
    """Return the seconds and peak gigabytes of `python ARGUMENTS`, with an empty cache unless `cached`."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | ({} if cached else {"QHAR_CACHE_DIR": cache})
        start_time = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start_time, usage.ru_maxrss * 1024 / 1e9


def measure_cli(*arguments, cached=False):
    return measure_process(["-m", "qhar", *map(str, arguments)], cached)


def time_uncached_call(function):
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, QHAR_CACHE_DIR=cache):
        return time_call(function)


def extract_uncached(clip, preset="default"):
    """Extract the features of `clip` in this process, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, QHAR_CACHE_DIR=cache):
        return qhar.Recognizer(preset, jobs=1).describe(qhar.Dataset([clip]))


def average_on_one_core(function, items):
    """Return the mean of `function` over `items` on one core, after one warm-up call."""
    return np.mean([*Workers(1).map(function, [items[0], *items], "")][1:], axis=0)


def benchmark_extraction():
    """The extractors are interleaved, so that drift in the machine's speed affects them all equally."""
    import peers

    clips = qhar.load_dataset(DATA_DIRECTORY / "ucf101_nine").clips[::6]
    extractors = {
        "X-CLIP alone": peers.extract_x_clip_features,
        "X-CLIP alone, in bfloat16": partial(peers.extract_x_clip_features, half=True),
        "`default`": extract_uncached,
        "`light`": partial(extract_uncached, preset="light"),
    }
    times = average_on_one_core(
        lambda clip: [time_call(partial(extract, clip)) for extract in extractors.values()], clips
    )
    print("| Describing a UCF101 clip on one core | Seconds | Speed, relative to X-CLIP |\n|---|--:|--:|")
    for title, mean in zip(extractors, times, strict=True):
        print(f"| {title} | {mean:.2f} | {times[0] / mean:.2f}× |")


def benchmark_fit():
    model = qhar.Recognizer(jobs=1)
    data_and_features = qhar.Recognizer().describe(qhar.load_dataset(DATA_DIRECTORY / "weizmann"))
    mean = average_on_one_core(lambda _: time_call(lambda: model.fit_described(*data_and_features)), [0] * 3)
    print(f"One `default` fit on Weizmann's descriptors, on one core: {mean:.1f} s")


def benchmark_commands():
    columns = []
    for subject_count in (3, 30):
        directory, video = f"people{subject_count}", f"people{subject_count}.mp4"
        make_dataset(directory, classes=MOTION_CLASSES[:3], people=subject_count, skeletons=False)
        write_video(video, [*render_scene("wave", seconds=3).frames] * (subject_count // 3), 20)
        columns.append(time_commands(directory, video))
    print("| Seconds | Command, 9 clips | Command, 90 clips | Python, 9 clips | Python, 90 clips |")
    print("|---|--:|--:|--:|--:|")
    for name in columns[0]:
        cells = [f"{times[name][interface]:.1f}" for interface in (0, 1) for times in columns]
        print(f"| `{name}` | {' | '.join(cells)} |")


def benchmark_startup():
    """Each start-up time is the minimum of seven interleaved runs."""
    clip = make_dataset("few", classes=MOTION_CLASSES[:3], people=3, skeletons=False)[0].path
    measure_cli("train", "few", "--preset", "light", cached=True)
    commands = {
        '`python -c "import torch"`': ["-c", "import torch"],
        "`qhar predict`, one cached clip, `light`": ["-m", "qhar", "predict", "model.qhar", clip],
        "`qhar circuit`": ["-m", "qhar", "circuit"],
        "`qhar --help`": ["-m", "qhar", "--help"],
    }
    times = np.min(
        [[measure_process(arguments, cached=True)[0] for arguments in commands.values()] for _ in range(7)],
        axis=0,
    )
    print("| | Seconds | Relative to torch |\n|---|--:|--:|")
    for title, min_seconds in zip(commands, times, strict=True):
        print(f"| {title} | {min_seconds:.2f} | {min_seconds / times[0]:.2f}× |")
    for arguments in ("circuit --diagnose", "demo"):
        print(f"\n`qhar {arguments}`: {measure_cli(*arguments.split())[0]:.0f} s")


def time_commands(directory, video):
    """Return the seconds of each command, as (command line, Python call)."""
    from qhar.report.preview import save_preview

    data, light = qhar.load_dataset(directory), {"preset": "light"}
    hold_out = light | {"protocol": "hold-out", "seeds": 1}
    data_options = [directory, "--preset", "light"]
    hold_out_options = [*data_options, "--protocol", "hold-out", "--seeds", 1]
    commands = {
        "check": (["check", directory], lambda: qhar.check(data)),
        "extract": (["extract", *data_options], lambda: qhar.extract(data, **light)),
        "train": (["train", *data_options], lambda: qhar.Recognizer("light").fit(data)),
        "predict": (["predict", "model.qhar", directory], lambda: qhar.load("model.qhar").predict(data)),
        "evaluate": (["evaluate", *hold_out_options], lambda: qhar.evaluate(data, **hold_out)),
        "evaluate --model": (
            ["evaluate", directory, "--model", "model.qhar"],
            lambda: qhar.load("model.qhar").score(data),
        ),
        "ablate": (["ablate", *hold_out_options], lambda: qhar.ablate(data, **hold_out)),
        "ablate --grid": (
            ["ablate", *hold_out_options, "--grid", "n_layers=1,3", "--grid", "test_shots=256,1024"],
            lambda: qhar.ablate(data, grid={"n_layers": [1, 3], "test_shots": [256, 1024]}, **hold_out),
        ),
        "compare": (["compare", *hold_out_options], lambda: qhar.compare(data, **hold_out)),
        "tune": (["tune", *data_options, "--trials", 3], lambda: qhar.tune(data, trials=3, **light)),
        "preview": (
            ["preview", video, "-o", "p.mp4"],
            lambda: save_preview(video, "p.mp4", VisionSettings()),
        ),
        "predict --window": (
            ["predict", "model.qhar", video, "--window", 1.5],
            lambda: [*qhar.load("model.qhar").timeline(video)],
        ),
    }
    return {
        name: (measure_cli(*arguments)[0], time_uncached_call(function))
        for name, (arguments, function) in commands.items()
    }


def benchmark_scaling():
    rng = np.random.default_rng(0)
    motions = [
        (name, render_scene(name, person, size=(32, 24)).joints)
        for name in MOTION_CLASSES
        for person in range(10)
    ]
    print("| `qhar train` on skeleton clips | Seconds | Peak memory, GB |\n|---|--:|--:|")
    for clip_count in (1000, 10_000):
        for index in range(clip_count):
            name, joints = motions[index % len(motions)]
            Path(f"skeletons{clip_count}", name).mkdir(parents=True, exist_ok=True)
            np.save(f"skeletons{clip_count}/{name}/{index}.npy", joints + rng.normal(0, 0.02, joints.shape))
        seconds, gigabytes = measure_cli("train", f"skeletons{clip_count}")
        print(f"| {clip_count:,} | {seconds:.0f} | {gigabytes:.1f} |", flush=True)


def benchmark_memory():
    """Fill the feature cache for 10,000 placeholder files with real clips' features, and train on them."""
    model = qhar.Recognizer()
    _, real_features = model.describe(qhar.load_dataset(DATA_DIRECTORY / "ucf101_nine")[::13])
    extraction_spec = model.extraction_spec.pin_weights()
    for index in range(10_000):
        clip, path = real_features[index % len(real_features)], Path(f"many/class{index % 100}/{index}.mp4")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{index}")
        cache = FeatureCache(compute_fingerprint(qhar.Clip(path)))
        frame_indices = np.arange(index, index + 88) % clip.n_frames
        tracks = {name: array[frame_indices] for name, array in vars(clip.tracks).items()}
        cache.write_entry(extraction_spec.tracking_key, tracks | {"notes": np.zeros(0, np.uint8)})
        for name, array in get_stage_outputs(clip).items():
            cache.write_entry(extraction_spec.stage_keys[name], {"output": array[frame_indices]})
    seconds, gigabytes = measure_cli("train", "many", cached=True)
    print(f"`qhar train` on 10,000 cached clips of 7 s: {seconds:.0f} s, {gigabytes:.1f} GB")


BENCHMARKS = {
    "extraction": benchmark_extraction,
    "fit": benchmark_fit,
    "commands": benchmark_commands,
    "start": benchmark_startup,
    "scaling": benchmark_scaling,
    "memory": benchmark_memory,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        for name in sys.argv[1:] or BENCHMARKS:
            os.environ["QHAR_CACHE_DIR"] = str(Path(working_directory, "cache", name))
            BENCHMARKS[name]()
            print()
