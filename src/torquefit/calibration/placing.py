"""From a calibration back to the description. A frame moves only if the user says where it is."""

from collections.abc import Collection
from dataclasses import replace
from typing import TypeVar

import jax
import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.calibration.poses import Poses
from torquefit.calibration.scores import carried_by
from torquefit.errors import InputError
from torquefit.mechanics.tree import BASE, Tree, build_tree, with_geometry_of
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.numerics.arrays import Pose
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

Model = TypeVar("Model")
LARGE = 0.05
"""A change of more than this, in rad or in shares of the reach, is no tolerance of manufacture."""
_PLACE = "setup, at poses.coincide"


def check_movable(
    model: CalibratedKinematics, robot: Robot, poses: Poses, coincide: Collection[str]
) -> None:
    """Refuse, before the fit, frames that cannot be made to `coincide`."""
    if "base" in coincide and not poses.located.any():
        raise InputError(f'{_PLACE}: no instrument measured these poses. Leave out "base".')
    if "marker" in coincide and model.links != (model.frame,):
        raise InputError(f'{_PLACE}: needs a single marker on {model.frame}. Leave out "marker".')
    for name in coincide:
        link = model.frame if name == "marker" else model.camera
        if link and [joint.kind for joint in robot.chain(link)[-1:]] != ["fixed"]:
            raise InputError(
                f"{_PLACE}: {link} cannot be moved, as it hangs on no fixed joint. Add a link on a "
                f'fixed joint to the description, or leave out "{name}".'
            )


def moves(model: CalibratedKinematics, coincide: Collection[str], reach: float) -> list[str]:
    """A sentence for each frame that `placed` moves. Frames that are far apart are refused."""
    sentences = []
    for name in coincide:
        pose = model.base if name == "base" else _onto_marker(model)
        shift, turn = np.linalg.norm(pose[:3, 3]), _angle(pose)
        size = f"{1e3 * shift:.4g} mm and {1e3 * turn:.4g} mrad"
        link = model.frame if name == "marker" else model.camera or "the root link"
        other = "the marker" if name == "marker" else "the instrument's frame"
        if shift > LARGE * reach or turn > LARGE:
            raise InputError(f'{_PLACE}: {other} is {size} from {link}. Leave out "{name}".')
        moved = link if name == "marker" or model.camera else "The first joint"
        sentences.append(f"{moved} was moved by {size}, so that {link} is at {other}.")
    return sentences


def placed(
    model: CalibratedKinematics, robot: Robot, setup: Setup, coincide: Collection[str]
) -> tuple[CalibratedKinematics, Robot]:
    """The model and the description with one geometry, in which the stated frames `coincide`.

    The model predicts what it did before.
    """
    if "base" in coincide and not model.camera:
        tree, physical = model.tree, model.physical
        first = carried_by(model).any(axis=0) & (np.array(tree.parents) == BASE)
        moved = np.where(first[:, None, None], model.base @ tree.placement, tree.placement)
        gravity = model.base[:3, :3] @ physical.gravity
        physical = replace(physical, tree=replace(tree, placement=moved), gravity=gravity)
        model = replace(model, physical=physical, base=np.eye(4))
    robot, shifts = with_geometry_of(model, robot), {}
    if "base" in coincide and model.camera:
        shifts[model.camera], model = np.linalg.inv(model.base), replace(model, base=np.eye(4))
    if "marker" in coincide:
        shifts[model.frame] = _onto_marker(model)
        model = replace(
            model, marker_poses=np.linalg.solve(shifts[model.frame], model.marker_poses)
        )
    for link, shift in shifts.items():
        joint = robot.chain(link)[-1]
        robot = robot.edited(origins={joint.name: joint.origin @ shift})
    return on_geometry(model, robot, setup) if shifts else model, robot


def on_geometry(model: Model, robot: Robot, setup: Setup) -> Model:
    """Any `model` with the geometry of `robot` in each of its trees."""

    def rebuilt(part: object) -> object:
        return build_tree(robot, setup, part.joints) if isinstance(part, Tree) else part

    return jax.tree.map(rebuilt, model, is_leaf=lambda part: isinstance(part, Tree))


def _onto_marker(model: CalibratedKinematics) -> Pose:
    """The marker's pose in its link. Axes that point elsewhere are its own convention."""
    pose = model.marker_poses[0].copy()
    if _angle(pose) > LARGE:
        pose[:3, :3] = np.eye(3)
    return pose


def _angle(pose: Pose) -> float:
    return float(Rotation.from_matrix(pose[:3, :3]).magnitude())
