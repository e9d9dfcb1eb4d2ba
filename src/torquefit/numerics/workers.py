"""Spare processes for work that holds Python's global interpreter lock, which threads cannot share.

The processes are loky's: unlike those of `multiprocessing`, they never run the user's script again.
Each is the only one of its executor, so that a crash takes no other job with it.
"""

import atexit
import gc
import importlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from logging.handlers import BufferingHandler
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from torquefit import installation
from torquefit.errors import LOGGER, notice
from torquefit.numerics.threads import thread_count

MOST_SHARED_CELLS = 2_000_000
"""Logs with more rows times joints or outputs are not copied to workers, to spare memory."""

R = TypeVar("R")
_BLAS_USERS: list[Any] = []  # The first entry is the limit that is in force.
_BLAS_LOCK = threading.Lock()
_AT_WORK = threading.Lock()  # Held in a child process during a job that may finish its files.
_CURRENT: ContextVar["Workers | None"] = ContextVar("workers", default=None)


class ProcessPool:
    """`threads` that each wait for a process. All end with `close`, or if this one is killed."""

    def __init__(self, threads: ThreadPoolExecutor, environment: Mapping[str, str]) -> None:
        self.threads = threads
        self._watched, self._lifeline = multiprocessing.Pipe(duplex=False)
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        self._environment = {
            **environment,
            "PYTHONPATH": paths,
            "PYTHONSAFEPATH": "1",
            "OPENBLAS_NUM_THREADS": str(_blas_threads()),
            "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # Loky would take JAX's caches for a leak.
        }

    def process(self, modules: Sequence[str] = (), output: str = os.devnull) -> Any:
        """The executor of a new process, which imports `modules` and prints to `output`."""
        import loky

        begin = {"initializer": _begin, "initargs": (self._watched, modules, output)}
        return loky.ProcessPoolExecutor(1, env=self._environment, **begin)

    def close(self) -> None:
        """End the processes and the threads, and drop the jobs that have not begun."""
        self.threads.shutdown(wait=False, cancel_futures=True)
        with self._watched, self._lifeline:
            self._lifeline.send(None)
            self.threads.shutdown()


def interruptible(job: Callable[[], R]) -> R:
    """Run `job` in a pool's process so that the pool's end is a Ctrl-C to it, and waits for it."""
    with _AT_WORK:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return job()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Workers:
    """Up to `most` processes, one for each spare core, which first import `modules`.

    A job is a pure function with its arguments. It is only offered to the workers: whoever needs
    its result runs it at home if no worker has begun it, or if one failed at it. So a result never
    depends on the workers, and an error is raised where the user can see its cause.
    """

    def __init__(self, most: int = 0, modules: tuple[str, ...] = ()) -> None:
        # Embedded in another program, `sys.executable` is that program.
        python = os.path.basename(sys.executable or "").lower().startswith(("python", "pypy"))
        self.count = min(most, thread_count() - 1) if most and python else 0
        self._modules, self._own = modules, threading.local()
        self._pool: ProcessPool | None = None
        self._processes: list[Any] = []

    def start(self) -> None:
        """Start a process before it is needed, as it takes some seconds to import."""
        self.prepare(int, int)

    def offer(self, function: Callable[..., R], *arguments: Any) -> Callable[[], R]:
        """Offer the job to the workers. The result waits for its value, or computes it."""
        job, values = partial(function, *arguments), list[R]()
        settle = self.prepare(values.append, job)

        def result() -> R:
            settle()
            return values[0] if values else job()

        return result

    def prepare(self, deliver: Callable[[R], object], job: Callable[[], R]) -> Callable[[], None]:
        """Offer `job`, and call `deliver` with its value on another thread if a worker finds it.

        The result withdraws the offer, or waits for the worker that has taken it.
        """
        if not self.count:
            return lambda: None
        if self._pool is None:
            threads = ThreadPoolExecutor(self.count, initializer=self._start_process)
            self._pool = ProcessPool(threads, {"TORQUEFIT_THREADS": "1", "JAX_PLATFORMS": "cpu"})
        future = self._pool.threads.submit(self._run, deliver, job)

        def settle() -> None:
            for message in () if future.cancel() else future.result() or ():
                notice(message)

        return settle

    def close(self) -> None:
        """End the processes, whatever they are doing."""
        for process in self._processes:
            process.shutdown(kill_workers=True)
        if self._pool is not None:
            self._pool.close()
        self._pool, self.count = None, 0

    def _start_process(self) -> None:
        """A thread takes no offer until its process is ready, so offers can be withdrawn."""
        with suppress(Exception):
            if self._pool is not None and installation.unchanged():
                self._own.process = self._pool.process(self._modules)
                self._processes.append(self._own.process)
                self._own.process.submit(_limit_blas).result()

    def _run(self, deliver: Callable[[R], object], job: Callable[[], R]) -> list[str] | None:
        """Run `job` in this thread's process. Returns its notices, or None if it failed."""
        with suppress(Exception):
            value, notices = self._own.process.submit(_with_notices, job).result()
            deliver(value)
            return notices
        return None


@contextmanager
def workers(most: int, *modules: str) -> Iterator[Workers]:
    """Yield the workers of an enclosing block, or new ones that end with this one."""
    with ExitStack() as stack:
        if (pool := _CURRENT.get()) is None:
            pool = Workers(most, modules)
            stack.callback(pool.close)
            stack.callback(_CURRENT.reset, _CURRENT.set(pool))
        stack.enter_context(_one_blas_thread())
        yield pool


def collect_rarely() -> None:
    """By default, the search for cycles takes a fifth of the time of imports, tracing and plots.

    This is for our own processes. The library leaves a user's process alone.
    """
    gc.set_threshold(200_000, 10, 100)
    atexit.register(gc.freeze)  # The search at exit finds nothing that the system would not free.


def _blas_threads() -> int:
    """Our matrices are small, and a sum must round alike in every process."""
    chosen = os.environ.get("OPENBLAS_NUM_THREADS", "")
    return max(int(chosen), 1) if chosen.isdecimal() else 1


def _limit_blas() -> None:
    threadpool_limits(_blas_threads(), "blas")


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so it ends with the last of the calls that overlap."""
    with _BLAS_LOCK:
        _BLAS_USERS.append(None if _BLAS_USERS else threadpool_limits(_blas_threads(), "blas"))
    try:
        yield
    finally:
        with _BLAS_LOCK:
            if limit := _BLAS_USERS.pop():
                limit.restore_original_limits()


def _begin(lifeline: Any, modules: Sequence[str], output: str) -> None:
    """Set up a child process. It ends once `lifeline` has a message, or its other end is gone."""

    def watch() -> None:
        lifeline.poll(None)
        signal.raise_signal(signal.SIGTERM)
        with _AT_WORK:
            os._exit(130)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    with open(output, "wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    threading.Thread(target=watch, daemon=True).start()
    collect_rarely()
    for module in modules:
        importlib.import_module(module)


def _with_notices(job: Callable[[], R]) -> tuple[R, list[str]]:
    notices = BufferingHandler(sys.maxsize)
    notices.setLevel(logging.WARNING)
    LOGGER.addHandler(notices)
    try:
        return job(), [record.getMessage() for record in notices.buffer]
    finally:
        LOGGER.removeHandler(notices)
