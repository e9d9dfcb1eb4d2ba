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
    for number, leg in enumerate(plan.legs, 1):
        positions = chain.kinematics(plan.reached[leg.rows]).position
        lengths = np.linalg.norm(np.diff(positions, axis=0), axis=1).round(12)
        speed, error = np.max(lengths / np.diff(time[leg.rows]), initial=0.0), None
        if leg.wanted is not None:
            off = np.nan_to_num(np.linalg.norm(positions - leg.wanted, axis=1))
            error = 1e6 * off.max().round(10)
        rows.append(
            [number, leg.kind, np.ptp(time[leg.rows]), lengths.sum(), speed, error, leg.bound]
        )
    header = ("move", "kind", "time [s]", "length [m]", "peak [m/s]", "off [µm]", "set by")
    note = "Off is the largest distance from the curve asked for, outside its blends."
    if shaping := max(leg.shaping for leg in plan.legs):
        note += (
            f" Shaping against the model's resonances adds up to {shaping:.3f} s from stop to stop."
        )
    return Table("Moves", header, rows, note)


def limits_table(trajectory: Trajectory, restrictions: Restrictions) -> Table:
    """The peak of each limited quantity, in percent of its limit."""
    shares = restrictions.shares(trajectory.time, trajectory.motion)
    peaks = (100 * np.abs(list(shares.values())).max(axis=1)).round(3)
    rows = list(zip(restrictions.axes, *peaks, strict=True))
    return Table("Peaks, in percent of the limits", ("joint", *shares), rows)
