"""The edge between users' arrays and JAX functions of one sample."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from torquefit.codegen import native
from torquefit.errors import InputError
from torquefit.numerics.precision import float64


def checked_rows(least: int, width: int | None = None, **arrays: ArrayLike) -> list[np.ndarray]:
    """The arrays as finite floats, all of one shape (rows, width) with `least` rows or more."""
    checked: list[np.ndarray] = []
    for name, value in arrays.items():
        try:
            array = np.atleast_1d(np.asarray(value, float))
        except (TypeError, ValueError):
            raise InputError(f"{name} is not an array of numbers. Give one.") from None
        shape = checked[0].shape if checked else (*array.shape[:1], width or array.shape[-1])
        if array.ndim != 2 or array.shape != shape or len(array) < least:
            raise InputError(
                f"{name} has the shape {array.shape}. Give {', '.join(arrays)} as arrays of one "
                f"shape (rows, {width or 'columns'}), with at least {least} rows."
            )
        if not np.isfinite(array).all():
            row = np.flatnonzero(~np.isfinite(array).all(axis=1))[0]
            raise InputError(f"{name} is not finite in row {row}. Leave such rows out.")
        checked.append(array)
    return checked


@contextmanager
def users_functions() -> Iterator[None]:
    """Explain what is wrong with a function that JAX cannot trace."""
    try:
        yield
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise InputError(
            "A constraint, force or torque function uses numpy, math or `if` on its arguments. "
            "Write it with jax.numpy, and jax.numpy.where for a choice."
        ) from error


@float64
@users_functions()
def over_samples(
    function: Callable[..., Any], width: int, t: ArrayLike, **vectors: ArrayLike
) -> Any:
    """`function(*vectors, t)` in float64 for (n,) or (rows, n) vectors, as NumPy arrays.

    Inside a JAX transformation it is a plain call on one sample.
    """
    if any(isinstance(x, jax.core.Tracer) for x in (t, *vectors.values())):
        return function(*vectors.values(), t)
    single = all(np.ndim(x) == 1 for x in vectors.values())
    rows = checked_rows(1, width, **{k: np.atleast_2d(x) for k, x in vectors.items()})
    if np.shape(t) not in ((), (len(rows[0]),)):
        raise InputError(f"t has the shape {np.shape(t)}. Give one time, or one for each row.")
    results = _for_rows(function)(None, (*rows, np.full(len(rows[0]), t, float)))
    return jax.tree.map(lambda x: np.asarray(x)[0] if single else np.asarray(x), results)


@functools.lru_cache(maxsize=32)
def _for_rows(function: Callable[..., Any]) -> Callable[..., Any]:
    return native.map_rows(lambda _, row: function(*row))
