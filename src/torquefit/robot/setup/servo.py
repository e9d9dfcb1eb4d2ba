"""The `[servo]` section of the setup file."""

from collections.abc import Mapping
from typing import Any

from pydantic import field_validator

from torquefit.robot.setup.per_joint import NonNegative, Positive
from torquefit.robot.setup.section import Section


class ServoSetup(Section):
    """What is known of the position servos, on the link side.

    Attributes:
        kp: The position gain in Nm/rad. Where it is not stated, it is fitted.
        kd: The damping gain in Nm·s/rad.
        ki: The integral gain in Nm/(rad·s).
        integral_limit: The most torque that the integrator holds, in Nm.
        gravity_compensation: Whether the controller adds the torque of the description's weight,
            or which share of it.
        saturation_torque: Where the motor's torque-speed line meets zero speed, in Nm.
        no_load_speed: Where it meets zero torque, in rad/s.
        identical: Groups of joints, as names or patterns, whose servos share their values.
    """

    kp: Positive | None = None
    kd: NonNegative | None = None
    ki: NonNegative | None = None
    integral_limit: Positive | None = None
    gravity_compensation: NonNegative | None = None
    saturation_torque: Positive | None = None
    no_load_speed: Positive | None = None
    identical: tuple[tuple[str, ...], ...] = ()

    @field_validator("gravity_compensation", mode="before")
    @classmethod
    def _true_is_all(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {joint: cls._true_is_all(each) for joint, each in value.items()}
        return float(value) if isinstance(value, bool) else value


STATED = tuple(key for key in ServoSetup.model_fields if key != "identical")
"""The keys that give a value of the servo model."""
