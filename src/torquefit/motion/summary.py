"""A planned path in numbers."""

import numpy as np

from torquefit.motion.chain import Chain
from torquefit.motion.limits import Torque, limited_values
from torquefit.motion.planner import Plan
from torquefit.motion.trajectory import Trajectory
from torquefit.robot.limits import Limits
from torquefit.tables import Table


def moves_table(chain: Chain, plan: Plan) -> Table:
    """Each move's time, length, top speed and distance from the curve that was asked for."""
    time, rows = plan.trajectory.time, []
    for index, leg in enumerate(plan.legs):
        span = slice(plan.starts[index], plan.starts[index + 1] + 1)
        positions = chain.kinematics(plan.trajectory.motion.q[span]).position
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


def limits_table(trajectory: Trajectory, limits: Limits, torque: Torque | None) -> Table:
    """The peak of each limited quantity, in percent of its limit."""
    shares = {}
    for name, values in limited_values(trajectory, torque).items():
        limit = getattr(limits, name)
        shares[name] = np.where(np.isinf(limit), np.nan, 100 * np.abs(values).max(axis=0) / limit)
    rows = [
        [joint, *(share[column].round(3) for share in shares.values())]
        for column, joint in enumerate(trajectory.joints)
    ]
    return Table("Peaks, in percent of the limits", ("joint", *shares), rows)
