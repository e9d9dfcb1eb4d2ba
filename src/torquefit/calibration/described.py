"""The robot as a calibration starts from it, and its size."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from torquefit.calibration.poses import Poses
from torquefit.errors import InputError
from torquefit.mechanics.friction import REFERENCE_TEMPERATURE
from torquefit.mechanics.tree import BASE, Tree
from torquefit.models.calibrated import CalibratedKinematics, Frame
from torquefit.models.nominal import nominal_model
from torquefit.models.physical import PhysicalModel
from torquefit.robot.description import Robot
from torquefit.robot.load import active_joints
from torquefit.robot.setup.root import Setup

_DENSITY = 15.0
"""In kg/m, of the rods that stand in for links without masses. Only their proportions matter."""


def open_chains(robot: Robot, setup: Setup, links: Sequence[str]) -> PhysicalModel:
    """The description with its closed chains held still. None of them may carry one of `links`."""
    looped = robot.looped
    for link in links:
        if names := [j.name for j in robot.chain(link) if robot.leader(j).joint in looped]:
            raise InputError(
                f"{robot.source}: {link} hangs on {', '.join(names)}, in a closed chain, which "
                "cannot be calibrated. Give --frame a link before the loop."
            )
    return nominal_model(robot, setup, [j for j in active_joints(robot, setup) if j not in looped])


def described(
    physical: PhysicalModel,
    frame: str,
    poses: Poses | None = None,
    links: Mapping[str, str] | None = None,
    camera: str = "",
) -> CalibratedKinematics:
    """The robot as described, with a marker at the origin of its link for each one in `poses`."""
    markers = tuple(dict.fromkeys(poses.marker.tolist())) if poses else ("",)
    carriers = tuple((links or {}).get(name, frame) for name in markers)
    known = poses.temperature[np.isfinite(poses.temperature)] if poses else np.zeros(0)
    model = CalibratedKinematics(
        physical=physical,
        frame=frame,
        base=np.eye(4),
        markers=markers,
        links=carriers,
        marker_poses=np.tile(np.eye(4), (len(markers), 1, 1)),
        terms={},
        tool_mass=0.0,
        temperature=float(np.median(known)) if len(known) else REFERENCE_TEMPERATURE,
        orders=np.zeros(0),
        centres=np.zeros((0, len(physical.joints))),
        widths=np.ones(len(physical.joints)),
        bound=np.full(len(physical.tree.bodies), np.inf),
        camera=camera,
        pivots=_pivots(physical.tree, [*filter(None, [camera]), *carriers, frame]),
    )
    return model if physical.inertia[:, 0].any() else _with_rods(model)


def reach_of(model: CalibratedKinematics, poses: Poses) -> float:
    """The summed length of the links up to the marker, with sliding joints' travel, in m."""
    tree, (body, offset) = model.tree, model.tree.frame(model.frame)
    chain = tree.support(body)
    travel = [np.ptp(poses.q[:, tree.coordinates[each]]) for each in chain if tree.sliding[each]]
    ends = offset[:3, 3] - model.pivot_points[body], model.marker_poses[0, :3, 3]
    links = np.linalg.norm([*link_vectors(model)[chain[1:]], *ends], axis=1)
    return float(links.sum() + sum(travel)) or 1.0


def link_vectors(model: CalibratedKinematics) -> np.ndarray:
    """(bodies, 3) from the parent's pivot to each body's, in the parent's frame."""
    pivots, mounts = model.pivot_points, Frame.of(model.tree.placement)
    parents = np.array(model.tree.parents)
    return mounts.position + mounts.turn(pivots) - pivots[parents] * (parents != BASE)[:, None]


def joint_names(tree: Tree) -> list[str]:
    """A name for each body's joint. A mimic joint goes by its link."""
    first = {tree.coordinates.index(index): name for index, name in enumerate(tree.joints)}
    return [first.get(body, link) for body, link in enumerate(tree.bodies)]


def _pivots(tree: Tree, links: Sequence[str]) -> np.ndarray | None:
    """(bodies, 3) where the joints really are, if the description has any far from there.

    A revolute joint's origin may lie anywhere on its axis, and a calibrated DH table puts it
    hundreds of metres away. From each link inward, a perpendicular is dropped on each axis in turn.
    Its foot is the pivot if the origin is further from it than three times all perpendiculars.
    """
    pivots = np.zeros((len(tree.bodies), 3))
    for link in links:
        (last, offset), feet, length = tree.frame(link), {}, 0.0
        point = offset[:3, 3]
        for body in reversed(tree.support(last)):
            feet[body] = tree.axis[body] * (tree.axis[body] @ point) * (not tree.sliding[body])
            length += float(np.linalg.norm(point - feet[body]))
            point = tree.placement[body, :3] @ np.append(feet[body], 1)
        for body, foot in feet.items():
            pivots[body] = foot * (np.linalg.norm(foot) > 3 * length > 0)
    return pivots if pivots.any() else None


def _with_rods(model: CalibratedKinematics) -> CalibratedKinematics:
    """With a rod from each joint to the next, for a description without masses."""
    inertia = np.zeros_like(model.physical.inertia)
    for parent, link in zip(model.tree.parents, link_vectors(model), strict=True):
        if parent != BASE:
            middle = model.pivot_points[parent] + link / 2
            inertia[parent, :4] += _DENSITY * np.linalg.norm(link) * np.append(1, middle)
    return replace(model, physical=replace(model.physical, inertia=inertia))
