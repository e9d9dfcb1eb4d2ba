"""Where the bodies are, and how they move with the joints. One sample at a time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.mechanics.tree import BASE, Tree, joint_motion

Pose = tuple[Array, Array]
"""A rotation (3, 3) and a translation (3,) in m."""


def local_poses(tree: Tree, q: Any) -> list[Pose]:
    """The pose of each body in its parent."""
    poses = []
    for body, coordinate in enumerate(tree.coordinates):
        position = tree.multiplier[body] * q[coordinate] + tree.offset[body]
        motion = joint_motion(tree.axis[body], tree.sliding[body], position, jnp)
        poses.append(_compose(_split(tree.placement[body]), motion))
    return poses


def body_poses(tree: Tree, q: Any) -> list[Pose]:
    """The pose of each body in the root link's frame."""
    poses: list[Pose] = []
    for parent, local in zip(tree.parents, local_poses(tree, q), strict=True):
        poses.append(local if parent == BASE else _compose(poses[parent], local))
    return poses


def frame_pose(tree: Tree, q: Any, link: str) -> Pose:
    """The pose of `link` in the root link's frame."""
    body, placement = tree.frame(link)
    offset = _split(placement)
    return offset if body == BASE else _compose(body_poses(tree, q)[body], offset)


def frame_jacobian(tree: Tree, q: Any, link: str) -> Array:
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


_LEVI_CIVITA = np.cross(np.eye(3)[:, None], np.eye(3)[None, :])


@jax.jit
def cross(left: Any, right: Any) -> Array:
    """left × right as two products, which trace and differentiate faster than `jnp.cross`."""
    return right @ jnp.tensordot(left, _LEVI_CIVITA, 1)


def _split(matrix: Any) -> Pose:
    return jnp.asarray(matrix[:3, :3]), jnp.asarray(matrix[:3, 3])


def _compose(outer: Pose, inner: Pose) -> Pose:
    return outer[0] @ inner[0], outer[0] @ inner[1] + outer[1]
