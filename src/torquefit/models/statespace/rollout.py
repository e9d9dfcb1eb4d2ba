"""Free runs of a state-space network over windows of a series, at fixed steps."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.models.statespace.core import StateSpace
from torquefit.models.statespace.series import Series, Windows
from torquefit.numerics import native
from torquefit.numerics.precision import float64

CHUNK = 1024
"""Rows for each call of a kernel. One size means one compilation, and bounded memory."""


def chunks(
    series: Series, windows: Windows, starts: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, tuple[np.ndarray, ...]]]:
    """Yield (row numbers, their windows, kernel rows padded to `CHUNK`) along all windows.

    A kernel row is (1 in a window's first row, that window's start, *`Series.drive`).
    """
    offsets, total = windows.offsets, int(windows.lengths.sum())
    for begin in range(0, total, CHUNK):
        places = np.minimum(np.arange(begin, begin + CHUNK), total - 1)
        owners = np.searchsorted(offsets, places, side="right") - 1
        within = places - offsets[owners]
        rows = windows.firsts[owners] + within
        count = min(CHUNK, total - begin)
        fresh = (within == 0).astype(float)
        yield rows[:count], owners[:count], (fresh, starts[owners], *series.drive(rows))


def _step(model: StateSpace, state: Array, row: Any) -> tuple[Array, tuple[Array, Array]]:
    fresh, start, inputs, following, step = row
    state = jnp.where(fresh > 0, start, state)
    return model.advance(state, inputs, following, step), (state, model.output(state, inputs))


_run = native.scan_rows(_step)


@float64
@jax.jit
def _run_adaptive(model: StateSpace, state: Array, rows: Any) -> Any:
    return jax.lax.scan(partial(_step, model), state, rows)


def rollout(
    model: StateSpace, series: Series, windows: Windows, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """States and outputs at `windows.rows`, each window from its row of `starts`."""
    run = _run_adaptive if model.adaptive else _run
    state, states, outputs = np.zeros(model.states), [], []
    for rows, _, kernel_rows in chunks(series, windows, starts):
        state, (x, y) = run(model, state, kernel_rows)
        states.append(x[: len(rows)])
        outputs.append(y[: len(rows)])
    return np.concatenate(states), np.concatenate(outputs)
