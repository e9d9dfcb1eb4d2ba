"""Joint limits: all of the description's, unless the setup file has its own."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from torquefit.errors import InputError
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup


@dataclass(frozen=True)
class Limits:
    """(n,) arrays, SI, link side. All but the positions are symmetric. Unknown is infinite."""

    lower: np.ndarray
    upper: np.ndarray
    velocity: np.ndarray
    acceleration: np.ndarray
    jerk: np.ndarray
    torque: np.ndarray
    torque_rate: np.ndarray


def joint_limits(robot: Robot | None, setup: Setup, joints: Sequence[str]) -> Limits:
    """The limits of `joints`."""

    def limit(name: str, key: str) -> float:
        stated = getattr(setup.joint(name), key)
        if stated is not None:
            return stated
        if robot is None or key == "torque_rate":
            return -np.inf if key == "lower" else np.inf
        if key == "torque":
            return robot.joints[name].effort
        return _described(robot, name)[key]

    limits = Limits(*(np.array([limit(j, f.name) for j in joints]) for f in fields(Limits)))
    for name, lower, upper in zip(joints, limits.lower, limits.upper, strict=True):
        if lower > upper:
            raise InputError(
                f"setup, at joints.{name}: lower ({lower:g}) is above upper ({upper:g}). "
                "Correct one of them."
            )
    return limits


def _described(robot: Robot, name: str) -> dict[str, float]:
    """A joint's range and rates, within those of the joints that mimic it.

    Published grippers often give a follower a range of the wrong sign, which is passed over.
    """
    own = robot.joints[name]
    lower, upper = np.clip([own.lower, own.upper], *own.soft)
    rates = {key: getattr(own, key) for key in ("velocity", "acceleration", "jerk")}
    for joint in robot.joints.values():
        if joint.mimic and (law := robot.leader(joint)).joint == name and law.multiplier:
            ends = (np.clip([joint.lower, joint.upper], *joint.soft) - law.offset) / law.multiplier
            if (low := max(lower, ends.min())) < (high := min(upper, ends.max())):
                lower, upper = low, high
            rates = {k: min(x, getattr(joint, k) / abs(law.multiplier)) for k, x in rates.items()}
    return {"lower": float(lower), "upper": float(upper), **rates}
