"""The `[monitor]` section of the setup file."""

from torquefit.robot.setup.per_joint import Positive
from torquefit.robot.setup.section import Section


class MonitorSetup(Section):
    """Thresholds beyond the joints' own limits; SI, link side. docs/control.md has the defaults.

    Attributes:
        encoders: The largest difference between the motor's and the link's encoder.
        following: The largest difference between the reference and the position.
        models: The largest difference between the feed-forward and a second model's torque.
        jump: The largest change of an encoder or the reference in one position cycle.
        stop: Whether a fault ends a simulation.
    """

    encoders: Positive | None = None
    following: Positive | None = None
    models: Positive | None = None
    jump: Positive | None = None
    stop: bool = False
