"""Rotation matrices for reading descriptions, which should not have to wait for SciPy's import."""

import numpy as np

from torquefit.numerics.arrays import Array, Float, Rotation, Vector3


def from_quaternion(quaternion: Float[Array, "4"]) -> Rotation:
    """R = 1 + 2 (w K + K²) for (w, x, y, z) of any length but zero, with K = [x, y, z]ₓ."""
    scaled = quaternion / np.abs(quaternion).max()
    w, *vector = scaled / np.linalg.norm(scaled)
    skew = np.cross(np.eye(3), vector)
    return np.eye(3) + 2 * (w * skew + skew @ skew)


def about_axis(axis: Vector3, angle: float) -> Rotation:
    """The turn by `angle`, in rad, about a unit vector."""
    return from_quaternion(np.append(np.cos(angle / 2), np.sin(angle / 2) * axis))


def from_roll_pitch_yaw(angles: Vector3) -> Rotation:
    """Turns about the fixed x, y and z axes, in that order."""
    roll, pitch, yaw = map(about_axis, np.eye(3), angles)
    return yaw @ pitch @ roll
