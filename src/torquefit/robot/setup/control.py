"""The closed loop in the setup file: the sections `[control]`, `[monitor]` and `[simulation]`."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from torquefit.robot.setup.per_joint import NonNegative, Positive
from torquefit.robot.setup.section import Section, Vector3

MAX_STEPS = 200
"""The most velocity cycles in a position cycle, and in the delay."""


class ControlSetup(Section):
    """The controller. Times are in s and frequencies in Hz; docs/control.md has each key.

    Attributes:
        position_cycle: Of the position loop and the feed-forward.
        velocity_cycle: Of the velocity loop; by default a quarter of `position_cycle`.
        delay: From the controller's output to the motor's torque.
        filter: The first-order low-pass on the encoders.
        link_encoders: The joints whose position loop reads the link, not the motor.
        link_filter: Above this frequency such a loop reads the motor; by default one is chosen
            for the joints that would hunt in their backlash.
        bandwidth: Of the velocity loop; by default the margins choose it.
        position_gain: K_P in 1/s.
        velocity_gain: K_V on the link side, in Nm·s/rad.
        integral_time: Of the velocity loop; no integral action without it.
        notch: The centre of a notch on the feedback torque.
        notch_width: Its width over its centre.
        notch_depth: Its gain at the centre.
        lead: How far the feed-forward looks ahead; by default the delay and half a cycle.
        ramp: The time over which the feed-forward fades in.
        measured: The terms of the feed-forward that are taken from the measured state.
        frozen: Hold M, C and g while differentiating, as the thesis does.
        max_sharpness: The cap on the friction slopes that the flatness controller differentiates.
    """

    position_cycle: float = Field(default=0.0008, ge=1e-5, le=0.1)
    velocity_cycle: float | None = Field(default=None, ge=1e-6, le=0.1)
    delay: NonNegativeFloat = 0.0
    filter: PositiveFloat | None = None
    link_encoders: tuple[str, ...] = ()
    link_filter: Positive | None = None
    bandwidth: Positive | None = None
    position_gain: NonNegative | None = None
    velocity_gain: NonNegative | None = None
    integral_time: Positive | None = None
    notch: Positive | None = None
    notch_width: Positive | None = None
    notch_depth: NonNegative | None = None
    lead: float | None = Field(default=None, ge=0, le=0.1)
    ramp: NonNegativeFloat = 0.0
    measured: tuple[Literal["inertia", "coriolis", "gravity"], ...] = ()
    frozen: bool = False
    max_sharpness: PositiveFloat | None = None

    @property
    def step(self) -> float:
        """The velocity cycle in s."""
        return self.velocity_cycle or self.position_cycle / 4

    @property
    def steps(self) -> int:
        """The number of velocity cycles in a position cycle."""
        return round(self.position_cycle / self.step)

    @model_validator(mode="after")
    def _check_cycles(self) -> Self:
        if abs(self.position_cycle / self.step - self.steps) > 1e-6 or not self.steps:
            raise ValueError("position_cycle must be a whole multiple of velocity_cycle")
        if max(self.steps, self.delay / self.step) > MAX_STEPS:
            raise ValueError(
                f"position_cycle and delay may be at most {MAX_STEPS} velocity cycles; both are "
                "in seconds"
            )
        return self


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
