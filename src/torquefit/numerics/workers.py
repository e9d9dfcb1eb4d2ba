"""Spare processes for work that holds Python's global interpreter lock, which threads cannot share.

A job is a pure function of this package with its arguments. It is only offered to the workers:
whoever needs its result first runs it at home if no worker has begun it, or if one failed at it.
So a result never depends on the workers, and an error is raised where the user can see its cause.
`multiprocessing` would run the user's script again in each worker.
"""

import importlib
import logging
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from logging.handlers import BufferingHandler
from typing import IO, Any, TypeVar

from threadpoolctl import threadpool_limits

from torquefit import installation
from torquefit.errors import LOGGER, notice
from torquefit.numerics.garbage import collect_rarely
from torquefit.numerics.threads import thread_count

MOST_SHARED_CELLS = 2_000_000
"""Logs with more rows times joints or outputs are not copied to workers, to spare memory."""

R = TypeVar("R")
_Offer = tuple["Future[Any]", Callable[[], Any], Callable[[Any], None]]
_BLAS_USERS: list[Any] = []  # The first entry is the limit that is in force.
_BLAS_LOCK = threading.Lock()
_CURRENT: ContextVar["Workers | None"] = ContextVar("workers", default=None)


class Workers:
    """Up to `most` processes, one for each spare core, which first import `modules`."""

    def __init__(self, most: int = 0, modules: tuple[str, ...] = ()) -> None:
        self._offers: queue.SimpleQueue[_Offer | None] = queue.SimpleQueue()
        self._children: list[subprocess.Popen[bytes]] = []
        self._most, self._modules = min(most, thread_count() - 1), modules

    @property
    def count(self) -> int:
        """How many there may be."""
        return self._most

    def start(self) -> None:
        """Start one more process, if there may be one. It takes some seconds to import."""
        # Embedded in another program, `sys.executable` is that program.
        python = os.path.basename(sys.executable or "").lower().startswith(("python", "pypy"))
        if len(self._children) >= self._most or not python or not installation.unchanged():
            return
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        alone = {"PYTHONPATH": paths, "TORQUEFIT_THREADS": "1", "JAX_PLATFORMS": "cpu"}
        with suppress(OSError):
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *self._modules],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ, **alone},
                start_new_session=True,  # Ctrl-C is the parent's to handle.
            )
            self._children.append(child)
            threading.Thread(target=self._feed, args=(child,), daemon=True).start()

    def offer(self, function: Callable[..., R], *arguments: Any) -> Callable[[], R]:
        """Offer the job to the workers. The result waits for its value, or computes it."""
        job, values = partial(function, *arguments), list[R]()
        settle = self.prepare(values.append, job)

        def result() -> R:
            settle()
            return values[0] if values else job()

        return result

    def prepare(self, deliver: Callable[[R], None], job: Callable[[], R]) -> Callable[[], None]:
        """Offer `job`, and call `deliver` with its value on another thread if a worker finds it.

        The result withdraws the offer, or waits for the worker that has taken it.
        """
        if not self._most:
            return lambda: None
        self.start()
        self._offers.put((future := Future[Any](), job, deliver))

        def settle() -> None:
            for message in () if future.cancel() else future.result() or ():
                notice(message)

        return settle

    def close(self) -> None:
        """End the processes, whatever they are doing."""
        self._most = 0
        for child in self._children:
            child.kill()
            self._offers.put(None)
        for child in self._children:
            child.wait()

    def _feed(self, child: "subprocess.Popen[bytes]") -> None:
        assert child.stdin and child.stdout
        with suppress(OSError), child.stdin, child.stdout:
            ready = child.stdout.read(1)
            while ready and child.poll() is None and (offer := self._offers.get()):
                future, job, deliver = offer
                if future.set_running_or_notify_cancel():
                    notices = None
                    with suppress(Exception):
                        _send(child.stdin, pickle.dumps(job, pickle.HIGHEST_PROTOCOL))
                        value, notices = pickle.loads(_receive(child.stdout))
                        deliver(value)
                    future.set_result(notices)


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


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Our matrices are small, and a sum must round alike in every process.

    The limit is the whole process's, so it ends with the last of the calls that overlap.
    """
    chosen = os.environ.get("OPENBLAS_NUM_THREADS", "")
    with _BLAS_LOCK:
        count = max(int(chosen), 1) if chosen.isdecimal() else 1
        _BLAS_USERS.append(None if _BLAS_USERS else threadpool_limits(count, "blas"))
    try:
        yield
    finally:
        with _BLAS_LOCK:
            if limit := _BLAS_USERS.pop():
                limit.restore_original_limits()


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8))
    pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    """Empty once the other end has closed."""
    return pipe.read(int.from_bytes(pipe.read(8)))


def _serve(modules: list[str]) -> None:
    """Answer each job with its result and its notices, or with None."""
    replies, jobs = open(os.dup(1), "wb"), queue.SimpleQueue[bytes]()  # noqa: SIM115
    os.dup2(2, 1)

    def listen() -> None:
        while message := _receive(sys.stdin.buffer):
            jobs.put(message)
        os._exit(0)  # The parent was killed.

    threading.Thread(target=listen, daemon=True).start()
    collect_rarely()
    for module in modules:
        importlib.import_module(module)
    notices = BufferingHandler(sys.maxsize)
    notices.setLevel(logging.WARNING)
    LOGGER.addHandler(notices)
    replies.write(b"+")
    replies.flush()
    with _one_blas_thread():
        while True:
            reply = pickle.dumps(None)
            with suppress(Exception):
                value = pickle.loads(jobs.get())()
                said = [record.getMessage() for record in notices.buffer]
                reply = pickle.dumps((value, said), pickle.HIGHEST_PROTOCOL)
            notices.flush()
            _send(replies, reply)


if __name__ == "__main__":
    _serve(sys.argv[1:])
