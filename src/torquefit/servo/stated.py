"""The servo model that a description and its setup file state, before any fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from torquefit.logs.recording import Recording
from torquefit.logs.vocabulary import COMMANDS
from torquefit.models.nominal import nominal_model
from torquefit.models.servo import UNLIMITED, ServoModel, Servos
from torquefit.robot.description import Actuator, Range, Robot
from torquefit.robot.setup.per_joint import check_names, per_joint
from torquefit.robot.setup.root import Setup
from torquefit.robot.setup.servo import STATED
from torquefit.servo.space import leaders
from torquefit.servo.steps import poses

USUAL_STEP = 0.005


def torque_range(actuator: Actuator) -> Range:
    """A motor's command is its torque, so the range of either limits that."""
    if actuator.kind == "position":
        return actuator.torque
    return max(actuator.torque[0], actuator.command[0]), min(
        actuator.torque[1], actuator.command[1]
    )


def stated_model(robot: Robot, setup: Setup, logs: Sequence[Recording]) -> ServoModel:
    """For the joints of `logs`, at their usual gain and voltage. An unknown kp is 0."""
    check_names(setup.servo, "servo", robot.movable)
    joints = logs[0].joints
    links = nominal_model(robot, setup, joints)
    actuators = [robot.joints[name].drive.actuator or Actuator("motor") for name in joints]

    def gain(key: str) -> np.ndarray:
        stated = per_joint(getattr(setup.servo, key), joints)
        return np.where(np.isnan(stated), [getattr(each, key) for each in actuators], stated)

    def usual(channel: str) -> np.ndarray:
        logged = [log.channels[channel] for log in logs if channel in log.channels]
        cells = np.ma.masked_invalid(np.concatenate([np.zeros((1, len(joints))), *logged]))
        return np.ma.median(np.ma.masked_less_equal(cells, 0), axis=0).filled(np.nan)

    limits = [
        setup.joint(j).torque or np.abs(torque_range(a)).max()
        for j, a in zip(joints, actuators, strict=True)
    ]
    given = {
        key: per_joint(getattr(setup.servo, key), joints, getattr(Servos.of(1), key).item())
        for key in STATED
    }
    described = {j for o in robot.omissions if o.key == "gravity_compensation" for j in o.joints}
    given["gravity_compensation"] = np.where(
        np.isnan(per_joint(setup.servo.gravity_compensation, joints)),
        np.isin(joints, list(described)),
        given["gravity_compensation"],
    )
    servos = Servos.of(
        len(joints),
        kp=gain("kp"),
        kd=gain("kd"),
        **{key: x for key, x in given.items() if key not in ("kp", "kd")},
        delay=np.array([each.delay for each in actuators]),
        armature=links.rotor,
        damping=links.friction.viscous,
        friction=links.friction.coulomb,
        torque_limit=np.minimum(limits, UNLIMITED),
    )
    sent = tuple(name for name in COMMANDS[1:] if any(name in log.channels for log in logs))
    copies = tuple(
        (name, first)
        for name, first in leaders(joints, robot, setup).items()
        if name not in joints and first in joints
    )
    logged = usual("gain"), usual("voltage")
    model = ServoModel(links, servos, USUAL_STEP, *logged, commands=sent, timed_ramp=True)
    return replace(model, copies=copies, ranges=tuple(_wider_ranges(robot, logs)))


def _wider_ranges(robot: Robot, logs: Sequence[Recording]) -> Iterator[tuple[str, float, float]]:
    """A stop that the logs pass through is not where the description has it."""
    for name, q in zip(logs[0].joints, poses(logs).T, strict=True):
        joint = robot.joints[name]
        lower, upper = np.nanmin(q, initial=joint.lower), np.nanmax(q, initial=joint.upper)
        if (lower, upper) != (joint.lower, joint.upper):
            yield name, float(lower), float(upper)
