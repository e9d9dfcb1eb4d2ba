"""Double precision for the length of a call, leaving the host program's JAX settings alone.

JAX remembers the precision in which it first met a NumPy array. So code that users may also trace
in float32 must not hand it the same array object in both: see `dynamics`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

P = ParamSpec("P")
R = TypeVar("R")


def float64(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` with JAX's 64-bit types switched on. The switch is per thread."""
    if inspect.isgeneratorfunction(function):
        raise TypeError("a generator runs after the call has returned; wrap its consumer")

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return wrapper
