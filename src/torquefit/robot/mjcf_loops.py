"""What ties an MJCF's joints to each other: equalities that close loops, and tendon drives."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from torquefit.numerics.rotations import from_quaternion
from torquefit.robot.description import Drive, Length, Loop, Robot, Tie
from torquefit.robot.loops import with_plain_joints
from torquefit.robot.mjcf_drives import (
    CONNECT,
    JOINT,
    TENDON,
    WELD,
    is_hinge_or_slide,
    other_equalities,
)

_CLOSED = 1e-3
"""m. A loop that is open by more in the file's own posture is assembled from its first keyframe."""


def with_loops(robot: Robot, model: Any) -> Robot:
    """`robot`, read from MuJoCo's `model`, with its loops."""
    found = [each for _, each in closing_equalities(model)]
    loops = tuple(each for each in found if isinstance(each, Loop))
    robot = replace(robot, loops=loops, ties=tuple(x for x in found if isinstance(x, Tie)))
    inside = robot.looped
    actuated = {robot.leader(robot.joints[name]).joint for name in _actuated(model)}
    home, joints = _assembly(model), dict(robot.joints)
    for own in map(model.joint, range(model.njnt)):
        if own.name in inside:
            passive = bool(actuated) and own.name not in actuated
            position = float(home[own.qposadr[0]])
            joints[own.name] = replace(joints[own.name], passive=passive, home=position)
        elif found and not is_hinge_or_slide(model)[own.id]:
            losses = (own.armature, own.damping, own.frictionloss, own.stiffness)
            joints[own.name] = replace(
                joints[own.name], drive=Drive(*[x[0].item() for x in losses])
            )
    return with_plain_joints(replace(robot, joints=joints))


def with_tendon_drives(robot: Robot, model: Any) -> Robot:
    """Fixed tendons that drive several joints, as in a differential, become `[coupling]`.

    Each is the drive of one of its joints, and gives it its armature and friction. So that joint
    must have none of its own.
    """
    import mujoco

    pulled = model.actuator_trnid[model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_TENDON), 0]
    losses = np.column_stack(
        [model.tendon_armature, model.tendon_damping, model.tendon_frictionloss]
    )
    paths = {
        index: length.joints
        for index in range(model.ntendon)
        if (index in pulled or losses[index].any())
        and (length := _length(model, TENDON, index))
        and len(length.joints) > 1
        and length.joints.keys() <= {*robot.movable}
    }
    names = [name for name in robot.movable if any(name in path for path in paths.values())]
    rows = np.array([[path.get(name, 0.0) for name in names] for path in paths.values()])
    if not 0 < len(paths) <= len(names):
        return robot
    from scipy.optimize import linear_sum_assignment

    bare = [replace(robot.total_drive(name), actuator=None) == Drive() for name in names]
    owners = linear_sum_assignment(np.abs(rows) * bare, maximize=True)[1]
    matrix, joints = np.eye(len(names)), dict(robot.joints)
    matrix[owners] = rows
    if not np.take(bare, owners).all() or np.linalg.matrix_rank(matrix) < len(names):
        return robot
    for index, joint in zip(paths, (joints[names[owner]] for owner in owners), strict=True):
        drive = replace(Drive(*losses[index].tolist()), actuator=joint.drive.actuator)
        joints[joint.name] = replace(joint, drive=drive)
    coupling = {"coupling": {"joints": names, "matrix": matrix.tolist()}}
    return replace(robot, joints=joints, settings=robot.settings | coupling)


def closing_equalities(model: Any) -> Iterator[tuple[int, Loop | Tie]]:
    """By number, those that are no mimic joint or lock. A mocap body is a handle, and no link."""
    import mujoco

    for index in other_equalities(model):
        kind, data = model.eq_type[index], model.eq_data[index]
        name = model.equality(index).name or f"of equality {index + 1}"
        ends = [int(model.eq_obj1id[index]), int(model.eq_obj2id[index])]
        if kind in (JOINT, TENDON):
            first, second = (_length(model, kind, end) for end in ends)
            if first and second:
                yield index, Tie(name, (first, second), tuple(map(float, data[:5])))
        elif kind in (CONNECT, WELD):
            frames = np.stack([np.eye(4)] * 2)
            if model.eq_objtype[index] == int(mujoco.mjtObj.mjOBJ_SITE):
                frames[:, :3, 3] = model.site_pos[ends]
                frames[:, :3, :3] = [from_quaternion(model.site_quat[end]) for end in ends]
                ends = list(model.site_bodyid[ends])
            elif kind == CONNECT:
                frames[:, :3, 3] = data[:3], data[3:6]
            else:
                frames[:, :3, 3] = data[3:6], data[:3]
                frames[0, :3, :3] = from_quaternion(data[6:10])
            if (model.body_mocapid[ends] < 0).all():
                links = model.body(ends[0]).name, model.body(ends[1]).name
                yield index, Loop(name, links, frames, bool(kind == WELD))


def _length(model: Any, kind: int, index: int) -> Length | None:
    """Of a joint or a tendon; None for a tendon that wraps around a geom or runs over a pulley."""
    import mujoco

    if index < 0:
        return Length({})
    if kind == JOINT:
        return Length({model.joint(index).name: 1.0}, (), float(model.joint(index).qpos0[0]))
    parts = slice(model.tendon_adr[index], model.tendon_adr[index] + model.tendon_num[index])
    kinds, objects, rest = model.wrap_type[parts], model.wrap_objid[parts], model.tendon_length0
    if (kinds == int(mujoco.mjtWrap.mjWRAP_JOINT)).all():
        names = [model.joint(each).name for each in objects]
        weights = dict(zip(names, map(float, model.wrap_prm[parts]), strict=True))
        return Length(weights, (), float(rest[index]))
    if (kinds == int(mujoco.mjtWrap.mjWRAP_SITE)).all():
        points = (
            (model.body(model.site_bodyid[i]).name, model.site_pos[i].copy()) for i in objects
        )
        return Length({}, tuple(points), float(rest[index]))
    return None


def _actuated(model: Any) -> set[str]:
    """The joints that an actuator turns, directly or through a fixed tendon."""
    import mujoco

    names, kinds = set(), mujoco.mjtTrn
    for kind, (target, _) in zip(model.actuator_trntype, model.actuator_trnid, strict=True):
        if kind in (int(kinds.mjTRN_JOINT), int(kinds.mjTRN_JOINTINPARENT)):
            names.add(model.joint(target).name)
        elif kind == int(kinds.mjTRN_TENDON) and (length := _length(model, TENDON, target)):
            names |= length.joints.keys()
    return names


def _assembly(model: Any) -> np.ndarray:
    """The `qpos` that shows how the loops are assembled."""
    import mujoco

    if not (model.nkey and model.neq):
        return model.qpos0
    data = mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    closed = np.abs(data.efc_pos[: data.ne]).max(initial=0) < _CLOSED
    return model.qpos0 if closed else model.key_qpos[0]
