"""The `[[loop]]` and `[base]` sections of the setup file."""

from pydantic import Field, PositiveFloat

from torquefit.robot.setup.section import Section, Vector3


class LoopSetup(Section):
    """A loop that the description cannot hold, or more about those that it does.

    Attributes:
        links: The two links that are joined.
        points: Where, in the frame of each, in m.
        weld: Whether their axes stay parallel too.
        passive: The joints that have no drive, and only follow.
        assembly: Positions near a posture in which the loop is closed the way it was built.
    """

    links: tuple[str, str] | None = None
    points: tuple[Vector3, Vector3] = ((0.0, 0.0, 0.0), (0.0, 0.0, 0.0))
    weld: bool = False
    passive: tuple[str, ...] = ()
    assembly: dict[str, float] = Field(default_factory=dict)


class BaseSetup(Section):
    """A robot that stands on its feet.

    Attributes:
        feet: The links or sites that touch the floor.
        imu: The link or site in whose frame the IMU measures; by default the trunk.
        mass: Of the whole robot as it was weighed, in kg.
    """

    feet: tuple[str, ...] = ()
    imu: str | None = None
    mass: PositiveFloat | None = None
