"""Stretches in which something holds or pushes the robot, found in the errors of a free run."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

from torquefit.numerics.arrays import Array, Bool, JointRows
from torquefit.servo.objective import Data
from torquefit.servo.steps import lags

_UNUSUAL, _SECONDS = 6.0, 0.5
"""A contact keeps a joint's error at so many times its median, to one side, for so long."""
_LEAST, _LEAST_SHARE = 0.01, 0.3
"""And beyond that by this angle in rad, or for a stiff servo by this share of its usual lag."""
_MOST = 0.3
"""More of the logs than this is not contact, but a model that does not fit."""


def contacts(error: JointRows, lag: JointRows, rate: float) -> Bool[Array, "rows n"]:
    """From the `error` of a run and the `lag` of the servos, with NaN where they are unknown."""
    sizes = [np.ma.masked_invalid(np.abs(each)) for each in (error, lag)]
    usual, lagging = np.ma.median(sizes[0], axis=0).filled(0.0), sizes[1].mean(axis=0).filled(0.0)
    width = 1 + 2 * int(_SECONDS * rate / 2)
    slow = uniform_filter1d(np.nan_to_num(error), width, axis=0)
    far = np.abs(slow) > _UNUSUAL * usual + np.minimum(_LEAST, _LEAST_SHARE * lagging)
    # Widening again also covers the time that the robot needs to return.
    found = maximum_filter1d(minimum_filter1d(far, width, axis=0), 2 * width + 1, axis=0)
    return found & (found.any(axis=1).mean() < _MOST)


def without_contacts(data: Data, values: np.ndarray) -> Data:
    """`data` without the rows at which any joint is held away from the model with `values`."""
    steps = data.steps
    lag = lags(steps.runs)[steps.picked]
    error = np.where(data.scored, data.error(values), np.nan)
    held = contacts(error, lag, len(error) / steps.rows.dt.sum()).any(axis=1, keepdims=True)
    return replace(data, measured=np.where(held, np.nan, data.measured))
