"""The `[simulation]` section of the setup file."""

from typing import Literal, Self

from pydantic import Field, model_validator

from torquefit.robot.setup.per_joint import NonNegative
from torquefit.robot.setup.section import Section, Vector3


class ForceSetup(Section):
    """A load on the tool from `start` to `stop`, in N, Nm and s, along the root link's axes."""

    force: Vector3 = (0.0, 0.0, 0.0)
    moment: Vector3 = (0.0, 0.0, 0.0)
    start: float = 0.0
    stop: float | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.stop is not None and self.stop <= self.start:
            raise ValueError("stop must be later than start")
        return self


class SimulationSetup(Section):
    """The simulated robot beyond its model. Sensors are ideal unless stated; SI, link side.

    Attributes:
        step: The integrator's longest step.
        motor_resolution: One count of the motor encoder, over the gear ratio.
        link_resolution: One count of the link encoder.
        motor_noise: The standard deviation of the motor encoder's white noise.
        link_noise: That of the link encoder.
        torque_noise: That of the logged torque; the loop does not see it.
        temperature: Of the gearboxes, in degrees Celsius.
        plants: How many plants that differ from the model are simulated, where the controller
            knows that model.
        mismatch: The relative standard deviation of their values that no fit has checked.
    """

    integrator: Literal["implicit", "rk4"] = "implicit"
    step: float = Field(default=0.0002, ge=1e-6, le=0.01)
    motor_resolution: NonNegative = 0.0
    link_resolution: NonNegative = 0.0
    motor_noise: NonNegative = 0.0
    link_noise: NonNegative = 0.0
    torque_noise: NonNegative = 0.0
    temperature: float | None = None
    plants: int = Field(default=8, ge=0, le=1000)
    mismatch: float | None = Field(default=None, ge=0, le=1)
    forces: tuple[ForceSetup, ...] = ()
