"""The joints of MuJoCo's model with their drives and equalities, and what cannot be taken over."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from torquefit.numerics.arrays import Pose
from torquefit.robot.description import (
    LEFT_OUT,
    UNLIMITED,
    Actuator,
    Drive,
    Joint,
    JointKind,
    Mimic,
    Range,
    held_remark,
)

_FREE, _BALL, _SLIDE, _HINGE = range(4)
"""MuJoCo's `mjtJoint`."""
_JOINT_EQUALITY = 2
_FIXED_GAIN, _NO_BIAS, _AFFINE_BIAS = 0, 0, 1
_ON_A_JOINT = (0, 1)
"""MuJoCo's `mjtTrn` for `joint` and `jointinparent`."""


def joint_of(model: Any, index: int, parent: str, child: str, origin: Pose) -> Joint:
    """Joint number `index`. Its position is MuJoCo's `qpos`."""
    joint = model.joint(index)
    if joint.type[0] in (_FREE, _BALL):
        return Joint(joint.name, "ball" if joint.type[0] else "floating", parent, child, origin)
    lower, upper = _range(joint.limited[0], joint.range)
    armature, damping = actuators_share(model, index)
    drive = Drive(
        armature=float(joint.armature[0] + armature),
        damping=float(joint.damping[0] + damping) * _enabled(model, "DAMPER"),
        friction=float(joint.frictionloss[0]) * _enabled(model, "FRICTIONLOSS"),
        stiffness=float(joint.stiffness[0]) * _enabled(model, "SPRING"),
        rest=float(joint.qpos_spring[0]) if joint.stiffness[0] else 0.0,
        actuator=_actuator(model, index),
    )
    ranges = [_range(model.jnt_actfrclimited[index], model.jnt_actfrcrange[index])]
    if actuator := drive.actuator:
        ranges += [actuator.torque, actuator.command if actuator.kind == "motor" else UNLIMITED]
    turning: JointKind = "revolute" if joint.limited[0] else "continuous"
    kind: JointKind = "prismatic" if joint.type[0] == _SLIDE else turning
    return Joint(
        *(joint.name, kind, parent, child, origin),
        axis=joint.axis.copy(),
        lower=lower,
        upper=upper,
        effort=min(abs(end) or np.inf for each in ranges for end in each),
        drive=drive,
    )


def actuators_on(model: Any, joint: int) -> list[int]:
    """The actuators that act on a joint directly."""
    direct = np.isin(model.actuator_trntype, _ON_A_JOINT) & (model.actuator_trnid[:, 0] == joint)
    return [int(index) for index in np.flatnonzero(direct)]


def actuators_share(model: Any, joint: int) -> tuple[float, float]:
    """The armature and the damping that a joint has through its actuators' gears."""
    own = actuators_on(model, joint)
    armature, damping = (
        float(getattr(model, key)[own] @ model.actuator_gear[own, 0] ** 2)
        if hasattr(model, key)  # Earlier versions of MuJoCo have neither.
        else 0.0
        for key in ("actuator_armature", "actuator_damping")
    )
    return armature, damping


def _enabled(model: Any, force: str) -> bool:
    import mujoco

    bits = mujoco.mjtDisableBit
    bit = getattr(bits, f"mjDSBL_{force}", None) or bits.mjDSBL_PASSIVE  # Its earlier name.
    return not model.opt.disableflags & int(bit)


def _range(limited: bool, ends: np.ndarray, factor: float = 1.0) -> Range:
    low, high = sorted(map(float, ends * factor))
    return (low, high) if limited else UNLIMITED


def _kind(actuator: Any) -> str | None:
    gain, (offset, stiffness, damping) = actuator.gainprm[0], actuator.biasprm[:3]
    if actuator.gaintype[0] != _FIXED_GAIN or not (gain and actuator.gear[0]):
        return None
    if actuator.biastype[0] == _NO_BIAS or not (offset or stiffness or damping):
        return "motor"
    integrates = actuator.dyntype[0] == 1
    servo = actuator.biastype[0] == _AFFINE_BIAS and stiffness == -gain and not offset
    return "position" if servo and not integrates else None


def main_actuator(model: Any, joint: int) -> int | None:
    """The joint's first position actuator, or else its first motor."""
    own = actuators_on(model, joint)
    ranked = (i for kind in ("position", "motor") for i in own if _kind(model.actuator(i)) == kind)
    return next(ranked, None)


def _actuator(model: Any, joint: int) -> Actuator | None:
    if (index := main_actuator(model, joint)) is None:
        return None
    actuator = model.actuator(index)
    gear, gain = float(actuator.gear[0]), float(actuator.gainprm[0])
    own = _range(actuator.forcelimited[0], actuator.forcerange, gear)
    total = _range(model.jnt_actfrclimited[joint], model.jnt_actfrcrange[joint])
    torque = max(own[0], total[0]), min(own[1], total[1])
    delay = float(model.actuator_delay[index]) if hasattr(model, "actuator_delay") else 0.0
    if _kind(actuator) == "motor":
        command = _range(actuator.ctrllimited[0], actuator.ctrlrange, gear * gain)
        return Actuator("motor", torque=torque, command=command, delay=delay)
    command = _range(actuator.ctrllimited[0], actuator.ctrlrange, 1 / gear)
    damping = 0.0 - float(actuator.biasprm[2])
    return Actuator("position", gain * gear**2, damping * gear**2, torque, command, delay)


def _joint_equalities(model: Any) -> Iterator[int]:
    """Those that tie two joints linearly, or hold one."""
    for index in np.flatnonzero((model.eq_type == _JOINT_EQUALITY) & model.eq_active0.astype(bool)):
        if _enabled(model, "EQUALITY") and not model.eq_data[index, 2:5].any():
            yield int(index)


def with_equalities(
    model: Any, joints: dict[str, Joint]
) -> tuple[dict[str, Joint], dict[str, float]]:
    """The joints with y − y₀ = a₀ + a₁ (x − x₀) as mimics, and the positions of those held."""
    joints, locks = dict(joints), {}
    for index in _joint_equalities(model):
        ids = model.eq_obj1id[index], model.eq_obj2id[index]
        (constant, slope), first = model.eq_data[index, :2], model.joint(ids[0])
        if ids[1] < 0 or not slope:
            locks[first.name] = float(first.qpos0[0] + constant)
            continue
        second = model.joint(ids[1])
        offset = float(first.qpos0[0] + constant - slope * second.qpos0[0])
        choices = [
            (first.name, Mimic(second.name, float(slope), offset)),
            (second.name, Mimic(first.name, float(1 / slope), float(-offset / slope))),
        ]
        # The joint with the actuator is the one that a log has.
        for follower, mimic in sorted(choices, key=lambda x: bool(joints[x[0]].drive.actuator)):
            if joints[follower].mimic is None and follower not in _leaders(joints, mimic.joint):
                joints[follower] = replace(joints[follower], mimic=mimic)
                break
    return joints, {name: x for name, x in locks.items() if joints[name].mimic is None}


def _leaders(joints: dict[str, Joint], name: str) -> list[str]:
    mimic = joints[name].mimic
    return [name, *(_leaders(joints, mimic.joint) if mimic else ())]


def remarks_on(model: Any, joints: dict[str, Joint]) -> Iterator[str]:
    """A sentence on each kind of thing that acts in MuJoCo but not here."""
    yield from held_remark(joints.values())

    def left_out(what: str, kind: str, indices: Iterable[Any]) -> Iterator[str]:
        names = [getattr(model, kind)(int(i)).name or f"number {i + 1}" for i in indices]
        if names:
            yield f"{LEFT_OUT} {what} ({', '.join(dict.fromkeys(names))})."

    def nonzero(*keys: str) -> np.ndarray:
        arrays = [getattr(model, key) for key in keys if hasattr(model, key)]
        found = [np.nonzero(array)[0] for array in arrays]
        return np.unique(np.concatenate([np.zeros(0, int), *found]))

    others = sorted(set(np.flatnonzero(model.eq_active0)) - set(_joint_equalities(model)))
    yield from left_out("equalities that close a loop or are not linear", "equality", others)
    tendons = (f"tendon_{key}" for key in ("stiffness", "damping", "frictionloss", "armature"))
    yield from left_out("the forces of tendons", "tendon", nonzero(*tendons, "tendon_limited"))
    yield from left_out("gravity compensation", "body", nonzero("body_gravcomp"))
    curved = [*nonzero("jnt_stiffnesspoly"), *model.dof_jntid[nonzero("dof_dampingpoly")]]
    yield from left_out("nonlinear stiffness and damping", "joint", curved)
    used = {
        main_actuator(model, joint)
        for joint in range(model.njnt)
        if model.jnt_type[joint] >= _SLIDE
    }
    unused = [i for i in range(len(model.actuator_trntype)) if i not in used]
    yield from left_out("actuators beyond one motor or position servo a joint", "actuator", unused)
    lagging = [i for i in nonzero("actuator_dyntype") if i in used]
    yield from left_out("the filters of actuators", "actuator", lagging)
    if model.opt.density or model.opt.viscosity:
        yield f"{LEFT_OUT} the drag of the surrounding fluid."
    if model.nflex:
        yield f"{LEFT_OUT} the elasticity of flexible bodies."
