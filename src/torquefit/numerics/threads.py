"""Using several cores for work that releases the GIL: compiled kernels, BLAS and compilers."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from torquefit.errors import InputError

T = TypeVar("T")
R = TypeVar("R")


def thread_count() -> int:
    """`TORQUEFIT_THREADS`, or else the number of cores that this process may use."""
    if chosen := os.environ.get("TORQUEFIT_THREADS", "").strip():
        if not chosen.isdecimal() or int(chosen) < 1:
            raise InputError(f"TORQUEFIT_THREADS is {chosen!r}. Set it to 1 or more, or unset it.")
        return int(chosen)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_background(function: Callable[[], R]) -> Callable[[], R]:
    """Start `function` on another core, if there is one. The result waits for its value."""
    if thread_count() == 1:
        value = function()
        return lambda: value
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function)
    pool.shutdown(wait=False)
    return future.result


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map(function, items)` on threads: in order, and only a few items ahead of the consumer.

    JAX's precision is set per thread, so a `function` that traces must set its own.
    """
    if (count := thread_count()) == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(count) as pool:
        waiting: deque[Future[R]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
