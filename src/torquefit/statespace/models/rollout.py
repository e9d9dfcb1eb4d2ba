"""Free runs of a state-space network over windows of a series, at fixed steps."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.numerics.arrays import Array, Float
from torquefit.numerics.precision import float64
from torquefit.statespace.models.core import StateSpace
from torquefit.statespace.models.series import Series, Windows

SIZES = (256, 1024, 4096, 16384)
"""Rows in one call of a kernel: few sizes, as JAX compiles each when it stands in for C."""


class Chunk(NamedTuple):
    """Consecutive rows of windows laid end to end, padded to one of `SIZES` after `used`."""

    used: int
    rows: np.ndarray
    owners: np.ndarray
    """The window of each row."""
    fresh: np.ndarray
    """1 in a window's first row."""
    drive: tuple[np.ndarray, np.ndarray, np.ndarray]

    def kernel_rows(self, starts: Float[Array, "windows states"]) -> tuple[np.ndarray, ...]:
        return self.fresh, starts.take(self.owners, axis=0), *self.drive


def chunks(series: Series, windows: Windows, most: int = SIZES[-1]) -> Iterator[Chunk]:
    """All rows of `windows`, at most about `most` at a time, which bounds a kernel's memory."""
    sizes = [size for size in SIZES if size <= most] or SIZES[:1]
    offsets, total, begin = windows.offsets, int(windows.lengths.sum()), 0
    while begin < total:
        size = max([sizes[0], *(size for size in sizes if size <= 1.3 * (total - begin))])
        places = np.minimum(np.arange(begin, begin + size), total - 1)
        owners = np.searchsorted(offsets, places, side="right") - 1
        within = places - offsets[owners]
        rows = windows.firsts[owners] + within
        yield Chunk(min(size, total - begin), rows, owners, 1.0 * (within == 0), series.drive(rows))
        begin += size


def _step(model: StateSpace, state: Float[Array, " states"], row: tuple) -> tuple:
    """The next state, and this row's state and outputs, for a row of `Chunk.kernel_rows`."""
    fresh, start, inputs, following, step = row
    state = jnp.where(fresh > 0, start, state)
    return model.advance(state, inputs, following, step), (state, model.output(state, inputs))


class Packing(NamedTuple):
    """A model's structure and the shapes of its arrays.

    Taking a model apart costs more than a short simulation does, so a kernel belongs to a layout,
    and takes all the numbers as one vector.
    """

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    def model(self, numbers: Float[Array, " numbers"]) -> StateSpace:
        """The inverse of `packed`."""
        parts = jnp.split(numbers, np.cumsum([math.prod(shape) for shape in self.shapes[:-1]]))
        return self.structure.unflatten(map(jnp.reshape, parts, self.shapes))


def packed(model: StateSpace) -> tuple[Packing, Float[Array, " numbers"]]:
    """The model's layout, and its numbers."""
    leaves, structure = jax.tree.flatten(model)
    layout = Packing(structure, tuple(map(np.shape, leaves)))
    return layout, np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)


@cache
def simulation(layout: Packing) -> native.Step:
    """`run(numbers, state, rows)` for models of this layout."""
    return native.scan_rows(lambda numbers, state, row: _step(layout.model(numbers), state, row))


@float64
@jax.jit
def _run_adaptive(model: StateSpace, state: Float[Array, " states"], rows: tuple) -> tuple:
    return jax.lax.scan(partial(_step, model), state, rows)


def rollout(
    model: StateSpace, series: Series, windows: Windows, starts: Float[Array, "windows states"]
) -> tuple[Float[Array, "rows states"], Float[Array, "rows outputs"]]:
    """States and outputs at `windows.rows`, each window from its row of `starts`."""
    layout, numbers = packed(model)
    run = partial(_run_adaptive, model) if model.adaptive else partial(simulation(layout), numbers)
    return follow(run, chunks(series, windows), starts)


def follow(
    run: Callable[..., tuple], track: Iterable[Chunk], starts: Float[Array, "windows states"]
) -> tuple[Float[Array, "rows states"], Float[Array, "rows outputs"]]:
    """`rollout` by `run(state, rows)`, along chunks that the caller may keep for many runs."""
    state, states, outputs = starts[0], [], []
    for chunk in track:
        state, (x, y) = run(state, chunk.kernel_rows(starts))
        states.append(x[: chunk.used])
        outputs.append(y[: chunk.used])
    return np.concatenate(states), np.concatenate(outputs)
