"""Errors per output column. Cells that are NaN in `measured` do not count."""

import warnings
from typing import TypeAlias

import numpy as np

from torquefit.numerics.arrays import Array, Bool, Float

Columns: TypeAlias = Float[Array, "rows ..."]
PerColumn: TypeAlias = Float[Array, "..."]

_ROUNDING = 1e-10  # A relative change that arithmetic on a constant can cause, with room to spare.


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
