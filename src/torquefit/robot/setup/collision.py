"""The `[collision]` section of the setup file."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, StrictFloat, model_validator

from torquefit.robot.setup.section import Section, Vector3


class CapsuleSetup(Section):
    """All points within `radius` of the line from `start` to `end`, in m, in `link`'s frame."""

    link: str
    radius: PositiveFloat
    start: Vector3 = (0.0, 0.0, 0.0)
    end: Vector3 = (0.0, 0.0, 0.0)


class BoxSetup(Section):
    """The corners of the space that the robot must stay in, in m, in the root link's frame."""

    lower: Vector3
    upper: Vector3

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if any(low >= high for low, high in zip(self.lower, self.upper, strict=True)):
            raise ValueError("each value of lower must be below that of upper")
        return self


class CollisionSetup(Section):
    """What a designed motion keeps clear of.

    Attributes:
        floor: Its height above the root link's origin, against gravity, in m; false for none.
        margin: The least distance to the floor, to the box and between links, in m.
        capsules: Shapes in addition to the description's.
        ignore: Pairs of links that may touch.
        packages: The folder of each ROS package that mesh names refer to.
    """

    floor: StrictFloat | Literal[False] | None = None
    box: BoxSetup | None = None
    margin: NonNegativeFloat = 0.02
    capsules: tuple[CapsuleSetup, ...] = ()
    ignore: tuple[tuple[str, str], ...] = ()
    packages: dict[str, str] = Field(default_factory=dict)
