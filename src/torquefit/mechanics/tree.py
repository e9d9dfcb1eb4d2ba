"""A robot's geometry, reduced to the bodies that move."""

from collections.abc import Sequence
from types import ModuleType
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.errors import unknown
from torquefit.numerics.arrays import Array, Float, Pose, Vector3
from torquefit.numerics.stored import stored
from torquefit.robot.description import Joint, Robot, moved_along
from torquefit.robot.inertia import change_frame
from torquefit.robot.load import active_joints
from torquefit.robot.setup.root import Setup

BASE = -1
Inertias: TypeAlias = Float[Array, "bodies 10"]
"""Each body's parameters, as in `robot.inertia`."""
_ROUNDING = 1e-13
"""What rounding can leave in the entries of a pose, as in cos(π/2)."""


@stored("tree")
class Tree(eqx.Module):
    """B bodies, each on one joint, moved by n coordinates. Mimic joints make B exceed n.

    A body's frame is that of its joint's child link. Links behind fixed or locked joints are
    part of the body that carries them, and stay available as frames. Parents come first.

    Attributes:
        joints: The names of the n coordinates.
        bodies: The link that names each body.
        parents: Each body's parent; `BASE` for the root link.
        sliding: Whether each body's joint is prismatic.
        coordinates: The coordinate behind each body: position = multiplier · q + offset.
        placement: The pose of each body in its parent at position zero.
        axis: Unit vectors in the bodies' frames.
        frames: Every link's name.
        frame_bodies: The body that carries each link, or `BASE`.
        frame_placement: The pose of each link in that body.
    """

    joints: tuple[str, ...] = eqx.field(static=True)
    bodies: tuple[str, ...] = eqx.field(static=True)
    parents: tuple[int, ...] = eqx.field(static=True)
    sliding: tuple[bool, ...] = eqx.field(static=True)
    coordinates: tuple[int, ...] = eqx.field(static=True)
    multiplier: Float[Array, " bodies"]
    offset: Float[Array, " bodies"]
    placement: Float[Array, "bodies 4 4"]
    axis: Float[Array, "bodies 3"]
    frames: tuple[str, ...] = eqx.field(static=True)
    frame_bodies: tuple[int, ...] = eqx.field(static=True)
    frame_placement: Float[Array, "links 4 4"]

    def frame(self, link: str) -> tuple[int, Pose]:
        """The body that carries `link`, and the link's 4×4 pose in that body."""
        if link not in self.frames:
            raise unknown("link", link, self.frames)
        index = self.frames.index(link)
        return self.frame_bodies[index], self.frame_placement[index]

    def support(self, body: int) -> list[int]:
        """The bodies from the base out to `body`."""
        return [] if body == BASE else [*self.support(self.parents[body]), body]

    def length(self, link: str) -> float:
        """The summed length of the links from the first joint out to `link`, in m."""
        body, offset = self.frame(link)
        between = self.placement[self.support(body)[1:], :3, 3]
        return float(np.linalg.norm(between, axis=1).sum() + np.linalg.norm(offset[:3, 3]))

    @property
    def prismatic(self) -> np.ndarray:
        """(n,) whether each coordinate is a length."""
        own = [self.coordinates.index(index) for index in range(len(self.joints))]
        return np.array([self.sliding[body] for body in own])


def joint_motion(
    axis: Vector3, sliding: bool, position: Float[Array, "*rows"] | float, xp: ModuleType = jnp
) -> tuple[Float[Array, "... 3 3"], Float[Array, "... 3"]]:
    """The rotation and translation of a joint at one `position` or many, computed with `xp`.

    R = a aᵀ + cos q · (1 − a aᵀ) + sin q · [a]ₓ. For an axis along x, y or z each entry has one
    term in this form, so the C compiler is left with no needless arithmetic.
    """
    amount = xp.asarray(position)[..., None]
    if sliding:
        return np.eye(3), axis * amount
    along, angle = axis[:, None] * axis[None, :], amount[..., None]
    return along + xp.cos(angle) * (np.eye(3) - along) + xp.sin(angle) * skew(axis), np.zeros(3)


def skew(vector: Float[Array, "*rows 3"]) -> Float[Array, "*rows 3 3"]:
    """[v]ₓ, for which [v]ₓ w = v × w."""
    signs = np.array([[0.0, -1, 1], [1, 0, -1], [-1, 1, 0]])
    return vector[..., np.array([[0, 2, 1], [2, 0, 0], [1, 0, 0]])] * signs


def build_tree(robot: Robot, setup: Setup, joints: Sequence[str] | None = None) -> Tree:
    """The tree over `joints` (default: all that are not locked).

    Every other joint is held at its `lock` in the setup file, or else at zero.
    """
    names = tuple(active_joints(robot, setup) if joints is None else joints)
    for name in names:
        if name not in robot.movable:
            raise unknown("movable joint", name, robot.movable, robot.source)
    carried = {robot.root: (BASE, np.eye(4))}
    moving: list[Joint] = []
    parents, drivers, placements = [], [], []
    for joint in robot.joints.values():
        body, pose = carried[joint.parent]
        law = robot.leader(joint)
        if law.joint in names:
            carried[joint.child] = (len(moving), np.eye(4))
            moving.append(joint)
            parents.append(body)
            drivers.append((names.index(law.joint), law.multiplier, law.offset))
            placements.append(pose @ joint.origin)
        else:
            position = law.multiplier * (setup.joint(law.joint).lock or 0.0) + law.offset
            carried[joint.child] = (body, pose @ moved_along(joint, position).origin)
    coordinates, multipliers, offsets = zip(*drivers, strict=True)
    return Tree(
        joints=names,
        bodies=tuple(joint.child for joint in moving),
        parents=tuple(parents),
        sliding=tuple(joint.kind == "prismatic" for joint in moving),
        coordinates=coordinates,
        multiplier=np.array(multipliers),
        offset=np.array(offsets),
        placement=_snapped(np.array(placements)),
        axis=_snapped(np.array([joint.axis for joint in moving])),
        frames=tuple(carried),
        frame_bodies=tuple(body for body, _ in carried.values()),
        frame_placement=_snapped(np.array([pose for _, pose in carried.values()])),
    )


def with_geometry_of(model: object, robot: Robot) -> Robot:
    """`robot` with the joint origins of the tree in `model`, where it has one."""
    parts = jax.tree.leaves(model, is_leaf=lambda part: isinstance(part, Tree))
    tree = next((part for part in parts if isinstance(part, Tree)), None)
    if tree is None:
        return robot
    poses = dict(zip(tree.frames, np.asarray(tree.frame_placement), strict=True))
    placed = poses | dict(zip(tree.bodies, np.asarray(tree.placement), strict=True))
    origins = {}
    for name, joint in robot.joints.items():
        locked = joint.moves and joint.child not in tree.bodies
        if not locked and {joint.parent, joint.child} <= poses.keys():
            origin = np.linalg.solve(poses[joint.parent], placed[joint.child])
            if not np.allclose(origin, joint.origin, rtol=0, atol=100 * _ROUNDING):
                origins[name] = origin
    return robot.edited(origins=origins)


def body_inertias(robot: Robot, tree: Tree) -> Inertias:
    """The description's inertial parameters, each body with all the links it carries."""
    inertias = np.zeros((len(tree.bodies), 10))
    for link in robot.links.values():
        body, pose = tree.frame(link.name)
        if body != BASE and link.inertia is not None:
            inertias[body] += change_frame(pose) @ link.inertia
    return inertias


def _snapped(values: np.ndarray) -> np.ndarray:
    """Remove the rounding, so that the C compiler finds exact zeros and ones."""
    whole = np.round(values) + 0.0
    return np.where(np.abs(values - whole) < _ROUNDING, whole, values)
