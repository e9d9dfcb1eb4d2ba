"""Derivatives of splines, of any order."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import BSpline

Differentiable = Callable[[np.ndarray, int], np.ndarray]
"""From points and an order to that derivative at those points."""


def derivative(spline: Differentiable, at: np.ndarray, order: int) -> np.ndarray:
    """The derivative of that order at the points `at`, which is zero above the degree."""
    if isinstance(spline, BSpline) and order > spline.k:
        # Asked for it, SciPy 1.15 and 1.16 write past the end of an array.
        return np.zeros((*np.shape(at), *spline.c.shape[1:]))
    return np.asarray(spline(at, order))
