"""Experiments survive the loss of a process: the main one, or a Dask worker on the loopback interface."""

import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import qhar
from qhar import workers
from qhar.cli import main
from qhar.data.synthetic import MOTION_CLASSES, make_dataset
from qhar.errors import QharError
from qhar.features.extraction.dataset import extract_dataset_features
from qhar.files import get_cache_directory

SEED_COUNT, RUN_COUNT = 6, 18
TIMEOUT_SECONDS = 300


@pytest.fixture(scope="module")
def expected_probabilities(data, model):
    return qhar.evaluate(data, model, seeds=SEED_COUNT).outcome.probabilities


@pytest.fixture
def start_module(tmp_path):
    """A function that starts `python -m ARGUMENTS` as a subprocess, which is killed after the test."""
    with ExitStack() as stack:

        def start_process(*arguments):
            log = stack.enter_context((tmp_path / "log").open("a"))
            command = [sys.executable, "-m", *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log, cwd=tmp_path))
            stack.callback(process.kill)
            return process

        yield start_process


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def count_cached_records():
    return len(list(get_cache_directory().glob("cells/*/[!.]*.json")))


def test_killed_run_resumes_from_the_cache_with_the_same_result(
    expected_probabilities, manifest, model, fast_options, training_sets, start_module
):
    process = start_module("qhar", "evaluate", manifest, "--seeds", SEED_COUNT, *fast_options)
    wait_until(lambda: count_cached_records() >= 2 or process.poll() is not None)
    process.kill()
    process.wait()
    cached_count = count_cached_records()
    assert 2 <= cached_count < RUN_COUNT
    assert np.array_equal(
        qhar.evaluate(manifest, model, seeds=SEED_COUNT).outcome.probabilities, expected_probabilities
    )
    assert len(training_sets) == RUN_COUNT - cached_count


def test_dask_cluster_matches_the_local_result_after_losing_a_worker(
    expected_probabilities, data, model, training_sets, start_module, tmp_path, monkeypatch
):
    distributed = pytest.importorskip("distributed")
    scheduler_file = tmp_path / "scheduler.json"
    loopback_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    start_module("dask", "scheduler", "--port", 0, "--scheduler-file", scheduler_file, *loopback_options)
    wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("}"))
    address = json.loads(scheduler_file.read_text())["address"]
    # With two threads each, fold runs would share torch's random generator if they overlapped.
    killed_worker, _ = (
        start_module("dask", "worker", address, "--nthreads", 2, "--no-nanny", *loopback_options)
        for _ in range(2)
    )
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=TIMEOUT_SECONDS)

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(qhar.evaluate, data, model, seeds=SEED_COUNT, cluster=address)
        wait_until(lambda: count_cached_records() or future.done())
        killed_worker.kill()
        assert count_cached_records() < RUN_COUNT
        assert np.array_equal(future.result(TIMEOUT_SECONDS).outcome.probabilities, expected_probabilities)
    assert not training_sets

    clips = make_dataset(tmp_path / "video", classes=MOTION_CLASSES[:2], people=1, seconds=1, skeletons=False)
    remote_features = extract_dataset_features(
        clips, model.extraction_spec, workers.Workers(cluster=address)
    )[1]
    assert len({path.name for path in get_cache_directory().glob("features/*/*")}) == 2
    with monkeypatch.context() as patch:
        patch.setenv("QHAR_CACHE_DIR", str(tmp_path / "another"))
        local_features = model.describe(clips[1:])[1][0]
    np.testing.assert_equal(dict(remote_features[1].iter_arrays()), dict(local_features.iter_arrays()))

    class JointXDescriptor(qhar.Descriptor):
        needs = "skeleton"

        def describe(self, skeleton):
            return skeleton.joints[:, 0, :, 0]

    custom_settings = {"descriptors": [JointXDescriptor], "method": LogisticRegression()}
    assert qhar.evaluate(data, model, cluster=address, **custom_settings).accuracy > 0.9
    assert not training_sets

    # Extraction now fails in this process, so the command succeeds only if the workers do it.
    monkeypatch.setattr("qhar.features.extraction.cached_video.track_people", None)
    arguments = f"--cluster {address} --preset light --set rate=5 --jobs 1 -o".split()
    with pytest.raises(SystemExit, match="0"):
        main(["extract", str(tmp_path / "video"), *arguments, str(tmp_path / "out.npz")])


def test_unreachable_scheduler_raises_qhar_error(data, model, training_sets, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(QharError, match="Cannot reach a Dask scheduler"):
            qhar.evaluate(data, model, cluster=f"127.0.0.1:{unlistening_socket.getsockname()[1]}")
