"""From a calibration back to the description: its joints' origins, its root and its frame."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from torquefit.calibration.poses import Poses
from torquefit.calibration.priors import reach_of
from torquefit.calibration.scores import carried_by
from torquefit.mechanics.tree import BASE, Tree, build_tree, with_geometry_of
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.numerics.arrays import Pose
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

Model = TypeVar("Model")
_NEAR = 0.03
"""Two frames within this share of the reach, and this angle in rad, were meant to be one."""
_NEAR_MARKER = 0.01
"""The same share for an instrument's marker, which often sits on a short adapter."""


class Coincidence(NamedTuple):
    """Whether the instrument's frame is the `root` link's, and the only marker the `frame`."""

    root: bool
    frame: bool

    @classmethod
    def of(cls, model: CalibratedKinematics, robot: Robot, poses: Poses) -> "Coincidence":
        """Only a link on a fixed joint can be moved onto its marker."""
        reach, measured = reach_of(model, poses), bool(poses.located.any())
        base, marker = model.base, model.marker_poses[0]
        root = _is_upright(base) and np.linalg.norm(base[:3, 3]) < _NEAR * reach
        near = np.linalg.norm(marker[:3, 3]) < (_NEAR_MARKER if measured else _NEAR) * reach
        free = model.links == (model.frame,) and robot.chain(model.frame)[-1].kind == "fixed"
        return cls(bool(measured and root), bool(near and free))


def placed(
    model: CalibratedKinematics, robot: Robot, setup: Setup, same: Coincidence
) -> tuple[CalibratedKinematics, Robot]:
    """The model and the description with one geometry, in which frames that coincide do so exactly.

    The model predicts what it did before.
    """
    if same.root:
        tree, physical = model.tree, model.physical
        first = carried_by(model).any(axis=0) & (np.array(tree.parents) == BASE)
        moved = np.where(first[:, None, None], model.base @ tree.placement, tree.placement)
        gravity = model.base[:3, :3] @ physical.gravity
        physical = replace(physical, tree=replace(tree, placement=moved), gravity=gravity)
        model = replace(model, physical=physical, base=np.eye(4))
    robot = with_geometry_of(model, robot)
    if not same.frame:
        return model, robot
    joint, marker = robot.chain(model.frame)[-1], model.marker_poses[0]
    shift = marker.copy()
    if not _is_upright(marker):
        shift[:3, :3] = np.eye(3)
    robot = robot.edited(origins={joint.name: joint.origin @ shift})
    left = np.eye(4)
    left[:3, :3] = shift[:3, :3].T @ marker[:3, :3]
    return replace(on_geometry(model, robot, setup), marker_poses=left[None]), robot


def on_geometry(model: Model, robot: Robot, setup: Setup) -> Model:
    """Any `model` with the geometry of `robot` in each of its trees."""

    def rebuilt(part: object) -> object:
        return build_tree(robot, setup, part.joints) if isinstance(part, Tree) else part

    return jax.tree.map(rebuilt, model, is_leaf=lambda part: isinstance(part, Tree))


def _is_upright(pose: Pose) -> bool:
    return bool((np.trace(pose[:3, :3]) - 1) / 2 > np.cos(_NEAR))
