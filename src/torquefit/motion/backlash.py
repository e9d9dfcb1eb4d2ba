"""Commands that take up a calibrated backlash, by which a link lags behind its last move."""

import numpy as np
from scipy.interpolate import BPoly

from torquefit.logs.motion import Motion
from torquefit.motion.trajectory import Trajectory
from torquefit.robot.limits import Limits

SHARE = 0.1
"""Of the acceleration and jerk limits, which a path keeps free for crossing the backlash."""
_STILL = 1e-8  # rad or m: a smaller step is rounding.
_STEP = BPoly(np.repeat([[0.0], [1.0]], 5, axis=0), [0, 1])
"""From 0 to 1 with four derivatives that vanish at both ends."""
_STEEPEST = [np.abs(_STEP(np.linspace(0, 1, 201), order)).max() for order in (2, 3)]


def directions(changes: np.ndarray, still: float = _STILL) -> np.ndarray:
    """The sign of the last of `changes`, (rows, n), that is above `still`; 0 before the first."""
    moved = np.abs(changes) > still
    last = np.maximum.accumulate(moved * np.arange(len(changes))[:, None])
    return np.take_along_axis(np.where(moved, np.sign(changes), 0.0), last, axis=0)


def taken_up(
    trajectory: Trajectory, backlash: np.ndarray, limits: Limits, stops: np.ndarray
) -> Trajectory:
    """`trajectory` with each joint ahead by its `backlash`, (n,), in the way that it moves.

    A joint crosses over as it reverses, within `SHARE` of its limits, and is across by the next of
    the rows `stops`.
    """
    time, jet = trajectory.time, np.array(trajectory.motion[:5])
    signs = directions(jet[1] * np.abs(np.diff(time)).mean() * 100)
    for row, joint in np.argwhere(np.diff(signs, axis=0) * backlash):
        size = backlash[joint] * (signs[row + 1, joint] - signs[row, joint])
        rates = limits.acceleration[joint], limits.jerk[joint]
        needs = zip((2, 3), _STEEPEST, rates, strict=True)
        width = max(
            (abs(size) * peak / (SHARE * most)) ** (1 / order) for order, peak, most in needs
        )
        width = min(max(width, 0.02), time[stops[stops > row][0]] - time[row])
        end = time.searchsorted(time[row] + width - 1e-12)
        for order in range(5):
            crossing = _STEP((time[row:end] - time[row]) / width, order)
            jet[order, row:end, joint] += size * crossing / width**order
        jet[0, end:, joint] += size
    return Trajectory(time, trajectory.joints, Motion(*jet))
