"""Joint limits: the description's, soft ones included, unless the setup file has its own."""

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
        described = robot.joints[name] if robot else None
        unbounded = -np.inf if key == "lower" else np.inf
        if described and key in ("lower", "upper"):
            return float(np.clip(getattr(described, key), *described.soft))
        return getattr(described, "effort" if key == "torque" else key, unbounded)

    limits = Limits(*(np.array([limit(j, f.name) for j in joints]) for f in fields(Limits)))
    for name, lower, upper in zip(joints, limits.lower, limits.upper, strict=True):
        if lower > upper:
            raise InputError(
                f"setup, at joints.{name}: lower ({lower:g}) is above upper ({upper:g}). "
                "Correct one of them."
            )
    return limits
