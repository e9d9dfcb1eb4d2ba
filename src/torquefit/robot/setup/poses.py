"""The `[poses]` section: how an instrument's files are read, and what is known of the points."""

import re
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, field_validator

from torquefit.robot.setup.log import Column, LogSetup
from torquefit.robot.setup.section import Section

_EULER = re.compile(r"(in|ex)trinsic ([xyz])(?!\2)([xyz])(?!\3)[xyz]")


class PosesSetup(Section):
    """Everything is optional. The joints' columns are read as `[log]` says.

    Attributes:
        position: The columns of x, y and z; `unit` is theirs, unless their headers state one.
        orientation: Three columns of angles in `angle_unit`, or four of a quaternion. An empty
            list leaves the orientation unread.
        convention: "intrinsic xyz" and the like, "rotation vector", "xyzw" or "wxyz".
        inverse: The poses are those of a fixed target, seen by a camera on the robot.
        camera: The link that carries the instrument, if that rides on the robot.
        coincide: "base" if the instrument's frame is the root or the camera link's, and "marker"
            if the marker is at the frame's origin. The description is then moved to agree.
        markers: The link that carries a marker, where that is not the frame.
        distances: Two labels of points, and the distance between them in m.
        terms: The effects beyond geometry that may be used; by default all.
        log: Takes the place of `[log]` for pose files, so that one setup reads logs and poses.
    """

    position: tuple[Column, Column, Column] | None = None
    unit: str = ""
    orientation: Annotated[list[Column], Field(max_length=4)] | None = None
    convention: str | None = None
    angle_unit: str = ""
    temperature: Column | None = None
    inverse: bool = False
    camera: str = ""
    coincide: tuple[Literal["base", "marker"], ...] = ()
    markers: dict[str, str] = Field(default_factory=dict)
    distances: tuple[tuple[str, str, PositiveFloat], ...] = ()
    terms: tuple[str, ...] | None = None
    log: LogSetup | None = None

    @field_validator("convention")
    @classmethod
    def _known(cls, text: str) -> str:
        name = " ".join(text.lower().split())
        if not (_EULER.fullmatch(name) or name in ("rotation vector", "xyzw", "wxyz")):
            raise ValueError(
                'write "intrinsic" (about the moving axes) or "extrinsic" (the fixed ones) and '
                'three axes, as in "intrinsic zyx"; or "rotation vector", "xyzw" or "wxyz"'
            )
        return name
