"""The parameters of the drives' cascade, for fitting them with the robot's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from torquefit.control.cascade import Gains
from torquefit.control.feedforward import Setpoint, shifted
from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.control.tuning import BANDWIDTH, LinearisedArm
from torquefit.estimation.parameters import Parameter, ParameterSet, unit_for
from torquefit.logs.motion import Motion
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import Array, Float, JointVector
from torquefit.robot.setup.control import ControlSetup
from torquefit.robot.setup.per_joint import per_joint

COARSE_STEP = 0.002
"""Of both loops, in s, where the setup states no cycle."""
_FEEDFORWARD_SHARPNESS = 1e3
"""In s/rad: a drive's friction compensation is usually close to a plain sign."""


class DriveSettings(NamedTuple):
    """The controller's parameters, (n,) each; the first three are those of `Gains`.

    `speed_feedforward` is the share of the reference speed that the velocity loop is given.
    `reference_lead`, in s, is how far the reference that acts is ahead of the logged one.
    A drive may also have a torque feed-forward of its own. With the links' load L of the model,

        (load_feedforward · L + friction_feedforward · tanh(feedforward_sharpness · q̇_R)
         + feedforward_offset) / K_V

    is added to the speed command. Under a P loop that equals adding the torque; an integrator
    would cancel one that came after it, in all but the fastest motions.
    """

    position_gain: Any
    velocity_gain: Any
    integral_gain: Any
    speed_feedforward: Any
    reference_lead: Any
    friction_feedforward: Any
    feedforward_sharpness: Any
    load_feedforward: Any
    feedforward_offset: Any

    def setpoint(
        self, model: PhysicalModel, reference: Float[Array, "3 n"], feedforward: JointVector
    ) -> Setpoint:
        """What the cascade is asked for at this position, speed and acceleration."""
        (q, qd, qdd), lead, share = reference, self.reference_lead, self.speed_feedforward
        position, speed = shifted((q, qd, qdd), lead), shifted((qd, qdd), lead)
        torque = self.load_feedforward * model.link_torque(q, qd, qdd) + self.feedforward_offset
        torque += self.friction_feedforward * jnp.tanh(self.feedforward_sharpness * qd)
        speed = share * speed + torque / self.velocity_gain
        return Setpoint(q, qd, qdd, position, speed, share * qdd, feedforward, 1.0)


_UNITS = DriveSettings("1/s", "Nm s/rad", "1/s", "", "s", "Nm", "s/rad", "", "Nm")


def cycle(settings: ControlSetup) -> ControlSetup:
    """`settings` with the cycles that the simulation uses."""
    if settings.model_fields_set & {"position_cycle", "velocity_cycle"}:
        return settings
    step = COARSE_STEP / 4 if settings.notch else COARSE_STEP
    return settings.model_copy(update={"position_cycle": step, "velocity_cycle": step})


def loop_parameters(model: PhysicalModel) -> ParameterSet:
    """The model's parameters, then those of `DriveSettings`: the group "controller", all 0."""
    own = ParameterSet.of(model)
    entries = [
        Parameter(joint, key, "controller", index, unit_for(unit, model.tree.prismatic[index]))
        for key, unit in _UNITS._asdict().items()
        for index, joint in enumerate(model.joints)
    ]
    return ParameterSet((*own.entries, *entries), np.append(own.values, np.zeros(len(entries))))


def with_drive(
    model: PhysicalModel, settings: ControlSetup, motion: Motion, known: Mapping[str, float]
) -> tuple[ParameterSet, dict[str, tuple]]:
    """`loop_parameters` with starting gains, and the drive's (scale, lower, upper) by key.

    Gains start at their `known` value by name, else at the stated one, else at a usual bandwidth.
    They are bounded by what the cycle can keep stable at the poses in `motion`.
    """
    joints, settings = model.joints, cycle(settings)
    linear = LinearisedArm.of(FlexibleJointModel(model), motion)
    # A velocity loop turns unstable near K_V = inertia / (half a step + delay); this is 0.4 of it.
    stiffest = 0.8 * linear.least_inertia / (settings.step + 2 * settings.delay)
    usual = Gains.of(linear.inertia, per_joint(settings.bandwidth, joints, BANDWIDTH))
    velocity = per_joint(settings.velocity_gain, joints)
    velocity = np.where(np.isnan(velocity), np.minimum(usual.velocity, stiffest / 2), velocity)
    position = per_joint(settings.position_gain, joints)
    position = np.where(np.isnan(position), velocity / linear.inertia / 5, position)
    integral = 1 / per_joint(settings.integral_time, joints, np.inf)
    start = np.broadcast_arrays(position, velocity, integral, 1, 0, 0, _FEEDFORWARD_SHARPNESS, 0, 0)
    torque = np.abs(linear.torque).max(axis=0) + linear.inertia
    ranges = DriveSettings(
        (np.nan, 0.1, min(200.0, 0.3 / settings.position_cycle)),
        (
            np.nan,
            linear.inertia,
            np.minimum(stiffest, 2e3 * linear.inertia).clip(2 * linear.inertia),
        ),
        (30.0, 0.0, 100.0),
        (0.5, 0.0, 1.5),
        (0.05, -0.2, 0.2),
        (torque / 5, 0.0, torque),
        (np.nan, 10.0, 1e5),
        (1.0, 0.0, 1.5),
        (torque, -2 * torque, 2 * torque),
    )
    parameters = loop_parameters(model)
    for index, value in zip(
        np.flatnonzero(parameters.having("controller")), np.concatenate(start), strict=True
    ):
        parameters.values[index] = known.get(parameters.names[index], value)
    return parameters, ranges._asdict()


def steadied(values: np.ndarray, inertia: np.ndarray) -> np.ndarray:
    """`values` with the position and integral gains at most a third of the velocity bandwidth."""
    values = values.copy()
    drive = drive_of(values, len(inertia))
    for gain in (drive.position_gain, drive.integral_gain):
        np.minimum(gain, drive.velocity_gain / inertia / 3, out=gain)
    return values


def drive_of(values: Any, joints: int) -> DriveSettings:
    """The last of the values of `loop_parameters`."""
    return DriveSettings(*values[-len(DriveSettings._fields) * joints :].reshape(-1, joints))
