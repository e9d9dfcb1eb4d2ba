"""The geometry of Cartesian moves: smooth functions of a parameter s from 0 to 1."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from torquefit.errors import InputError
from torquefit.motion.chain import Target

Curve = Callable[[np.ndarray], np.ndarray]
"""From s, (k,), to positions (k, 3) in m or rotation matrices (k, 3, 3)."""


class ToolCurve(NamedTuple):
    """The tool's position and, unless it is free, its orientation."""

    position: Curve
    rotation: Curve | None

    def __call__(self, s: np.ndarray) -> Target:
        return Target(self.position(s), self.rotation(s) if self.rotation else None)


def line(start: np.ndarray, end: np.ndarray) -> Curve:
    """p = start + s (end − start)."""
    return lambda s: start + s[:, None] * (end - start)


def arc(start: np.ndarray, centre: np.ndarray, axis: np.ndarray, angle: float) -> Curve:
    """`start` turned by s · `angle` about `axis` through `centre`."""
    turn = axis / np.linalg.norm(axis) * angle
    return lambda s: centre + Rotation.from_rotvec(s[:, None] * turn).apply(start - centre)


def arc_through(start: np.ndarray, via: np.ndarray, end: np.ndarray, place: str) -> Curve:
    """The circular arc from `start` through `via` to `end`."""
    a, b = via - start, end - start
    normal = np.cross(a, b)
    if np.linalg.norm(normal) <= 1e-6 * max(a @ a, b @ b):
        raise InputError(
            f"{place}: the start, via and the end lie on one line, or two of them coincide. "
            "Use a line, or centre and angle for a full circle."
        )
    centre = start + np.cross(a @ a * b - b @ b * a, normal) / (2 * normal @ normal)
    first, last = start - centre, end - centre
    sine = np.cross(first, last) @ normal / np.linalg.norm(normal)
    return arc(start, centre, normal, np.arctan2(sine, first @ last) % (2 * np.pi))


def lemniscate(start: np.ndarray, a: np.ndarray, b: np.ndarray, phase: float, laps: int) -> Curve:
    """p = c + a cos φ + b sin φ cos φ with φ = phase + 2π laps s (thesis, equation (36)).

    a and b are vectors. The centre c is placed so that the curve begins at `start`.
    """

    def offset(s: np.ndarray) -> np.ndarray:
        angle = phase + 2 * np.pi * laps * s[:, None]
        return np.cos(angle) * (a + np.sin(angle) * b)

    return lambda s: start + offset(s) - offset(np.zeros(1))


def spline(knots: np.ndarray, values: np.ndarray) -> Curve:
    """The curve of least ∫|p‴|² through `values` at `knots`: a quintic with four derivatives."""
    if len(values) == 2:
        return line(values[0], values[1])
    natural = [(3, np.zeros(values.shape[1])), (4, np.zeros(values.shape[1]))]
    return make_interp_spline(knots, values, 5, bc_type=(natural, natural))


def turning(start: Rotation, end: Rotation) -> Curve:
    """The shortest rotation from `start` to `end`, about one fixed axis."""
    turn = (end * start.inv()).as_rotvec()
    return lambda s: (Rotation.from_rotvec(s[:, None] * turn) * start).as_matrix()


def turning_through(knots: np.ndarray, rotations: Sequence[Rotation]) -> Curve:
    """A spline through the quaternions of `rotations`, normalised."""
    quaternions = np.array([rotation.as_quat() for rotation in rotations])
    # q and −q are one rotation; take the one on the side of its predecessor.
    flips = np.sum(quaternions[1:] * quaternions[:-1], axis=1) < 0
    quaternions[1:] *= np.cumprod(np.where(flips, -1, 1))[:, None]
    through = spline(knots, quaternions)
    return lambda s: Rotation.from_quat(through(s)).as_matrix()
