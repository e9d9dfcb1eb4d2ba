"""The joints of MuJoCo's model with their drives and equalities."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from torquefit.numerics.arrays import Pose
from torquefit.robot.description import (
    UNLIMITED,
    Actuator,
    Drive,
    Joint,
    JointKind,
    Mimic,
    Range,
    Robot,
)

_FREE, _BALL, _SLIDE, _HINGE = range(4)
"""MuJoCo's `mjtJoint`."""
CONNECT, WELD, JOINT, TENDON = range(4)
"""MuJoCo's `mjtEq`."""
_NO_BIAS, _AFFINE_BIAS = 0, 1
_ON_A_JOINT, _ON_A_TENDON = (0, 1), 3
"""MuJoCo's `mjtTrn` for `joint` and `jointinparent`, and for `tendon`."""
_JOINT_WRAP = _POSITION_INPUT = 1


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


def is_hinge_or_slide(model: Any) -> np.ndarray:
    """(joints,) which have one coordinate."""
    return np.isin(model.jnt_type, (_SLIDE, _HINGE))


def _row(model: Any, table: str, actuator: int) -> int:
    """An actuator's first row among the controls ("ctrl") or the forces ("out"): it may have
    several of each. In earlier versions of MuJoCo it has one."""
    rows = getattr(model, f"actuator_{table}adr", None)
    return actuator if rows is None else int(rows[actuator])


def _ties(model: Any, joint: int) -> dict[int, tuple[float, float]]:
    """The joints that equalities tie to `joint`, itself included, each as (a, b) of a · q + b."""
    laws, ties = list(_linear_laws(model)), {joint: (1.0, 0.0)}
    for _ in laws:
        for y, x, slope, offset in (law for law in laws if law[2]):
            if x in ties:
                ties.setdefault(y, (slope * ties[x][0], slope * ties[x][1] + offset))
            elif y in ties:
                ties[x] = ties[y][0] / slope, (ties[y][1] - offset) / slope
    return ties


def transmission(model: Any, actuator: int, joint: int) -> tuple[float, float] | None:
    """(gear, zero) such that the actuator's length is gear · q + zero, if it drives `joint` alone.

    It does so directly, or through a fixed tendon that starts at `joint` and whose other joints
    are tied to it, as the fingers of a gripper are.
    """
    kind, target = model.actuator_trntype[actuator], model.actuator_trnid[actuator, 0]
    gear = float(model.actuator_gear[_row(model, "out", actuator), 0])
    if kind != _ON_A_TENDON:
        return (gear, 0.0) if kind in _ON_A_JOINT and target == joint else None
    path = slice(model.tendon_adr[target], model.tendon_adr[target] + model.tendon_num[target])
    joints = model.wrap_objid[path].tolist()
    if (model.wrap_type[path] != _JOINT_WRAP).any() or joints[0] != joint:
        return None
    if not (ties := _ties(model, joint)).keys() >= {*joints}:
        return None
    ratio, zero = gear * model.wrap_prm[path] @ np.array([ties[each] for each in joints])
    return float(ratio), float(zero)


def actuators_on(model: Any, joint: int) -> dict[int, float]:
    """The actuators that drive a joint alone, with their gears."""
    found = {i: transmission(model, i, joint) for i in range(len(model.actuator_trntype))}
    return {index: each[0] for index, each in found.items() if each}


def actuators_share(model: Any, joint: int) -> tuple[float, float]:
    """The armature and the damping that a joint has through its actuators' gears."""
    own = actuators_on(model, joint)
    armature, damping = (
        float(sum(getattr(model, key)[index] * gear**2 for index, gear in own.items()))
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


def _gain(model: Any, index: int) -> float:
    """The actuator's force for each unit of its first control; 0 if that is no constant."""
    import mujoco

    kind = mujoco.mjtGain(model.actuator_gaintype[index]).name
    if kind == "mjGAIN_PID" and model.actuator_ctrlspec[index] & _POSITION_INPUT:
        return -float(model.actuator_biasprm[index, 1])
    return float(model.actuator_gainprm[index, 0]) if kind == "mjGAIN_FIXED" else 0.0


def _kind(model: Any, index: int) -> str | None:
    gain, (offset, stiffness, damping) = _gain(model, index), model.actuator_biasprm[index, :3]
    bias, integrates = model.actuator_biastype[index], model.actuator_dyntype[index] == 1
    if not gain or integrates or model.actuator_plugin[index] >= 0:
        return None
    if bias == _NO_BIAS or not (offset or stiffness or damping):
        return "motor"
    return "position" if bias == _AFFINE_BIAS and stiffness < 0 and not offset else None


def main_actuator(model: Any, joint: int) -> int | None:
    """The joint's first position actuator, or else its first motor."""
    own = [index for index, gear in actuators_on(model, joint).items() if gear]
    return next((i for kind in ("position", "motor") for i in own if _kind(model, i) == kind), None)


def _actuator(model: Any, joint: int) -> Actuator | None:
    if (index := main_actuator(model, joint)) is None:
        return None
    gear, zero = transmission(model, index, joint) or (0.0, 0.0)
    own = _range(model.actuator_forcelimited[index], model.actuator_forcerange[index], gear)
    total = _range(model.jnt_actfrclimited[joint], model.jnt_actfrcrange[joint])
    torque = max(own[0], total[0]), min(own[1], total[1])
    delay = float(model.actuator_delay[index]) if hasattr(model, "actuator_delay") else 0.0
    control, gain = _row(model, "ctrl", index), _gain(model, index)
    limited, ends = model.actuator_ctrllimited[control], model.actuator_ctrlrange[control]
    if _kind(model, index) == "motor":
        command = _range(limited, ends, gear * gain)
        return Actuator("motor", torque=torque, command=command, delay=delay)
    # force = gain · control − kp · length − kd · speed, which rests at length = gain / kp · control
    kp, kd = (0.0 - float(each) for each in model.actuator_biasprm[index, 1:3])
    command = _range(limited, gain / kp * ends - zero, 1 / gear)
    return Actuator("position", kp * gear**2, kd * gear**2, torque, command, delay)


def _equalities(model: Any) -> list[int]:
    return np.flatnonzero(model.eq_active0).tolist() if _enabled(model, "EQUALITY") else []


def _is_linear(model: Any, equality: int) -> bool:
    """Whether it ties two joints linearly, or holds one."""
    return model.eq_type[equality] == JOINT and not model.eq_data[equality, 2:5].any()


def other_equalities(model: Any) -> list[int]:
    """Those in force that are no mimic joint or lock."""
    return [index for index in _equalities(model) if not _is_linear(model, index)]


def _linear_laws(model: Any) -> Iterator[tuple[int, int, float, float]]:
    """(y, x, slope, offset) of q_y = slope · q_x + offset. The slope of a held joint is zero."""
    for index in (each for each in _equalities(model) if _is_linear(model, each)):
        y, x = int(model.eq_obj1id[index]), int(model.eq_obj2id[index])
        constant, slope = model.eq_data[index, 0], model.eq_data[index, 1] * (x >= 0)
        rest = model.qpos0[model.jnt_qposadr[[y, x]]]
        yield y, x, float(slope), float(rest[0] + constant - slope * rest[1])


def with_equalities(robot: Robot, model: Any) -> tuple[Robot, dict[str, float]]:
    """`robot` with the linear equalities as mimics, and the positions of the leaders held."""
    joints, held = dict(robot.joints), {}
    robot = replace(robot, joints=joints)
    for y, x, slope, offset in _linear_laws(model):
        if not slope:
            held[model.joint(y).name] = offset
            continue
        first, second = model.joint(y).name, model.joint(x).name
        one, other = robot.leader(joints[first]), robot.leader(joints[second])
        if one.joint == other.joint:
            continue
        if joints[first].mimic and joints[second].mimic:  # A joint follows only one other.
            first, second = one.joint, other.joint
            offset = (slope * other.offset + offset - one.offset) / one.multiplier
            slope *= other.multiplier / one.multiplier
        choices = [
            (first, Mimic(second, slope, offset)),
            (second, Mimic(first, 1 / slope, 0.0 - offset / slope)),
        ]
        # The joint with the actuator is the one that a log has.
        free = (each for each in choices if joints[each[0]].mimic is None)
        follower, mimic = min(free, key=lambda x: bool(joints[x[0]].drive.actuator))
        joints[follower] = replace(joints[follower], mimic=mimic)
    laws = ((robot.leader(joints[name]), position) for name, position in held.items())
    return robot, {law.joint: (x - law.offset) / law.multiplier for law, x in laws}
