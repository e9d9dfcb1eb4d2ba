"""A JAX function of one sample, made callable on whatever a user has: a sample, rows or tracers."""

import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen.kernel import Kernel
from torquefit.codegen.native import compile_step
from torquefit.errors import InputError
from torquefit.numerics.threads import thread_count

Shape = tuple[int, ...]


def checked_rows(shapes: Mapping[str, Shape], arrays: list[Any]) -> int | None:
    """The number of rows in `arrays`, or None if each is one sample of its shape."""
    counts = {}
    for (name, shape), array in zip(shapes.items(), arrays, strict=True):
        if array.ndim and array.shape[1:] == shape:
            counts[name] = len(array)
        elif array.shape != shape:
            many = ", ".join(["rows", *map(str, shape)])
            raise InputError(
                f"{name} has the shape {array.shape}. Give one sample, {shape}, or rows, ({many})."
            )
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise InputError(f"Give the same number of rows throughout; {found}.")
    return next(iter(counts.values()), None)


def as_numbers(name: str, value: Any, dtype: type) -> np.ndarray:
    """`value` as an array of reals, or an error that names it."""
    try:
        return np.asarray(value).astype(dtype, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{name} is not an array of real numbers.") from None


def is_traced(tree: Any) -> bool:
    """Whether `tree` holds values from inside a `jit`, `grad` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


class Batched:
    """`body(*arrays)`, which returns an array or a tuple of them, for arguments of `shapes`.

    Each argument may have a leading axis of rows; the others are then repeated. NumPy arrays go
    through compiled C. Tracers go through `body`, as all does if it closes over some (`traced`).
    """

    def __init__(
        self,
        body: Callable[..., Any],
        shapes: Mapping[str, Shape],
        dtype: type,
        threads: int | None,
        traced: bool,
    ) -> None:
        self._body, self._shapes, self._dtype = body, shapes, dtype
        self._threads, self._traced = threads, traced
        self._local = threading.local()

    def call(self, *arguments: Any) -> Any:
        """The results for `arguments`.

        One sample is copied into arrays that this thread has bound to the kernel. That takes a
        microsecond, where asking NumPy for each array's address would take ten.
        """
        try:
            slots, run, finish = self._local.bound
        except AttributeError:
            return self._general(arguments)
        for (slot, shape), value in zip(slots, arguments):  # noqa: B905, as `strict` is slow.
            if type(value) is not np.ndarray or value.shape != shape:
                return self._general(arguments)
            slot[...] = value
        run()
        return finish()

    def _general(self, arguments: tuple[Any, ...]) -> Any:
        if self._traced or is_traced(arguments):
            return self._through_jax([jnp.asarray(x, float) for x in arguments])
        arrays = [as_numbers(*x, self._dtype) for x in zip(self._shapes, arguments, strict=True)]
        rows, (kernel, single) = checked_rows(self._shapes, arrays), self._compiled
        if rows is None and isinstance(kernel, Kernel):
            if not hasattr(self._local, "bound"):
                self._local.bound = self._bind(kernel, single)
            return self.call(*arrays)
        count, threads = 1 if rows is None else rows, self._threads or thread_count()
        leaves = [
            (x if x.ndim > len(shape) else np.broadcast_to(x, (count, *shape)))[:, None]
            for x, shape in zip(arrays, self._shapes.values(), strict=True)
        ]
        results = [x[0, 0] if rows is None else x[:, 0] for x in kernel(count, 1, leaves, threads)]
        return results[0] if single else tuple(results)

    def _through_jax(self, arrays: list[Any]) -> Any:
        if checked_rows(self._shapes, arrays) is None:
            return self._body(*arrays)
        pairs = zip(arrays, self._shapes.values(), strict=True)
        return jax.vmap(self._body, [None if x.shape == shape else 0 for x, shape in pairs])(
            *arrays
        )

    @functools.cached_property
    def _compiled(self) -> tuple[Callable[..., list[np.ndarray]], bool]:
        """The kernel, and whether its result is one array."""
        row = [jax.ShapeDtypeStruct(shape, np.float64) for shape in self._shapes.values()]
        real = "float" if self._dtype is np.float32 else "double"
        step = lambda _shared, _own, _carry, row: (None, self._body(*row))  # noqa: E731
        kernel, form = compile_step(step, None, None, None, row, True, real)
        return kernel, form == jax.tree.structure((None, 0))

    def _bind(self, kernel: Kernel, single: bool) -> tuple[Any, ...]:
        inputs: list[np.ndarray] = [
            np.zeros((1, 1, *shape), self._dtype) for shape in self._shapes.values()
        ]
        run, outputs = kernel.bind(1, 1, inputs, 1)
        slots, results = (
            [(x[0, 0, ...], x.shape[2:]) for x in inputs],
            [x[0, 0, ...] for x in outputs],
        )
        return slots, run, results[0].copy if single else lambda: tuple(x.copy() for x in results)
