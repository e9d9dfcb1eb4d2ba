"""The `[joints.NAME.elastic]` section of the setup file."""

from pydantic import NonNegativeFloat, PositiveFloat

from torquefit.robot.setup.section import Section


class ElasticSetup(Section):
    """A gearbox's stiffness curve on the link side, in Nm/rad, rad and 1/Nm."""

    stiffness: PositiveFloat
    backlash: NonNegativeFloat = 0.0
    lost_motion: NonNegativeFloat = 0.0
    inverse_sharpness: PositiveFloat | None = None
