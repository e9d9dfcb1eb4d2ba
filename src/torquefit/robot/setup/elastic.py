"""The `[joints.NAME.elastic]` section of the setup file."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from torquefit.robot.setup.section import Section

Curve = Literal["inverse", "smooth", "piecewise", "rigid"]


class ElasticSetup(Section):
    """A gearbox's stiffness curve on the link side; `mechanics.stiffness` defines each value.

    Without a `stiffness`, the other keys are laid over a fitted one.
    """

    stiffness: PositiveFloat | None = None
    backlash: NonNegativeFloat = 0.0
    lost_motion: NonNegativeFloat = 0.0
    lost_motion_stiffness: PositiveFloat | None = None
    damping: NonNegativeFloat = 0.0
    curve: Curve = "inverse"
    order: int = Field(default=3, ge=1, le=50)
    smooth_sharpness: PositiveFloat | None = None
    inverse_sharpness: PositiveFloat | None = None
    link_friction: float = Field(default=0.0, ge=0, le=1)
    encoder_offset: float = 0.0
