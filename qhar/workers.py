"""An order-preserving parallel map, over a local process pool or a Dask cluster, with a progress bar.

Feature extraction and experiments call `Workers.map`. Every call of the mapped function is limited to one
thread, so that results do not depend on the number of workers. The function and its arguments are
serialised with cloudpickle, which lets workers run classes defined in a script or a notebook.
"""

import atexit
import operator
import os
import sys
import time
import warnings
from annotationlib import Format, get_annotations
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from io import BytesIO
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock, Thread
from typing import Any, cast

import cloudpickle

from qhar.errors import InputError, QharError, import_optional
from qhar.registry import list_registered_stages

# The remaining work that justifies starting a pool, each of whose processes must import torch.
POOL_START_THRESHOLD_SECONDS = 8.0
IDLE_TIMEOUT_SECONDS = 60  # after which a local worker exits
CONNECT_TIMEOUT_SECONDS = 15  # the timeout for connecting to a Dask scheduler
FIRST_WORKER_TIMEOUT_SECONDS = 600  # a batch system may be slow to start a cluster's first worker

# Libraries read these variables on import, which in a worker may be after its first task has begun.
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1"
)
_IDLE_POOLS: dict[int, Any] = {}  # by process count
atexit.register(_IDLE_POOLS.clear)  # a pool that is finalised after loky's modules prints a traceback
# Held while a worker runs a task. torch's generator is global, so a Dask worker's threads must not overlap.
_TASK_LOCK = Lock()


@dataclass(frozen=True)
class Workers:
    """The processes on which to run independent tasks.

    Attributes:
        jobs: The number of local worker processes. None or -1 means one for each CPU core, and 1 runs every
            task in the calling process.
        cluster: The address of a Dask scheduler, which is then used instead of local processes.

    Raises:
        InputError: If `jobs` is not None, -1 or a positive integer.
    """

    jobs: int | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.jobs not in (None, -1) and not (isinstance(self.jobs, Integral) and self.jobs >= 1):
            raise InputError(
                f"jobs must be an integer of at least 1; got {self.jobs!r}. Omit it to use every CPU core."
            )

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], description: str
    ) -> Iterator[Result]:
        """Yield `function(item)` for each of `items`, in order. An exception from `function` propagates.

        Args:
            function: The callable to apply, on one thread. It is sent once to each worker, so bind large
                shared inputs to it, as with `functools.partial`.
            items: The argument of each call.
            description: The label of the progress bar, which is shown only in a terminal or a notebook.

        Raises:
            QharError: If a worker process dies, or the cluster is unreachable or cannot finish a task.
        """
        from joblib import cpu_count
        from rich.console import Console
        from rich.progress import track

        process_count = cpu_count() if self.jobs in (None, -1) else self.jobs
        if self.cluster is not None and items:
            results = _map_on_cluster(function, items, self.cluster)
        elif process_count > 1 and len(items) > 1 and not _TASK_LOCK.locked():  # no nested pool in a worker
            results = _map_on_local_pool(function, items, process_count)
        else:
            results = (_call_single_threaded(function, item) for item in items)
        console = Console(stderr=True)
        is_hidden = len(items) < 2 or not (console.is_terminal or console.is_jupyter)
        with closing(results):
            yield from track(
                results, description, len(items), console=console, transient=True, disable=is_hidden
            )


@dataclass(frozen=True)
class _RemoteFunction:
    """A function to call in a local or Dask worker, with the context of the process that created it.

    The working directory resolves relative paths, and the `QHAR_*` variables locate the cache and the models.
    """

    function: Callable[[Any], Any]
    working_directory: Path = field(default_factory=Path.cwd)
    environment: dict[str, str] = field(
        default_factory=lambda: {
            name: value for name, value in os.environ.items() if name.startswith("QHAR_")
        }
    )

    def __call__(self, pickled_item: bytes) -> Any:
        """Apply the captured context to this worker, then call `function` on the unpickled item."""
        with _TASK_LOCK:
            os.environ.update(_SINGLE_THREAD_ENVIRONMENT | self.environment)
            with suppress(OSError):  # a cluster node does not need the directory if every path is absolute
                os.chdir(self.working_directory)
            return _call_single_threaded(self.function, cloudpickle.loads(pickled_item))


class _DeferredAnnotationPickler(cloudpickle.Pickler):
    """A pickler that accepts functions whose annotations use names that are undefined at run time.

    cloudpickle evaluates a function's deferred annotations (PEP 649), which fails for a name imported under
    `TYPE_CHECKING`. The annotations of such a function are replaced, in place, by their source text.
    """

    def reducer_override(self, obj: Any) -> Any:
        try:
            return super().reducer_override(obj)
        except NameError:
            obj.__annotations__ = get_annotations(obj, format=Format.STRING)
            return super().reducer_override(obj)


def _pickle_with_user_code(values: Sequence[Any]) -> list[bytes]:
    """Pickle each of `values`, embedding the code of registered stages and of their sibling modules.

    Pickling those by reference would fail on a worker that lacks their files or has older versions.
    """
    from qhar.code_hash import find_sibling_modules

    # A registered stage is a user's plugin class. Its siblings are the loaded modules in its directory.
    modules = {
        module
        for stage in list_registered_stages()
        for module in find_sibling_modules(stage)
        if module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    }
    buffers = [BytesIO() for _ in values]
    with ExitStack() as stack:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        for value, buffer in zip(values, buffers, strict=True):
            _DeferredAnnotationPickler(buffer).dump(value)
    return [buffer.getvalue() for buffer in buffers]


def _map_on_local_pool[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], process_count: int
) -> Generator[Result]:
    """Map `function` in this process, and move the remaining `items` to a pool if that would be faster.

    A monitor thread extrapolates the remaining time from the elapsed time, and submits every pending item
    when the estimate exceeds the pool's start-up cost. joblib instead chooses between this process and a
    pool before any task has run, and timing the first task would leave the other cores idle until it ends.
    """
    pending, pending_lock, stop_monitor, start_time = deque(items), Lock(), Event(), time.perf_counter()
    min_remaining_seconds = (
        POOL_START_THRESHOLD_SECONDS / 10 if process_count in _IDLE_POOLS else POOL_START_THRESHOLD_SECONDS
    )

    def pop_pending(max_count: int) -> list[Item]:
        with pending_lock:
            return [pending.popleft() for _ in range(min(max_count, len(pending)))]

    def submit_above_threshold() -> deque[Future[Result]]:
        while not stop_monitor.wait(0.1):
            seconds_per_item = (time.perf_counter() - start_time) / max(len(items) - len(pending), 1)
            if seconds_per_item * len(pending) > min_remaining_seconds:
                pickled_function, *pickled_items = _pickle_with_user_code(
                    [_RemoteFunction(function), *pop_pending(len(items))]
                )
                # Each worker reads this file once. loky would send the function with every item or, as an
                # initialiser argument, only to a new process.
                path = Path(stack.enter_context(TemporaryDirectory(prefix="qhar-")), "function.pickle")
                path.write_bytes(pickled_function)
                pool = stack.enter_context(_acquire_pool(process_count))
                return deque(pool.submit(_call_stored_function, path, item) for item in pickled_items)
        return deque()

    with _ignore_worker_restart_warnings(), ExitStack() as stack, ThreadPoolExecutor(1) as monitor:
        submission = monitor.submit(submit_above_threshold)
        try:
            while next_items := pop_pending(1):
                yield _call_single_threaded(function, next_items[0])
        finally:
            stop_monitor.set()
        futures = submission.result()
        while futures:
            yield futures.popleft().result()


@contextmanager
def _acquire_pool(process_count: int) -> Iterator[Any]:
    """Yield an idle or new process pool. It is kept for reuse unless the block raises or is interrupted."""
    # loky's reusable executor is a singleton, and `joblib.Parallel` fails on one that it did not create.
    from joblib.externals.loky import ProcessPoolExecutor

    pool = _IDLE_POOLS.pop(process_count, None) or ProcessPoolExecutor(
        process_count,
        timeout=IDLE_TIMEOUT_SECONDS,
        env=_SINGLE_THREAD_ENVIRONMENT,
        initializer=_start_parent_watchdog,
        initargs=(os.getpid(),),
    )
    try:
        yield pool
    except BaseException as error:
        pool.shutdown(kill_workers=True)
        if isinstance(error, BrokenExecutor):
            raise QharError(
                f"A worker process died (jobs={process_count}), perhaps out of memory. Try fewer --jobs."
            ) from error
        raise
    _IDLE_POOLS[process_count] = pool


def _start_parent_watchdog(parent_pid: int) -> None:
    """Make this worker exit with process `parent_pid`, since a killed parent cannot shut down its pool."""
    import psutil

    def exit_after_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    Thread(target=exit_after_parent, daemon=True).start()


@contextmanager
def _ignore_worker_restart_warnings() -> Iterator[None]:
    """Ignore loky's harmless warning that it replaced a worker after an idle timeout or memory growth."""
    # `catch_warnings` would also undo the filters that the caller sets between two results.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    added_filter = warnings.filters[0]
    try:
        yield
    finally:
        with suppress(ValueError):
            cast(list[Any], warnings.filters).remove(added_filter)


@lru_cache(1)
def _load_stored_function(path: Path) -> _RemoteFunction:
    return cloudpickle.loads(path.read_bytes())


def _call_stored_function(path: Path, pickled_item: bytes) -> Any:
    return _load_stored_function(path)(pickled_item)


def _map_on_cluster[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], address: str
) -> Generator[Result]:
    """Map `function` over `items` on the workers of the Dask scheduler at `address`."""
    distributed = import_optional("distributed", extra="cluster")
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise QharError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=FIRST_WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise QharError(
                f"The Dask scheduler at {address} has no workers after {FIRST_WORKER_TIMEOUT_SECONDS} s."
            ) from None
        pickled_function, *pickled_items = _pickle_with_user_code([_RemoteFunction(function), *items])
        with warnings.catch_warnings():
            # Dask recomputes a task's result if the worker that holds it dies, but loses scattered data.
            warnings.filterwarnings("ignore", "Sending large graph")
            function_future = client.submit(cloudpickle.loads, pickled_function, pure=False)
        futures = deque(
            client.submit(operator.call, function_future, item, pure=False) for item in pickled_items
        )
        try:
            while futures:
                yield futures.popleft().result()
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise QharError(
                f"The Dask cluster at {address} could not finish a task ({error}). Run again to resume."
            ) from error


def _call_single_threaded[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    """Call `function(item)` with OpenCV, torch, BLAS and OpenMP limited to one thread; then restore them.

    More threads would oversubscribe the cores, and would change the order of floating-point sums, making
    results depend on `jobs`.
    """
    import scipy.linalg  # noqa: F401 (SciPy bundles its own BLAS, which can be limited only once it is loaded)
    from threadpoolctl import threadpool_limits

    with ExitStack() as stack:
        if cv2 := sys.modules.get("cv2"):
            stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        return function(item)
