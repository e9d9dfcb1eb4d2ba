"""Poses that a file holds as matrices, lists or mappings, under the names of plain columns."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.errors import InputError
from torquefit.logs.table import Cells, LogTable, fold
from torquefit.logs.units import dimension, with_unit

_JOINTS = re.compile(r"(.*_)?(joints?(_(angles?|values?|states?|config\w*))?|config\w*|qpos)")
_PLACE = re.compile(r"(.*_)?(pos(ition|e)?s?|xyz|translations?|points?|markers?|tcp|tvec|p)")
_ANGLE = re.compile(
    r"phi|theta|psi|alpha|beta|gamma|roll|pitch|yaw|euler|quat|orient|ori_|angle|rpy|rvec|rot"
    r"|(^|_)(r[xyz]|q[xyzw]|[abcwpr])\d*(_|$)|^q[0-4]$|^[ijk]$"
)
TURN = re.compile(r"(.*_)?(rot(ation)?|ori(ent(ation)?)?|quat(ernion)?|euler|rpy|rvec|angles?)")
"""A name whose x, y and z are those of an orientation."""
_WITH_UNIT = (
    re.compile(r"((?:.*_)?[xyz])_(m|cm|mm|um|in)"),
    re.compile(r"((?:.*_)?(?:roll|pitch|yaw|r[xyz]))_(deg|rad)"),
)
_POSE = ("x", "y", "z", "qx", "qy", "qz", "qw")
_ORTHOGONAL = 0.01  # Entries with three decimals stay well within this.


def as_plain_columns(table: LogTable) -> LogTable:
    """`table` with the columns `q[k]` or `q_<joint>`, and `NAME_x` to `NAME_qw` for a pose."""
    names, matrices = dict[int, str](), []
    for stem, group in table.groups.items():
        if _JOINTS.fullmatch(fold(stem)) and table.names[group[0]].endswith("]"):
            names |= {index: f"q[{k}]" for k, index in enumerate(group, 1)}
        elif len(group) in (12, 16) and (layout := _matrix_layout(table, group)) is not None:
            matrices.append(layout)
            used = [*layout[:, 3], *layout[:, 0], layout[0, 1]]
            names |= dict.fromkeys(group, "")
            names |= {index: f"{stem}_{part}" for index, part in zip(used, _POSE, strict=True)}
        elif len(group) in (3, 6, 7) and _PLACE.fullmatch(fold(stem)) and "joint" not in stem:
            parts = [*"xyz", *(f"rotation[{k}]" for k in range(1, 5))]
            whole = len(group) == 3 or "pose" in stem or "tcp" in stem
            names |= {i: f"{stem}_{x}" for i, x in zip(group, parts, strict=False) if whole}
    for index, name in enumerate(table.names):
        home, _, last = name.rpartition(".")
        if _JOINTS.fullmatch(fold(home)) and last not in table.names and index not in names:
            names[index] = f"q_{last}"
        elif last in ("x", "y", "z", "w") and f"{home}.w" in table.names:
            names[index] = f"q{last}"
        elif (part := re.fullmatch(r"(.+)_([xyzw])", table.keys[index])) and TURN.fullmatch(
            part[1]
        ):
            names |= {index: f"q{part[2]}"} if f"{part[1]}_w" in table.keys else {}
    names |= _suffixed(table)

    def load(columns: Sequence[int]) -> Cells:
        cells = table.load(columns)
        for layout in matrices:
            quaternions = _quaternions(table, layout)
            for index, values in zip([*layout[:, 0], layout[0, 1]], quaternions.T, strict=True):
                cells.values[:, np.equal(columns, index)] = values[:, None]
        return cells

    headers = [
        with_unit(names[i], table.unit(i)) if names.get(i) else names.get(i, header)
        for i, header in enumerate(table.headers)
    ]
    return replace(table, headers=tuple(headers), load=load)


def _suffixed(table: LogTable) -> dict[int, str]:
    """`x [mm]` for `x_mm`. Beside another ending, as in `x_in` and `x_out`, it names a marker."""
    headers: dict[int, str] = {}
    for pattern in _WITH_UNIT:
        found = {i: m for i, key in enumerate(table.keys) if (m := pattern.fullmatch(key))}
        stems = tuple(f"{match[1]}_" for match in found.values())
        if sum(key.startswith(stems) for key in table.keys) == len(found):
            headers |= {i: with_unit(m[1], m[2]) for i, m in found.items() if not table.unit(i)}
    return headers


def _off_rotation(matrices: np.ndarray) -> np.ndarray:
    """How far each of (rows, 3, 3) is from being a rotation; NaN where it is incomplete."""
    with np.errstate(invalid="ignore"):
        skewed = np.abs(matrices @ matrices.mT - np.eye(3)).max(axis=(1, 2))
        return skewed + np.abs(np.linalg.det(matrices) - 1)


def _matrix_layout(table: LogTable, group: Sequence[int]) -> np.ndarray | None:
    """(3, 4) the columns of a pose's upper rows, be it stored row by row or column by column."""
    values, places = table.load(group).values, np.arange(len(group))
    values = values[np.isfinite(values).all(axis=1)]
    for layout in (places.reshape(-1, 4), places.reshape(4, -1).T) if len(values) else ():
        poses = values[:, layout]
        last = np.median(np.abs(poses[:, 3:] - [0, 0, 0, 1]), axis=0)
        if np.median(_off_rotation(poses[:, :3, :3])) < _ORTHOGONAL and (last < 1e-6).all():
            return np.asarray(group)[layout[:3]]
    if re.search("pose|transform", table.keys[group[0]]):
        raise InputError(
            f"{table.source}: {table.names[group[0]]} and the columns after it hold no rotation "
            "and translation. Save each pose as a homogeneous matrix."
        )
    return None


def _quaternions(table: LogTable, layout: np.ndarray) -> np.ndarray:
    """(rows, 4) as x, y, z, w; NaN where a row holds no rotation."""
    matrices = table.load(layout[:, :3].ravel().tolist()).values.reshape(-1, 3, 3)
    sound, quaternions = _off_rotation(matrices) < _ORTHOGONAL, np.full((len(matrices), 4), np.nan)
    quaternions[sound] = Rotation.from_matrix(matrices[sound]).as_quat()
    return quaternions


def angle_columns(table: LogTable, used: Sequence[int]) -> list[str]:
    """The columns that are not `used`, and whose names or units are those of an orientation."""
    return [
        name
        for index, name in enumerate(table.names)
        if index not in used
        and not table.keys[index].startswith(("q_", "direction_"))
        and (_ANGLE.search(table.keys[index]) or dimension(table.unit(index)) == "angle0")
    ]
