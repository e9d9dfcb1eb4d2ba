"""A trajectory as the YAML of a ROS 2 `trajectory_msgs/JointTrajectory`."""

import json
import math

import numpy as np

from torquefit.files import PathLike, write_text
from torquefit.motion.trajectory import Trajectory

POINT_RATE = 100.0
"""Points per second, at most. The controller joins them with quintic splines."""
APPROACH = 10
"""Seconds before the first point. The controller spends them on a spline from wherever the robot
stands, and would jump to a point at time 0. Half a turn then peaks at 0.6 rad/s."""


def write_joint_trajectory(trajectory: Trajectory, path: PathLike) -> None:
    """Write positions, velocities and accelerations, with both end rows, atomically."""
    last, motion = len(trajectory) - 1, trajectory.motion
    stride = max(1, math.ceil(last / trajectory.duration / POINT_RATE - 1e-9))
    # A JSON string is a YAML string, whatever the name holds.
    names = ", ".join(json.dumps(name, ensure_ascii=False) for name in trajectory.joints)
    remark = f"# The first {APPROACH} s lead from the robot's own pose to the start, unchecked."
    lines = [remark, f"joint_names: [{names}]", "points:"]
    for row in (*range(0, last, stride), last):
        seconds, nanoseconds = divmod(
            round((trajectory.time[row] - trajectory.time[0]) * 1e9), 10**9
        )
        lines += [
            f"- positions: {_numbers(motion.q[row])}",
            f"  velocities: {_numbers(motion.qd[row])}",
            f"  accelerations: {_numbers(motion.qdd[row])}",
            f"  time_from_start: {{sec: {APPROACH + seconds}, nanosec: {nanoseconds}}}",
        ]
    write_text(path, "\n".join(lines) + "\n")


def _numbers(values: np.ndarray) -> str:
    """Fixed-point, because YAML 1.1 reads 1e-05 as text."""
    return "[" + ", ".join(f"{value:.10f}" for value in values.tolist()) + "]"
