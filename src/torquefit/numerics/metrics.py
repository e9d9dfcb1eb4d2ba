"""Errors per output column, by their standard definitions (the thesis's Tables 3.2 and 3.3).

Cells that are NaN in `measured` do not count.
"""

import warnings
from typing import TypeAlias

import numpy as np

from torquefit.numerics.arrays import Array, Bool, Float, JointRows

Columns: TypeAlias = Float[Array, "rows ..."]
PerColumn: TypeAlias = Float[Array, "..."]

_ROUNDING = 1e-10  # A relative change that arithmetic on a constant can cause, with room to spare.

METRICS = ("mse", "rmse", "nrmse", "mae", "pinball", "mape", "smape", "r2", "aic", "bic")
_TINY = 1e-30
"""Keeps roots, logarithms and their gradients finite at a perfect fit, in float32 too."""


def rmse(predicted: Columns, measured: Columns) -> PerColumn:
    """sqrt(mean((ŷ − y)²)) over rows. A NaN prediction gives NaN."""
    known = ~np.isnan(measured)
    squares = np.square(predicted - measured, where=known, out=np.zeros(measured.shape))
    with np.errstate(invalid="ignore"):
        return np.sqrt(squares.sum(axis=0) / known.sum(axis=0))


def spread(measured: Columns) -> PerColumn:
    """The sample standard deviation over rows; NaN for a column that is constant or empty."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        deviation = np.nanstd(measured, axis=0, ddof=1)
    return np.where(varies(measured), deviation, np.nan)


def varies(measured: np.ndarray) -> Bool[Array, "..."]:
    """Which columns change by more than rounding; a constant's deviation is seldom exactly 0."""
    highest = np.fmax.reduce(measured, axis=0, initial=-np.inf, dtype=float)
    lowest = np.fmin.reduce(measured, axis=0, initial=np.inf, dtype=float)
    return highest - lowest > _ROUNDING * np.abs(highest)


def nrmse(predicted: Columns, measured: Columns) -> PerColumn:
    """RMSE over the standard deviation of the measured signal."""
    return rmse(predicted, measured) / spread(measured)


def metric(
    name: str, predicted: JointRows, measured: JointRows, parameters: int = 0, quantile: float = 0.5
) -> Float[Array, " n"]:
    """The metric `name`, of NumPy or JAX arrays.

    MAPE and SMAPE are fractions and skip cells with nothing to divide by.
    """
    xp = predicted.__array_namespace__()
    known = ~xp.isnan(measured)
    # Both sides are masked before any arithmetic, so that no NaN reaches a gradient.
    predicted, measured = xp.where(known, predicted, 0), xp.where(known, measured, 0)
    error = predicted - measured
    count = xp.maximum(xp.sum(known, axis=0), 1).astype(predicted.dtype)

    def mean(values: Array) -> Array:
        return xp.sum(xp.where(known, values, 0), axis=0) / count

    def relative(size: Array) -> Array:
        shares = xp.abs(error) / xp.where(size > 0, size, xp.inf)
        return xp.sum(shares, axis=0) / xp.maximum(xp.sum(size > 0, axis=0), 1).astype(size.dtype)

    def variance() -> Array:
        return mean((measured - mean(measured)) ** 2) + _TINY

    mse = mean(error**2) + _TINY
    return {
        "mse": lambda: mse,
        "rmse": lambda: xp.sqrt(mse),
        "nrmse": lambda: xp.sqrt(mse / variance() * xp.maximum(count - 1, 1) / count),
        "mae": lambda: mean(xp.abs(error)),
        "pinball": lambda: mean(xp.maximum(-quantile * error, (1 - quantile) * error)),
        "mape": lambda: relative(xp.abs(measured)),
        "smape": lambda: relative((xp.abs(measured) + xp.abs(predicted)) / 2),
        "r2": lambda: 1 - mse / variance(),
        "aic": lambda: 2 * parameters + count * xp.log(mse),
        "bic": lambda: parameters * xp.log(count) + count * xp.log(mse),
    }[name]()
