"""Where the bodies are, and how they move with the joints. One sample at a time."""

from collections.abc import Sequence
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.mechanics.joints import free_motion, joint_motion
from torquefit.mechanics.tree import BASE, Tree
from torquefit.numerics.arrays import Array, Float, Pose, Positions, Rotation, Vector3, Velocities

Placement = tuple[Rotation, Vector3]
"""A pose as a rotation and a translation in m."""


class Configuration:
    """A tree at the positions `q`, with its loops closed.

    Lists have one entry for each of the tree's coordinates: a number, or a vector for a free joint.
    """

    def __init__(self, tree: Tree, q: Positions) -> None:
        self._tree = tree
        base, driven = self._parts(q)
        self.passive = tree.closure.positions(driven) if tree.closure else np.zeros(0)
        self._driven, self.positions = driven, [*driven, *self.passive, *base]

    @cached_property
    def ratios(self) -> Float[Array, "m n"]:
        """G: the passive joints' speeds are G times those of the driven ones."""
        if self._tree.closure is None:
            return np.zeros((0, len(self._driven)))
        return self._tree.closure.ratios(jnp.concatenate([self._driven, self.passive]))

    def velocities(self, qd: Velocities) -> list[Array]:
        """Of all coordinates."""
        base, driven = self._parts(qd)
        return [*driven, *(self.ratios @ driven if self._tree.closure else ()), *base]

    def accelerations(self, qd: Velocities, qdd: Velocities) -> list[Array]:
        """Of all coordinates."""
        if self._tree.closure is None:
            return self.velocities(qdd)
        (base, driven), speeds = self._parts(qdd), self._parts(qd)[1]
        x = jnp.concatenate([self._driven, self.passive])
        drift = self._tree.closure.drift(x, jnp.concatenate([speeds, self.ratios @ speeds]))
        return [*driven, *(self.ratios @ driven + drift), *base]

    def generalised(self, efforts: Sequence[Array]) -> Float[Array, "velocities ..."]:
        """The force that does the same virtual work as `efforts` on all coordinates."""
        count, end = len(self._driven), len(self._driven) + len(self.passive)
        driven = jnp.stack(efforts[:count])
        if self._tree.closure:
            driven += self.ratios.T @ jnp.stack(efforts[count:end])
        return jnp.concatenate([*efforts[end:], driven])

    @cached_property
    def local_poses(self) -> list[Placement]:
        """The pose of each body in its parent."""
        tree, poses = self._tree, []
        for body, coordinate in enumerate(tree.coordinates):
            position = tree.multiplier[body] * self.positions[coordinate] + tree.offset[body]
            if tree.is_free(body):
                motion = free_motion(position)
            else:
                motion = joint_motion(tree.axis[body], tree.sliding[body], position)
            poses.append(_compose(_split(tree.placement[body]), motion))
        return poses

    @cached_property
    def poses(self) -> list[Placement]:
        """The pose of each body in the root link's frame, or the world's if the base floats."""
        poses: list[Placement] = []
        for parent, local in zip(self._tree.parents, self.local_poses, strict=True):
            poses.append(local if parent == BASE else _compose(poses[parent], local))
        return poses

    def pose(self, link: str) -> Placement:
        """The pose of `link` in that frame."""
        body, placement = self._tree.frame(link)
        return _split(placement) if body == BASE else _compose(self.poses[body], _split(placement))

    def jacobian(self, link: str) -> Float[Array, "6 velocities"]:
        """J in [v; ω] = J q̇: the velocity of `link`'s origin, in that frame's axes."""
        tree, point = self._tree, self.pose(link)[1]
        rows = [jnp.zeros(6)] * (len(self._driven) + len(self.passive))
        rows += [jnp.zeros((6, 6))] * tree.floating
        for body in tree.support(tree.frame(link)[0]):
            (rotation, origin), (linear, angular) = self.poses[body], tree.subspace(body)
            turning = jnp.zeros(3) if angular is None else angular @ rotation.T
            moving = -cross(point - origin, turning)
            moving = moving if linear is None else moving + linear @ rotation.T
            rows[tree.coordinates[body]] += jnp.concatenate([moving, turning], axis=-1)
        return self.generalised(rows).T

    def _parts(self, vector: Array) -> tuple[list[Array], Array]:
        """A floating base's share, if there is one, and the driven joints'."""
        count = len(vector) - len(self._tree.joints)
        return [vector[:count]] * self._tree.floating, vector[count:]


def body_poses(tree: Tree, q: Positions) -> list[Placement]:
    """The pose of each body in the root link's frame."""
    return Configuration(tree, q).poses


def frame_pose(tree: Tree, q: Positions, link: str) -> Placement:
    """The pose of `link` in the root link's frame."""
    return Configuration(tree, q).pose(link)


def frame_jacobian(tree: Tree, q: Positions, link: str) -> Float[Array, "6 velocities"]:
    """J in [v; ω] = J q̇: the velocity of `link`'s origin, in the root link's axes."""
    return Configuration(tree, q).jacobian(link)


@jax.jit
def cross(left: Vector3, right: Float[Array, "*rows 3"]) -> Float[Array, "*rows 3"]:
    """left × right as two products, which trace and differentiate faster than `jnp.cross`."""
    levi_civita = np.cross(np.eye(3)[:, None], np.eye(3)[None, :])
    return right @ jnp.tensordot(left, levi_civita, 1)


def _split(matrix: Pose) -> Placement:
    return jnp.asarray(matrix[:3, :3]), jnp.asarray(matrix[:3, 3])


def _compose(outer: Placement, inner: Placement) -> Placement:
    return outer[0] @ inner[0], outer[0] @ inner[1] + outer[1]
