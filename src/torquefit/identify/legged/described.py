"""The model of a robot on its feet that a description states, with the shape of each foot."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, product

import numpy as np

from torquefit.errors import InputError, notice, unknown
from torquefit.logs.base import BaseLog
from torquefit.mechanics.tree import Tree
from torquefit.models.legged import SENSORS, Foot, LeggedModel
from torquefit.models.nominal import nominal_model
from torquefit.robot.description import Robot, Shape
from torquefit.robot.setup.mechanism import BaseSetup
from torquefit.robot.setup.root import Setup
from torquefit.robot.statics import Statics

_LEVEL = 0.25
"""The steepest slope between two points of a foot that both count as touching the floor."""
_NEAR = 5e-3
"""m. A frame that lies further below its body's shapes marks a foot that they do not describe."""
_ANKLE = 5
"""A leg with so many joints is built to keep a sole flat."""
_STUB = 0.15
"""Of a leg's length. With fewer joints, a leg rolls over an end that is narrower than this."""
_USUAL = {"torque.scale": 1.0, "speed.blur": 0.02}
_PRESLIDING = 3e-3
"""rad. The travel in which a leg's gear turns its friction round: some counts of its encoder."""
_CORNERS = np.array(list(product([-0.5, 0.5], repeat=3)))
_AROUND = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_RIMS = np.array([[np.cos(angle), np.sin(angle), end] for angle in _AROUND for end in (-0.5, 0.5)])


def described_model(robot: Robot, setup: Setup, logs: Sequence[BaseLog]) -> LeggedModel:
    """The feet are those of `[base]`, of the logs' flags, or else the lowest ends of the limbs."""
    joints, base = logs[0].recording.joints, setup.base or BaseSetup()
    physical = nominal_model(robot, setup, joints, floating=True)
    tree = physical.tree
    if not (physical.gravity.any() and physical.inertia[:, 0].any()):
        raise InputError(
            f"{robot.source}: a robot on its feet needs gravity, and masses to start from. Rough "
            "ones will do."
        )
    for key, names in (("feet", base.feet), ("imu", filter(None, [base.imu]))):
        for name in (name for name in names if name not in robot.links):
            raise unknown("link or site", name, robot.links, f"setup, at base.{key}")
    if loaded := list(compress(joints, physical.friction.sliding().load)):
        raise InputError(
            f"setup, at joints.{loaded[0]}.friction: a robot on its feet is fitted without its "
            "contact forces, so friction that grows with the load is unknown. Leave that term out."
        )
    body, imu = tree.frame(base.imu or robot.trunk)
    if body != 0:
        raise InputError(
            f"setup, at base.imu: a joint moves {base.imu!r} against the trunk {robot.trunk!r}. "
            "Name a link or site that is fixed to the trunk."
        )
    usual = np.nanmedian(logs[0].recording.q, axis=0)
    statics = Statics(robot, setup, joints)
    poses = statics.poses(setup.locks() | dict(zip(joints, usual, strict=True)))
    names = base.feet or tuple(dict.fromkeys(link for log in logs for link in log.contacts))
    if not names:
        names = tuple(dict.fromkeys(_end(robot, tree, link) for link in statics.feet(poses)))
        notice(f"The feet are taken to be {', '.join(names)}; feet under [base] chooses others.")
    up = -np.array(setup.gravity) / np.linalg.norm(setup.gravity)
    feet = tuple(_foot(robot, tree, name, up @ poses[name][:3, :3]) for name in names)
    known = _USUAL | dict(zip(("imu.x", "imu.y", "imu.z"), imu[:3, 3], strict=True))
    sensors = np.array([known.get(name, 0.0) for name in SENSORS])
    friction = replace(physical.friction.sliding(), presliding=np.full(len(joints), _PRESLIDING))
    return LeggedModel(replace(physical, friction=friction), feet, imu, sensors)


def upright(robot: Robot, setup: Setup) -> np.ndarray:
    """The specific force on the trunk while it rests in the pose that the description gives it."""
    turn = np.eye(3)
    for joint in robot.chain(robot.trunk):
        turn = turn @ joint.origin[:3, :3]
    return -np.array(setup.gravity) @ turn


def _end(robot: Robot, tree: Tree, link: str) -> str:
    """The frame on the same body as `link` that is furthest from its joint."""
    own = [name for name in robot.links if tree.frame(name)[0] == tree.frame(link)[0]]
    return max(own, key=lambda name: float(np.linalg.norm(tree.frame(name)[1][:3, 3])))


def _foot(robot: Robot, tree: Tree, link: str, up: np.ndarray) -> Foot:
    """Where `link` touches a floor below it. `up` is in its frame, in the usual posture."""
    body, pose = tree.frame(link)
    flat = np.eye(3)[np.abs(up).argmax()] * np.sign(up[np.abs(up).argmax()])
    owners = [name for name in robot.links if tree.frame(name)[0] == body]
    found = [
        _balls(shape, np.linalg.solve(pose, tree.frame(name)[1]), up)
        for name in ([link] if robot.links[link].shapes else owners)
        for shape in robot.links[name].shapes
    ]
    balls = np.vstack([np.zeros((0, 4)), *found])
    height = balls[:, :3] @ up - balls[:, 3]
    at_its_joint, ankle = not pose[:3, 3].any(), len(tree.drivers(body)) >= _ANKLE
    if len(balls) and (height.min() < _NEAR or robot.links[link].shapes):
        lowest = balls[height.argmin()]
        apart = np.linalg.norm(balls[:, :3] - lowest[:3], axis=1)
        touching = balls[height - height.min() <= _LEVEL * apart]
        centre, radius = touching[:, :3].mean(axis=0), lowest[3]
        stub = 0.0 if ankle else _STUB * (tree.length(link) + np.linalg.norm(centre))
        sole = np.ptp(touching[:, :3], axis=0).max() > max(radius / 2, stub)
        return Foot(link, centre, np.array(radius), flat * sole)
    if at_its_joint and not ankle:
        raise InputError(
            f"{robot.source}: nothing says where the foot {link!r} touches the floor. Give it a "
            "collision shape, or name a link or site at its tip as feet under [base]."
        )
    return Foot(link, np.zeros(3), np.array(0.0), flat * ankle)


def _balls(shape: Shape, pose: np.ndarray, up: np.ndarray) -> np.ndarray:
    """(k, 4) the centres and radii of balls that meet the floor as the shape does; none for a mesh.

    A cylinder that lies on the floor rolls like a capsule.
    """
    placed = pose @ shape.origin
    if shape.kind == "capsule" or (shape.kind == "cylinder" and abs(up @ placed[:3, 2]) < _LEVEL):
        centres, radius = np.outer([-0.5, 0.5], [0, 0, shape.size[2]]), shape.size[0]
    elif shape.kind in ("box", "cylinder"):
        centres, radius = (_CORNERS if shape.kind == "box" else _RIMS) * shape.size, 0
    else:
        return np.zeros((0, 4))
    return np.column_stack([centres @ placed[:3, :3].T + placed[:3, 3], [radius] * len(centres)])
