"""The limits that a motion is planned for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torquefit.errors import notice
from torquefit.robot.description import Robot
from torquefit.robot.limits import Limits, joint_limits
from torquefit.robot.setup.root import Setup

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
