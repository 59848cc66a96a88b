"""`Workers.map` on a local process pool. The experiments' tests cover Dask."""

import os
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from qhar import workers
from qhar.errors import InputError, QharError
from qhar.workers import Workers


@pytest.fixture
def map_on_pool(monkeypatch):
    """Provide a `map` that runs on a pool: a dummy task blocks the caller until the rest are submitted."""
    monkeypatch.setattr(workers, "POOL_START_THRESHOLD_SECONDS", 0)

    def map_items(function, items):
        tasks = [partial(time.sleep, 0.5), *(partial(function, item) for item in items)]
        return list(Workers(2).map(lambda task: task(), tasks, ""))[1:]

    return map_items


def test_short_workload_runs_in_calling_process(monkeypatch):
    monkeypatch.setattr(workers, "_IDLE_POOLS", {})
    assert set(Workers(2).map(lambda _: os.getpid(), range(3), "")) == {os.getpid()}


def test_pool_preserves_order_and_limits_late_imports_to_one_thread(map_on_pool, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")

    def inspect_worker(item):
        import cv2
        from threadpoolctl import threadpool_info

        return (
            item,
            os.getpid(),
            max(cv2.getNumThreads(), *(library["num_threads"] for library in threadpool_info())),
        )

    items, pids, thread_counts = zip(*map_on_pool(inspect_worker, range(6)), strict=True)
    assert items == tuple(range(6))
    assert os.getpid() not in pids
    assert set(thread_counts) == {1}


def test_reused_pool_inherits_working_directory_and_environment(map_on_pool, monkeypatch, tmp_path):
    map_on_pool(abs, [1, 2])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QHAR_CACHE_DIR", "other_cache")
    assert set(map_on_pool(lambda _: (Path.cwd(), os.environ["QHAR_CACHE_DIR"]), [1, 2])) == {
        (tmp_path, "other_cache")
    }


def test_serial_map_restores_torch_thread_count(request):
    import torch

    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    assert list(Workers(1).map(lambda _: torch.get_num_threads(), [0], "")) == [1]
    assert torch.get_num_threads() == 2


def test_worker_exception_propagates_to_caller(map_on_pool):
    def raise_input_error(item):
        raise InputError(f"bad item {item}")

    with pytest.raises(InputError, match="bad item 1"):
        map_on_pool(raise_input_error, [1, 2])


def test_worker_crash_raises_qhar_error_and_next_map_succeeds(map_on_pool):
    parent_pid = os.getpid()
    with pytest.raises(QharError, match="fewer --jobs"):
        map_on_pool(lambda _: os.getpid() == parent_pid or os._exit(1), [1, 2])
    assert map_on_pool(abs, [-1, -2]) == [1, 2]


def test_function_is_unpickled_once_per_worker(monkeypatch, tmp_path):
    def log_unpickling():
        with (tmp_path / "log").open("a") as log:
            print(os.getpid(), file=log)
        return lambda _: os.getpid()

    class SlowFunction:
        def __call__(self, item):
            time.sleep(0.5)

        def __reduce__(self):
            return log_unpickling, ()

    monkeypatch.setattr(workers, "POOL_START_THRESHOLD_SECONDS", 0)
    pids = set(Workers(2).map(SlowFunction(), range(20), "")) - {None}
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == sorted(pids)


def test_import_preserves_warning_filters():
    script = "import warnings; old = warnings.filters[:]; import qhar.workers; print(warnings.filters == old)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "True"


def test_pool_restores_warning_filters(map_on_pool):
    map_on_pool(abs, [1, 2])  # the libraries that it imports add filters of their own
    original_filters = warnings.filters[:]
    map_on_pool(abs, [1, 2])
    assert warnings.filters == original_filters
    assert not any("A worker stopped" in str(entry) for entry in original_filters)


DATACLASS_SCRIPT = """
import os, time
from dataclasses import dataclass
from typing import TYPE_CHECKING
import qhar
from qhar import workers

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

@qhar.register
@dataclass
class Bands(qhar.Descriptor):
    count: int = 8
    weights: ArrayLike | None = None

    def describe(self, person: DefinedLater) -> NDArray:
        return [self.count]

class DefinedLater: ...

def run_task(descriptor):
    if descriptor is None:
        return time.sleep(1)  # blocks the caller until the other item is submitted to the pool
    return os.getpid(), descriptor.describe(None), type(descriptor)(4)

workers.POOL_START_THRESHOLD_SECONDS = 0
_, (pid, output, copy) = workers.Workers(2).map(run_task, [None, Bands(12)], "")
print(pid != os.getpid(), output, copy == Bands(4))
"""


def test_dataclass_descriptor_with_deferred_annotations_is_sent_from_script_to_worker():
    assert subprocess.check_output([sys.executable, "-c", DATACLASS_SCRIPT], text=True) == "True [12] True\n"


UNGUARDED_SCRIPT = """
import os, sys, time
from pathlib import Path
from qhar import workers

workers.POOL_START_THRESHOLD_SECONDS, workers.IDLE_TIMEOUT_SECONDS = 0, 600

def run_task(item):
    if item:
        Path(f"{os.getpid()}.pid").touch()
    while len(list(Path().glob("*.pid"))) < 2:
        time.sleep(0.05)
    if item and sys.argv[1] == "busy":
        time.sleep(600)

for index, _ in enumerate(workers.Workers(2).map(run_task, range(3), "")):
    if index == (0 if sys.argv[1] == "busy" else 2):
        Path("ready").touch()
time.sleep(600)
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("worker_state", ["busy", "idle"])
def test_workers_exit_when_script_without_main_guard_is_killed(tmp_path, worker_state):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    environment, children = os.environ | {"TMPDIR": str(tmp_path)}, []
    with subprocess.Popen(
        [sys.executable, "script.py", worker_state], cwd=tmp_path, env=environment
    ) as parent:
        try:
            wait_until((tmp_path / "ready").exists)
            children = [psutil.Process(int(file.stem)) for file in tmp_path.glob("*.pid")]
            assert [has_exited(child) for child in children] == [False, False]
            parent.kill()
            wait_until(lambda: all(map(has_exited, children)))
        finally:
            for process in [parent, *children]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.mark.parametrize("jobs", [0, 1.5, "2"])
def test_workers_rejects_jobs_that_is_not_positive_integer(jobs):
    with pytest.raises(InputError, match="at least 1"):
        Workers(jobs)
