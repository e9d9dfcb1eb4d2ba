"""The `[joints.NAME]`, `[coupling]` and `[payload]` sections of the setup file."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from torquefit.robot import inertia
from torquefit.robot.setup.section import Section, Vector3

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


class CounterbalanceSetup(Section):
    """A gas-over-oil cylinder on a crank; `mechanics.counterbalance` defines each value."""

    anchor_distance: PositiveFloat
    crank_radius: PositiveFloat
    piston_area: PositiveFloat
    pressure: PositiveFloat
    gas_volume: PositiveFloat
    dead_centre: float = 0.0

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        if self.crank_radius >= self.anchor_distance:
            raise ValueError("crank_radius must be less than anchor_distance")
        return self


class SpringSetup(Section):
    """τ = stiffness · (q − rest), in Nm/rad and rad."""

    stiffness: float
    rest: float = 0.0


class JointSetup(Section):
    """One joint's drive and limits. Limits are on the link side and replace the description's.

    Attributes:
        gear: Motor turns per joint turn (rad/m for a prismatic joint).
        drive_gain: Link-side torque per unit of logged current, in Nm/A.
        torque_scale: A factor on every logged torque, as a known payload determines it.
        rotor_inertia: At the motor shaft, in kg·m².
        lock: Hold the joint at this position, in rad or m.
        friction: Known or starting values on the link side; `mechanics.friction` has the keys.
    """

    gear: float | None = None
    drive_gain: float | None = None
    torque_scale: PositiveFloat = 1.0
    rotor_inertia: NonNegativeFloat | None = None
    lock: float | None = None
    lower: float | None = None
    upper: float | None = None
    velocity: PositiveFloat | None = None
    acceleration: PositiveFloat | None = None
    jerk: PositiveFloat | None = None
    torque: PositiveFloat | None = None
    torque_rate: PositiveFloat | None = None
    friction: dict[str, float | None] = Field(default_factory=dict)
    spring: SpringSetup | None = None
    counterbalance: CounterbalanceSetup | None = None
    elastic: ElasticSetup | None = None

    @field_validator("gear", "drive_gain")
    @classmethod
    def _check_not_zero(cls, value: float | None) -> float | None:
        if value == 0:
            raise ValueError("must not be zero; leave the key out if it is unknown")
        return value


class DriveLimits(Section):
    """Of a coupled drive: its motor's angle over its gear, and its torque times its gear."""

    lower: float | None = None
    upper: float | None = None
    velocity: PositiveFloat | None = None
    acceleration: PositiveFloat | None = None
    jerk: PositiveFloat | None = None
    torque: PositiveFloat | None = None


class CouplingSetup(Section):
    """motor angle / gear = matrix · q, over the named joints. `drives` go by their row's joint."""

    joints: tuple[str, ...] = Field(min_length=1)
    matrix: tuple[tuple[float, ...], ...]
    drives: dict[str, DriveLimits] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_matrix(self) -> Self:
        size = len(self.joints)
        if [len(row) for row in self.matrix] != [size] * size:
            raise ValueError(f"matrix must have {size} rows of {size} numbers, one per joint")
        if np.linalg.matrix_rank(self.matrix) < size:
            raise ValueError("matrix is singular; each motor must move the joints differently")
        for name in self.drives.keys() - self.joints:
            raise ValueError(f"drives has {name!r}, which is not among joints")
        return self


class PayloadSetup(Section):
    """A body held by `link` (default: the flange, or else the tip), in that link's frame.

    `inertia` is [ixx, ixy, ixz, iyy, iyz, izz] about the centre of mass, in a URDF's order.
    """

    mass: NonNegativeFloat = 0.0
    centre: Vector3 = (0.0, 0.0, 0.0)
    inertia: tuple[float, float, float, float, float, float] = (0.0,) * 6
    link: str | None = None

    def parameters(self) -> np.ndarray:
        """The ten inertial parameters."""
        tensor = np.array(self.inertia)[[[0, 1, 2], [1, 3, 4], [2, 4, 5]]]
        return inertia.from_central(self.mass, np.array(self.centre), tensor)
