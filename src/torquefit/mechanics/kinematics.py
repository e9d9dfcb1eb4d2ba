"""Where the bodies are, and how they move with the joints. One sample at a time."""

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.mechanics.tree import BASE, Tree, joint_motion
from torquefit.numerics.arrays import Array, Float, JointVector, Pose, Rotation, Vector3

Placement = tuple[Rotation, Vector3]
"""A pose as a rotation and a translation in m."""


def local_poses(tree: Tree, q: JointVector) -> list[Placement]:
    """The pose of each body in its parent."""
    poses = []
    for body, coordinate in enumerate(tree.coordinates):
        position = tree.multiplier[body] * q[coordinate] + tree.offset[body]
        motion = joint_motion(tree.axis[body], tree.sliding[body], position)
        poses.append(_compose(_split(tree.placement[body]), motion))
    return poses


def body_poses(tree: Tree, q: JointVector) -> list[Placement]:
    """The pose of each body in the root link's frame."""
    poses: list[Placement] = []
    for parent, local in zip(tree.parents, local_poses(tree, q), strict=True):
        poses.append(local if parent == BASE else _compose(poses[parent], local))
    return poses


def frame_pose(tree: Tree, q: JointVector, link: str) -> Placement:
    """The pose of `link` in the root link's frame."""
    body, placement = tree.frame(link)
    offset = _split(placement)
    return offset if body == BASE else _compose(body_poses(tree, q)[body], offset)


def frame_jacobian(tree: Tree, q: JointVector, link: str) -> Float[Array, "6 n"]:
    """J in [v; ω] = J q̇, (6, n): the velocity of `link`'s origin, in the root link's axes."""
    poses = body_poses(tree, q)
    point = frame_pose(tree, q, link)[1]
    columns = [jnp.zeros(6)] * len(tree.joints)
    for body in tree.support(tree.frame(link)[0]):
        rotation, origin = poses[body]
        axis = rotation @ tree.axis[body] * tree.multiplier[body]
        twist = (axis, jnp.zeros(3)) if tree.sliding[body] else (cross(axis, point - origin), axis)
        columns[tree.coordinates[body]] += jnp.concatenate(twist)
    return jnp.stack(columns, axis=1)


@jax.jit
def cross(left: Vector3, right: Vector3) -> Vector3:
    """left × right as two products, which trace and differentiate faster than `jnp.cross`."""
    levi_civita = np.cross(np.eye(3)[:, None], np.eye(3)[None, :])
    return right @ jnp.tensordot(left, levi_civita, 1)


def _split(matrix: Pose) -> Placement:
    return jnp.asarray(matrix[:3, :3]), jnp.asarray(matrix[:3, 3])


def _compose(outer: Placement, inner: Placement) -> Placement:
    return outer[0] @ inner[0], outer[0] @ inner[1] + outer[1]
