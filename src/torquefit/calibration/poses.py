"""Measured poses, whichever file and instrument they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.models.calibrated import PoseConditions
from torquefit.numerics.arrays import Array, Float, JointRows, RowValues


@dataclass(frozen=True)
class Poses:
    """One row for each marker in each pose. What was not measured is NaN, or an empty label.

    Attributes:
        position, rotation: Of the marker in the instrument's frame.
        angles: The orientation as the file has it, in three or four of its columns.
        sorted: Whether a `direction` is unknown, as its file is not in the order of measuring.
        point: Rows with one label are at one unknown place.
        source, line: Where each row stands, as in "poses.csv, line" and 7.
    """

    q: JointRows
    direction: JointRows
    temperature: RowValues
    payload: RowValues
    position: Float[Array, "rows 3"]
    rotation: Float[Array, "rows 3 3"]
    angles: Float[Array, "rows 4"]
    marker: np.ndarray
    point: np.ndarray
    source: np.ndarray
    line: np.ndarray
    sorted: np.ndarray

    def __len__(self) -> int:
        return len(self.q)

    def rows(self, index: np.ndarray | slice) -> "Poses":
        """Those rows."""
        return Poses(*(getattr(self, each.name)[index] for each in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["Poses"]) -> "Poses":
        """All rows of the `parts`."""
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    @classmethod
    def unmeasured(cls, q: JointRows) -> "Poses":
        """Poses whose position an instrument is yet to measure."""
        rows, blank = len(q), np.full(len(q), "")
        labels = dict.fromkeys(("marker", "point", "source"), blank)
        shapes = {"temperature": (), "payload": (), "rotation": (3, 3), "angles": (4,)}
        unknown = {name: np.full((rows, *shape), np.nan) for name, shape in shapes.items()}
        return cls(
            q,
            0 * q,
            position=np.zeros((rows, 3)),
            line=np.arange(rows),
            sorted=np.zeros(rows, bool),
            **labels,
            **unknown,
        )

    @property
    def located(self) -> np.ndarray:
        """(rows,) whether an instrument measured the position."""
        return ~np.isnan(self.position[:, 0])

    @property
    def oriented(self) -> np.ndarray:
        """(rows,) whether it measured the orientation too."""
        return ~np.isnan(self.rotation[:, 0, 0])

    @property
    def files(self) -> str:
        """The names of the files, for a message."""
        return ", ".join(name.rpartition(", ")[0] for name in dict.fromkeys(self.source.tolist()))

    def place(self, row: int) -> str:
        """Where a row stands, such as "poses.csv, line 7"."""
        return f"{self.source[row]} {self.line[row]}" + f" ({self.marker[row]})" * bool(
            self.marker[row]
        )

    def conditions(self, usual_temperature: float) -> PoseConditions:
        """With the usual temperature, and no further payload, where the files state none."""
        temperature = np.where(np.isnan(self.temperature), usual_temperature, self.temperature)
        return PoseConditions(self.direction, temperature, np.nan_to_num(self.payload))


def rotations(angles: Float[Array, "rows 4"], convention: str) -> Float[Array, "rows 3 3"]:
    """The matrices for angles in rad or quaternions; NaN where a row has none."""
    matrices = np.full((len(angles), 3, 3), np.nan)
    if convention in ("xyzw", "wxyz"):
        given = np.linalg.norm(angles, axis=1) > 0
        ordered = angles[given][:, [convention.index(part) for part in "xyzw"]]
        found = Rotation.from_quat(ordered) if given.any() else None
    elif not (given := np.isfinite(angles[:, :3]).all(axis=1)).any():
        found = None
    elif convention == "rotation vector":
        found = Rotation.from_rotvec(angles[given, :3])
    else:
        kind, axes = convention.split()
        found = Rotation.from_euler(
            axes.upper() if kind == "intrinsic" else axes, angles[given, :3]
        )
    if found is not None:
        matrices[given] = found.as_matrix()
    return matrices
