"""Stretches in which something holds or pushes the robot, found in the errors of a free run."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import find_objects, label, maximum_filter1d, minimum_filter1d, uniform_filter1d
from scipy.spatial import KDTree

from torquefit.estimation.folds import evenly
from torquefit.numerics.arrays import Array, Bool, Float
from torquefit.servo.objective import Data
from torquefit.servo.search import ServoSolution
from torquefit.servo.steps import lags

_UNUSUAL, _SECONDS = 6.0, 0.5
"""A contact keeps a joint's error at so many times its median, to one side, for so long."""
_LEAST, _LEAST_SHARE = 0.01, 0.3
"""And beyond that by this angle in rad, or for a stiff servo by this share of its usual lag."""
_MOST = 0.3
"""More of the logs than this is not contact, but a model that does not fit."""
_NEIGHBOURS, _COMPARED = 9, 2000


def contacts(solution: ServoSolution) -> Bool[Array, "rows n"]:
    """Where a joint stays far from the model, which follows it in like motion at other times.

    An error that recurs with the motion is the model's. So is one in a state that the logs show
    nowhere else, such as with the torque off.
    """
    data, steps = solution.data, solution.data.steps
    error = np.where(data.scored, solution.error, np.nan)[:, : data.joints]
    sizes = [np.ma.masked_invalid(np.abs(each)) for each in (error, lags(steps.runs)[steps.picked])]
    usual, lagging = np.ma.median(sizes[0], axis=0).filled(0.0), sizes[1].mean(axis=0).filled(0.0)
    width = 1 + 2 * int(_SECONDS * len(error) / steps.rows.dt.sum() / 2)
    slow = uniform_filter1d(np.nan_to_num(error), width, axis=0)
    least = _UNUSUAL * usual + np.minimum(_LEAST, _LEAST_SHARE * lagging)
    far = np.abs(slow) > np.maximum(least, _sticking_range(solution))
    held = minimum_filter1d(far, width, axis=0)
    # Widening again also covers the time that the robot needs to return.
    found = maximum_filter1d(held, 2 * width + 1, axis=0) & ~np.isnan(error)
    enabled = steps.rows.conditions.enabled[steps.index] > 0
    for joint in np.flatnonzero(found.any(axis=0)):
        state = np.column_stack([each[:, joint] for each in solution.motion])
        for (part,) in find_objects(label(found[:, joint])[0]):
            rows = part.start + np.flatnonzero(far[part, joint])
            others = np.isfinite(error[:, joint]) & (
                enabled[:, joint] == enabled[rows, joint].all()
            )
            others[part] = False
            if _recurs(state, np.abs(np.nan_to_num(error[:, joint])), rows, np.flatnonzero(others)):
                found[part, joint] = False
    return found & (found.any(axis=1).mean() < _MOST)


def _sticking_range(solution: ServoSolution) -> Float[Array, "rows n"]:
    """In rad. Friction alone holds a joint anywhere within it, so that needs no contact."""
    (q, _, torque), servos, steps = solution.motion, solution.servos, solution.data.steps
    gain = steps.rows.conditions.gain
    stiffness = servos.kp * (1.0 if gain is None else gain[steps.index])
    return 2 * np.asarray(servos.dry_friction(q, 0 * q, torque, torque, 1.0)) / (stiffness + 1e-12)


def _recurs(
    state: Float[Array, "rows _"], size: Float[Array, " rows"], rows: np.ndarray, others: np.ndarray
) -> bool:
    """Whether those of the `others` nearest in `state` to `rows` have a third of their error."""
    if len(others) < _NEIGHBOURS or not len(rows):
        return True
    state, others = state / (state.std(axis=0) + 1e-12), evenly(others, _COMPARED)
    near = KDTree(state[others]).query(state[evenly(rows, _COMPARED)], _NEIGHBOURS)[1]
    return bool(np.median(size[others[near]]) > np.median(size[rows]) / 3)


def without_contacts(solution: ServoSolution) -> Data:
    """The solution's data without the rows at which any joint is in contact."""
    held, data = contacts(solution).any(axis=1, keepdims=True), solution.data
    return replace(data, measured=np.where(held, np.nan, data.measured))
