"""Reading a table of tool poses."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.errors import InputError, notice
from torquefit.logs.read import read_columns
from torquefit.motion.chain import Target
from torquefit.robot.setup.root import Setup

POSITION, QUATERNION = ("x", "y", "z"), ("qx", "qy", "qz", "qw")
_OTHER_ANGLES = ("roll", "pitch", "yaw", "rx", "ry", "rz", "a", "b", "c", "q0", "q1", "q2", "q3")
_FARTHEST = 1e9


def read_targets(source: Any, setup: Setup | None = None) -> tuple[Target, str]:
    """The targets in a file, a data frame or a (rows, 3 or 7) array, and a name for messages.

    A row whose four quaternion cells are all empty leaves the orientation free.
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "targets"
    if isinstance(source, np.ndarray | list | tuple):
        columns = _array_columns(source)
    else:
        columns = read_columns(source, POSITION, QUATERNION + _OTHER_ANGLES, setup)
    position = np.column_stack([columns[key] for key in POSITION])
    if not len(position):
        raise InputError(f"{name}: holds no target. Add a row of x, y and z.")
    _refuse(name, ~(np.abs(position) < _FARTHEST).all(axis=1), "x, y or z is not a usable number")
    lacking = [key for key in QUATERNION if key not in columns]
    if len(lacking) == len(QUATERNION):
        if len(unread := [key for key in _OTHER_ANGLES if key in columns]) > 2:
            raise InputError(
                f"{name}: {', '.join(unread)} have many conventions, and are not read. Give the "
                "orientation as qx, qy, qz and qw, or remove them if any orientation will do."
            )
        return Target(position), name
    if lacking:
        raise InputError(
            f"{name}: has a quaternion without {', '.join(lacking)}. Give all of qx, qy, qz and "
            "qw, or none for the position alone."
        )
    quaternion = np.column_stack([columns[key] for key in QUATERNION])
    given = ~np.isnan(quaternion).all(axis=1)
    length = np.hypot.reduce(quaternion, axis=1)
    _refuse(name, given & ~np.isfinite(length), "a part of the quaternion is not a number")
    _refuse(name, given & (length < 1e-6), "the quaternion is zero, which is no rotation")
    if odd := int((np.abs(length - 1) > 0.01).sum()):
        notice(f"{name}: {odd} of the quaternions are not of length 1; scaled to it.")
    if not given.all():
        notice(
            f"{name}: {(~given).sum()} of the targets have no quaternion; any orientation will do."
        )
    rotation = np.zeros((len(position), 3, 3))
    if given.any():
        rotation[given] = Rotation.from_quat(quaternion[given] / length[given, None]).as_matrix()
    return Target(position, rotation), name


def read_directions(
    source: Any, setup: Setup, joints: Sequence[str], otherwise: np.ndarray
) -> np.ndarray:
    """The way in which each joint arrives at each target, (rows, n), where the table says so."""
    names = [f"direction_{joint}" for joint in joints]
    if isinstance(source, np.ndarray | list | tuple):
        return otherwise
    columns = read_columns(source, POSITION, names, setup)
    stated = np.column_stack([columns.get(name, otherwise[:, 0] * np.nan) for name in names])
    return np.where(np.isnan(stated), otherwise, np.sign(stated))


def _array_columns(source: Any) -> dict[str, np.ndarray]:
    expected = "targets: expected rows of x, y, z or of x, y, z, qx, qy, qz, qw"
    try:
        values = np.atleast_2d(np.asarray(source, float))
    except (TypeError, ValueError):
        raise InputError(f"{expected}, all numbers.") from None
    if values.ndim != 2 or values.shape[1] not in (3, 7):
        raise InputError(f"{expected}, but the shape is {values.shape}.")
    return dict(zip(POSITION + QUATERNION, values.T, strict=False))


def _refuse(name: str, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        more = f" (and {bad.sum() - 1} more)" if bad.sum() > 1 else ""
        raise InputError(
            f"{name}, target {np.argmax(bad) + 1}{more}: {problem}. Mend or delete that row."
        )
