"""A servo robot on the plant: one step from the commands to the encoders."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp

from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.models.servo import Command, Conditions, Earlier, ServoModel, ServoState
from torquefit.numerics.arrays import JointVector, Scalar
from torquefit.simulation.plant import Inputs, Plant
from torquefit.simulation.sticking import DryFriction


class RobotState(NamedTuple):
    """The motors' motion at the description's angles, the last step's torques, and the servos'."""

    q: JointVector
    qd: JointVector
    qdd: JointVector
    load: JointVector
    torque: JointVector
    servos: ServoState


def start(
    model: ServoModel, reading: JointVector, qd: JointVector, command: JointVector
) -> RobotState:
    """The state in which the encoders show `reading`, after `command` has long been held."""
    rest = jnp.zeros_like(reading)
    inner = model.servos.start(command)._replace(speed=qd, filtered=qd)
    return RobotState(reading + model.servos.zero, qd, rest, rest, rest, inner)


def steady_integral(
    model: ServoModel, state: RobotState, command: Command, conditions: Conditions, dt: Scalar
) -> JointVector:
    """The torque with which each integrator would keep its joint at the present speed."""
    servos, q, qd = model.servos, state.q, state.qd
    needed = (1 + servos.mass - servos.gravity_compensation) * model.weight(q + dt / 2 * qd)
    needed += (servos.damping + servos.back_emf) * qd + servos.friction * jnp.sign(qd)
    error = command.position + servos.command_offset - servos.reading(state.servos, q)
    rest = (needed - command.torque) / jnp.maximum(conditions.gain * conditions.voltage, 1e-9)
    rest -= servos.kp * error + servos.kd * (command.speed - qd)
    return jnp.where(servos.ki > 0, rest, 0.0)


def advance(
    model: ServoModel,
    state: RobotState,
    command: Command,
    conditions: Conditions,
    dt: Scalar,
    payload: Any = None,
    before: Earlier | None = None,
) -> RobotState:
    """The state after `dt` seconds of the delayed `command`, with another `payload` if given."""
    servos, mechanics, (q, qd, qdd, load, _, inner) = model.servos, model.mechanics(), state
    mechanics = mechanics if payload is None else replace(mechanics, payload=payload)
    plant = Plant(FlexibleJointModel(mechanics), "linearly-implicit")
    inner, effort = model.effort(inner, command, q, qd, load, conditions, dt, before)
    inputs = Inputs(
        effort.torque - servos.damping * qd,
        damping=effort.damping + servos.damping,
        dry=DryFriction(effort.friction, servos.creep),
    )
    after = plant.step(plant.start(q, qd)._replace(qdd=qdd), inputs, dt)
    torque = effort.torque - effort.damping * (after.qd - qd) / 2
    return RobotState(after.q, after.qd, after.qdd, after.load, torque, inner)
