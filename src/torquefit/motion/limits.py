"""The limits that a motion is planned for, and where a trajectory breaks them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from torquefit.errors import notice
from torquefit.logs.conditioning import steps
from torquefit.logs.motion import Motion
from torquefit.motion.trajectory import Trajectory
from torquefit.robot.description import Robot
from torquefit.robot.limits import Limits, joint_limits
from torquefit.robot.setup.root import Setup

Torque = Callable[[Motion, np.ndarray], np.ndarray]
"""From a motion, (rows, n), and the time since the previous row, (rows,), to torque, (rows, n)."""

TURNING_SPEED, SLIDING_SPEED = 1.0, 0.25
"""Assumed in rad/s and m/s where no velocity limit is stated."""
SECONDS_TO_FULL_SPEED, SECONDS_TO_FULL_ACCELERATION = 0.5, 0.1


def planning_limits(
    robot: Robot | None, setup: Setup, joints: Sequence[str], *, bounded: bool = False
) -> Limits:
    """The stated limits, with a cautious velocity, acceleration and jerk where there is none.

    With `bounded`, an unlimited position becomes a range of one turn, or of 1 m. An unknown
    torque limit stays infinite. One notice lists what was assumed.
    """
    limits = joint_limits(robot, setup, joints)
    sliding = np.array([bool(robot and robot.joints[j].kind == "prismatic") for j in joints])
    assumed = []

    def completed(name: str, default: np.ndarray, rule: str) -> np.ndarray:
        stated = getattr(limits, name)
        lacking = [joint for joint, value in zip(joints, stated, strict=True) if np.isinf(value)]
        if lacking:
            which = "" if len(lacking) == len(joints) else f" of {', '.join(lacking)}"
            assumed.append(f"{name}{which}: {rule}")
        return np.where(np.isinf(stated), default, stated)

    speed = np.where(sliding, SLIDING_SPEED, TURNING_SPEED)
    velocity = completed("velocity", speed, f"{TURNING_SPEED:g} rad/s or {SLIDING_SPEED:g} m/s")
    ramp, rise = SECONDS_TO_FULL_SPEED, SECONDS_TO_FULL_ACCELERATION
    acceleration = completed("acceleration", velocity / ramp, f"full speed in {ramp:g} s")
    jerk = completed("jerk", acceleration / rise, f"full acceleration in {rise:g} s")
    lower, upper = limits.lower, limits.upper
    if bounded:
        span = np.where(sliding, 1.0, 2 * np.pi)
        lower = completed("lower", np.where(np.isinf(upper), -span / 2, upper - span), "−π, −0.5 m")
        upper = completed("upper", lower + span, "one turn or 1 m above lower")
    if assumed:
        notice(
            f"Limits assumed where none is stated ({'; '.join(assumed)}). "
            "Give yours under [joints.NAME] in the setup file."
        )
    return replace(
        limits, lower=lower, upper=upper, velocity=velocity, acceleration=acceleration, jerk=jerk
    )


@dataclass(frozen=True)
class Violation:
    """The worst breach of one limit by one joint: `value` at `time`, in SI units."""

    quantity: str
    joint: str
    time: float
    value: float
    limit: float

    def __str__(self) -> str:
        return (
            f"{self.joint}: {self.quantity} {self.value:.4g} at {self.time:.3f} s is beyond "
            f"its limit of {self.limit:.4g}"
        )


def limited_values(trajectory: Trajectory, torque: Torque | None = None) -> dict[str, np.ndarray]:
    """What the symmetric limits apply to, (rows, n) each, by the field names of `Limits`."""
    motion = trajectory.motion
    values = {"velocity": motion.qd, "acceleration": motion.qdd, "jerk": motion.qddd}
    if torque is not None:
        values["torque"] = torque(motion._replace(ref=motion.q), steps(trajectory.time))
    return values


def violations(
    trajectory: Trajectory, limits: Limits, torque: Torque | None = None, tolerance: float = 1e-6
) -> list[Violation]:
    """Each limit that a joint exceeds by more than the fraction `tolerance`."""
    bands = {"position": (trajectory.motion.q, limits.lower, limits.upper)}
    for name, values in limited_values(trajectory, torque).items():
        bands[name] = (values, -getattr(limits, name), getattr(limits, name))
    found = []
    for quantity, (values, lower, upper) in bands.items():
        for column, joint in enumerate(trajectory.joints):
            series = values[:, column]
            excess = np.maximum(series - upper[column], lower[column] - series)
            row = int(np.argmax(excess))
            limit = float(upper[column] if series[row] > upper[column] else lower[column])
            if excess[row] > tolerance * abs(limit) + 1e-12:
                time, value = float(trajectory.time[row]), float(series[row])
                found.append(Violation(quantity, joint, time, value, limit))
    return found
