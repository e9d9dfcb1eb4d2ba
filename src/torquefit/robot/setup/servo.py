"""The `[servo]` section of the setup file."""

from torquefit.robot.setup.per_joint import NonNegative, Positive
from torquefit.robot.setup.section import Section


class ServoSetup(Section):
    """What is known of the position servos, on the link side.

    Attributes:
        kp: The position gain in Nm/rad. Where it is not stated, it is fitted.
        kd: The damping gain in Nm·s/rad.
        identical: Groups of joints, as names or patterns, whose servos share their values.
    """

    kp: Positive | None = None
    kd: NonNegative | None = None
    identical: tuple[tuple[str, ...], ...] = ()
