"""The path file: a start and a list of moves. docs/paths.md describes each key."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator
from scipy.spatial.transform import Rotation

from torquefit.errors import InputError, unknown
from torquefit.files import PathLike
from torquefit.robot.setup.section import Section, read_toml, validate

MAX_MOVES = 1000

Number = Annotated[float, Field(ge=-1e9, le=1e9)]
Vector = tuple[Number, Number, Number]
Joints = tuple[float, ...] | dict[str, float]
Orientation = Literal["hold", "free"]


def _at_most_one(section: Section, *keys: str, required: bool = False) -> None:
    count = sum(getattr(section, key) is not None for key in keys)
    if count > 1 or (required and not count):
        raise ValueError(f"give {'exactly' if required else 'only'} one of {', '.join(keys)}")


class Pose(Section):
    """A place, `to` a point or `by` an offset, and an orientation; each may be left as it is."""

    to: Vector | None = None
    by: Vector | None = None
    rpy: Vector | None = None
    quaternion: tuple[Number, Number, Number, Number] | None = None

    @model_validator(mode="after")
    def _check_pose(self) -> Self:
        _at_most_one(self, "to", "by")
        _at_most_one(self, "rpy", "quaternion")
        if self.quaternion and abs(np.linalg.norm(self.quaternion) - 1) > 0.05:
            raise ValueError("quaternion must be [x, y, z, w] of length 1")
        return self

    @property
    def stated(self) -> bool:
        """Whether it says anything."""
        return any((self.to, self.by, self.rpy, self.quaternion))

    def point(self, here: np.ndarray, metres: float) -> np.ndarray:
        """The position in m, seen from `here`."""
        if self.to is not None:
            return np.array(self.to) * metres
        return here + np.array(self.by or (0.0, 0.0, 0.0)) * metres

    def rotation(self, radians: float) -> Rotation | None:
        """The orientation, if one is given. `rpy` is a URDF's: about the fixed x, y, then z."""
        if self.rpy is not None:
            return Rotation.from_euler("xyz", np.array(self.rpy) * radians)
        return Rotation.from_quat(self.quaternion) if self.quaternion else None


class Move(Section):
    """What every move may say. `speed` caps the tool's; `duration` is in s.

    Within `blend`, a length, of its end, it turns into the next move without a stop.
    """

    kind: str
    speed: PositiveFloat | None = None
    duration: PositiveFloat | None = None
    orientation: Orientation | None = None
    blend: Annotated[Number, Field(ge=0)] = 0.0


class Wait(Move):
    """Stand still."""

    duration: PositiveFloat


class JointMove(Move, Pose):
    """A straight line in joint space, to `joints` or to a pose."""

    joints: Joints | None = None

    @model_validator(mode="after")
    def _check_goal(self) -> Self:
        if self.stated == (self.joints is not None):
            raise ValueError("give either joints, or a pose with to, by, rpy or quaternion")
        return self


class Line(Move, Pose):
    """A straight line of the tool."""

    @model_validator(mode="after")
    def _check_goal(self) -> Self:
        if not self.stated:
            raise ValueError("give the end with to, by, rpy or quaternion")
        return self


class Arc(Move, Pose):
    """A circular arc: through `via` to an end, or by `angle` about `axis` through `centre`."""

    via: Vector | None = None
    centre: Vector | None = None
    axis: Vector = (0.0, 0.0, 1.0)
    angle: Number | None = None

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        given = [
            value is not None for value in (self.via, self.to or self.by, self.centre, self.angle)
        ]
        if given not in ([True, True, False, False], [False, False, True, True]):
            raise ValueError("give either via and to, or centre and angle")
        if not any(self.axis):
            raise ValueError("axis must not be zero")
        return self


class Spline(Move):
    """A curve through waypoints, without a stop. Each is a pose or plain [x, y, z].

    With `joints` in place of `through`, it is a curve of the joints through those postures.
    """

    through: tuple[Pose, ...] | None = Field(default=None, min_length=1, max_length=10_000)
    joints: tuple[Joints, ...] | None = Field(default=None, min_length=1, max_length=10_000)

    @model_validator(mode="after")
    def _check_waypoints(self) -> Self:
        _at_most_one(self, "through", "joints", required=True)
        return self

    @model_validator(mode="before")
    @classmethod
    def _points_as_poses(cls, values: Any) -> Any:
        points = values.get("through")
        if not isinstance(points, list | tuple | np.ndarray):
            return values
        return {**values, "through": [p if isinstance(p, Mapping) else {"to": p} for p in points]}


class Lemniscate(Move):
    """Gerono's figure of eight, a cos φ along `along` and b sin φ cos φ along `across`."""

    a: Annotated[Number, Field(gt=0)]
    b: Annotated[Number, Field(gt=0)]
    along: Vector = (1.0, 0.0, 0.0)
    across: Vector = (0.0, 1.0, 0.0)
    phase: Number = 0.0
    laps: int = Field(default=1, ge=1, le=50)

    @model_validator(mode="after")
    def _check_plane(self) -> Self:
        if np.linalg.norm(np.cross(self.along, self.across)) < 1e-9:
            raise ValueError("along and across must span a plane")
        return self


KINDS: dict[str, type[Move]] = {
    "joint": JointMove,
    "line": Line,
    "arc": Arc,
    "spline": Spline,
    "lemniscate": Lemniscate,
    "wait": Wait,
}


class PathFile(Section):
    """The keys at the top of the file. `scale` is the fraction of the motion limits to use.

    `shape` says whether moves are shaped against the resonances of a model.
    """

    frame: str | None = None
    length_unit: Literal["m", "mm"] = "m"
    angle_unit: Literal["rad", "deg"] = "rad"
    start: Joints | None = None
    start_pose: Pose | None = None
    orientation: Orientation | None = None
    speed: PositiveFloat | None = None
    scale: float = Field(default=1.0, gt=0, le=1)
    shape: bool = True
    move: tuple[dict[str, Any], ...] = Field(min_length=1, max_length=MAX_MOVES)

    @property
    def metres(self) -> float:
        """Per unit of length."""
        return 1e-3 if self.length_unit == "mm" else 1.0

    @property
    def radians(self) -> float:
        """Per unit of angle."""
        return np.pi / 180 if self.angle_unit == "deg" else 1.0

    def moves(self, source: str) -> list[tuple[str, Move]]:
        """Each move, after the words that name it in a message."""
        moves = []
        for number, values in enumerate(self.move, 1):
            place, kind = f"{source}, move {number}", str(values.get("kind", ""))
            if kind not in KINDS:
                raise unknown("kind", kind, KINDS, place)
            place = f"{place} ({kind})"
            moves.append((place, validate(KINDS[kind], values, place)))
        return moves


def read_path(source: PathLike | Mapping[str, Any]) -> tuple[PathFile, str]:
    """The path in a TOML file or a mapping, and its name for messages."""
    if isinstance(source, Mapping):
        values, name = source, "path"
    else:
        values, name = read_toml(source), str(source)
    if not isinstance(values.get("move"), list | tuple):
        raise InputError(f'{name}: has no moves. Begin each with [[move]] and kind = "line", say.')
    return validate(PathFile, values, name), name
