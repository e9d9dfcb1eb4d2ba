"""A planned path in numbers."""

import numpy as np

from torquefit.motion.chain import Chain
from torquefit.motion.planner import Plan
from torquefit.motion.restrictions import Restrictions
from torquefit.motion.trajectory import Trajectory
from torquefit.tables import Table


def moves_table(chain: Chain, plan: Plan) -> Table:
    """Each move's time, length, top speed and distance from the curve that was asked for."""
    time, rows = plan.trajectory.time, []
    for index, leg in enumerate(plan.legs):
        span = slice(plan.starts[index], plan.starts[index + 1] + 1)
        positions = chain.kinematics(plan.reached[span]).position
        lengths = np.linalg.norm(np.diff(positions, axis=0), axis=1).round(12)
        speed = np.max(lengths / np.diff(time[span]), initial=0.0)
        error = None
        if (wanted := plan.wanted(index)) is not None:
            error = 1e6 * np.linalg.norm(positions - wanted, axis=1).max().round(10)
        rows.append(
            [index + 1, leg.kind, leg.timed.duration, lengths.sum(), speed, error, leg.timed.bound]
        )
    header = ("move", "kind", "time [s]", "length [m]", "peak [m/s]", "off [µm]", "set by")
    return Table("Moves", header, rows, "Off is the largest distance from the curve asked for.")


def limits_table(trajectory: Trajectory, restrictions: Restrictions) -> Table:
    """The peak of each limited quantity, in percent of its limit."""
    shares = restrictions.shares(trajectory.time, trajectory.motion)
    peaks = (100 * np.abs(list(shares.values())).max(axis=1)).round(3)
    rows = list(zip(restrictions.axes, *peaks, strict=True))
    return Table("Peaks, in percent of the limits", ("joint", *shares), rows)
