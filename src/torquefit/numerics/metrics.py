"""Errors per output column. Cells that are NaN in `measured` do not count."""

import warnings

import numpy as np


def rmse(predicted: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """sqrt(mean((ŷ − y)²)) over rows: (rows, n) to (n,). A NaN prediction gives NaN."""
    known = ~np.isnan(measured)
    squares = np.square(predicted - measured, where=known, out=np.zeros(measured.shape))
    with np.errstate(invalid="ignore"):
        return np.sqrt(squares.sum(axis=0) / known.sum(axis=0))


def spread(measured: np.ndarray) -> np.ndarray:
    """The sample standard deviation over rows; NaN for a column that is constant or empty."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        deviation = np.nanstd(measured, axis=0, ddof=1)
    return np.where(varies(measured), deviation, np.nan)


def varies(measured: np.ndarray) -> np.ndarray:
    """Which columns change by more than rounding; a constant's deviation is seldom exactly 0."""
    highest = np.fmax.reduce(measured, axis=0, initial=-np.inf, dtype=float)
    lowest = np.fmin.reduce(measured, axis=0, initial=np.inf, dtype=float)
    return highest - lowest > 1e-10 * np.abs(highest)


def nrmse(predicted: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """RMSE over the standard deviation of the measured signal: (rows, n) to (n,)."""
    return rmse(predicted, measured) / spread(measured)
