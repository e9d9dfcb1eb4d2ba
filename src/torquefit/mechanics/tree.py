"""A robot's geometry, reduced to the bodies that move."""

from collections.abc import Sequence
from typing import TypeAlias

import equinox as eqx
import jax
import numpy as np

from torquefit.errors import unknown
from torquefit.mechanics.assembly import assemble
from torquefit.mechanics.joints import FREE, FREE_POSITIONS, FREE_VELOCITIES, Subspace
from torquefit.mechanics.loops import Closure
from torquefit.numerics.arrays import Array, Float, Pose
from torquefit.numerics.stored import stored
from torquefit.robot.description import Joint, Mimic, Robot, moved_along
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
    """B bodies, each on one joint, moved by n driven joints.

    Mimic joints, the passive joints of a `closure` and a `floating` base each make B exceed n. The
    robot's positions and velocities are those of the driven joints, after those of a floating base.

    A body's frame is that of its joint's child link. Links behind fixed or locked joints are
    part of the body that carries them, and stay available as frames. Parents come first.

    Attributes:
        joints: The names of the n driven joints.
        bodies: The link that names each body.
        parents: Each body's parent; `BASE` for the root link.
        sliding: Whether each body's joint is prismatic.
        coordinates: The coordinate behind each body: position = multiplier · coordinate + offset.
            The driven joints are counted first, then the passive ones, and then a floating base.
        placement: The pose of each body in its parent at position zero.
        axis: Unit vectors in the bodies' frames.
        frames: Every link's name.
        frame_bodies: The body that carries each link, or `BASE`.
        frame_placement: The pose of each link in that body.
        floating: Whether body 0 is on a free joint. Its parent is then the world.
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
    closure: Closure | None = None
    floating: bool = eqx.field(static=True, default=False)

    @property
    def positions(self) -> int:
        """The length of q."""
        return FREE_POSITIONS * self.floating + len(self.joints)

    @property
    def velocities(self) -> int:
        """The length of q̇, q̈ and the generalised force."""
        return FREE_VELOCITIES * self.floating + len(self.joints)

    def is_free(self, body: int) -> bool:
        """Whether the body is a floating base."""
        return self.floating and body == 0

    def subspace(self, body: int) -> Subspace:
        """How the body moves in its parent at a unit speed of its coordinate."""
        if self.is_free(body):
            return FREE
        axis = self.axis[body] * self.multiplier[body]
        return Subspace(axis, None) if self.sliding[body] else Subspace(None, axis)

    def frame(self, link: str) -> tuple[int, Pose]:
        """The body that carries `link`, and the link's 4×4 pose in that body."""
        if link not in self.frames:
            raise unknown("link", link, self.frames)
        index = self.frames.index(link)
        return self.frame_bodies[index], self.frame_placement[index]

    def support(self, body: int) -> list[int]:
        """The bodies from the base out to `body`."""
        return [] if body == BASE else [*self.support(self.parents[body]), body]

    def behind(self, body: int) -> tuple[int, ...]:
        """The driven joints that move the body's own joint."""
        passive = self.closure.drivers if self.closure else ()
        own = ((joint,) for joint in range(len(self.joints)))
        return (*own, *passive, ())[self.coordinates[body]]

    def drivers(self, body: int) -> list[int]:
        """The driven joints that move the body, in ascending order."""
        return sorted({joint for each in self.support(body) for joint in self.behind(each)})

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


def build_tree(
    robot: Robot, setup: Setup, joints: Sequence[str] | None = None, *, floating: bool = False
) -> Tree:
    """The tree over `joints` (default: all that are not locked), with a free trunk if `floating`.

    Every other movable joint is held at its `lock` in the setup file, or else at zero.
    """
    names = tuple(active_joints(robot, setup) if joints is None else joints)
    for name in names:
        if name not in robot.movable:
            raise unknown("movable joint", name, robot.movable, robot.source)
    locks = {name: setup.joint(name).lock or 0.0 for name in robot.movable if name not in names}
    closure, held = assemble(robot, names, locks)
    moving = (*names, *(closure.passive if closure else ()))
    carried = {robot.root: (BASE, np.eye(4))}
    bodies: list[tuple[Joint, int, np.ndarray, int, Mimic]] = []

    def add(joint: Joint, parent: int, placement: np.ndarray, coordinate: int) -> None:
        carried[joint.child] = (len(bodies), np.eye(4))
        bodies.append((joint, parent, placement, coordinate, robot.leader(joint)))

    trunk = robot.trunk if floating else None
    if trunk:
        add(Joint("", "floating", "", trunk, np.eye(4)), BASE, np.eye(4), len(moving))
    for joint in robot.joints.values():
        body, pose = carried[joint.parent]
        law = robot.leader(joint)
        if law.joint in moving:
            add(joint, body, pose @ joint.origin, moving.index(law.joint))
        elif joint.child != trunk:
            position = law.multiplier * held.get(law.joint, 0.0) + law.offset
            carried[joint.child] = (body, pose @ moved_along(joint, position).origin)
    hinges, parents, placements, coordinates, laws = zip(*bodies, strict=True)
    return Tree(
        joints=names,
        bodies=tuple(joint.child for joint in hinges),
        parents=parents,
        sliding=tuple(joint.kind == "prismatic" for joint in hinges),
        coordinates=coordinates,
        multiplier=np.array([law.multiplier for law in laws]),
        offset=np.array([law.offset for law in laws]),
        placement=_snapped(np.array(placements)),
        axis=_snapped(np.array([joint.axis for joint in hinges])),
        frames=tuple(carried),
        frame_bodies=tuple(body for body, _ in carried.values()),
        frame_placement=_snapped(np.array([pose for _, pose in carried.values()])),
        closure=closure,
        floating=floating,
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
        free = tree.floating and joint.child == tree.bodies[0]
        if not (locked or free) and {joint.parent, joint.child} <= poses.keys():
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
