"""Calibrated kinematics: the geometry, and the small motions that each joint adds to it.

    T_b = T_parent · placement_b · joint(q_b) · D(Σ coefficient · amplitude · direction)

D is the small motion of `mechanics.geometry`, in the body's own frame. The sum runs over `TERMS`.
Every function takes one sample or many, with NumPy or with JAX as `xp`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.mechanics.geometry import cayley
from torquefit.mechanics.joints import joint_motion
from torquefit.mechanics.tree import BASE, Tree
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import Array, Float, Pose
from torquefit.numerics.stored import stored
from torquefit.robot.setup.root import Setup

_STATIC = {"static": True}
Positions: TypeAlias = Float[Array, "*rows n"]


class Frame(NamedTuple):
    """A pose, or one for each row."""

    rotation: Float[Array, "*rows 3 3"]
    position: Float[Array, "*rows 3"]

    @classmethod
    def of(cls, matrix: Float[Array, "*rows 4 4"]) -> "Frame":
        """From homogeneous matrices."""
        return cls(matrix[..., :3, :3], matrix[..., :3, 3])

    def turn(self, vector: Array) -> Array:
        """R v."""
        if np.ndim(vector) == 1:  # As one product, which is several times faster for many rows.
            return (self.rotation.reshape(-1, 3) @ vector).reshape(self.rotation.shape[:-1])
        if np.ndim(self.rotation) == 2:
            return vector @ self.rotation.T
        return (self.rotation @ vector[..., None])[..., 0]

    def then(self, inner: "Frame") -> "Frame":
        """The pose that `inner`, given in this frame, has outside it."""
        if np.ndim(inner.rotation) == 2:
            rotation = (self.rotation.reshape(-1, 3) @ inner.rotation).reshape(self.rotation.shape)
        else:
            rotation = self.rotation @ inner.rotation
        return Frame(rotation, self.position + self.turn(inner.position))

    def inverse(self) -> "Frame":
        """The outer frame, seen from this one."""
        back = Frame(self.rotation.swapaxes(-1, -2), self.position)
        return Frame(back.rotation, -back.turn(self.position))


class PoseConditions(NamedTuple):
    """What a pose depends on beside q. None stands for the middle of what was measured.

    Attributes:
        direction: 1 or −1 by the way in which each joint last moved, or 0 if that is unknown.
        temperature: In degrees Celsius.
        payload: In kg, at the first marker, beside the model's own payload.
    """

    direction: Positions | None = None
    temperature: Float[Array, "*rows"] | None = None
    payload: Float[Array, "*rows"] | None = None


class Strain(NamedTuple):
    """What the terms read, for each body, in its own frame.

    Attributes:
        axis: The joint's motion as a shift and a rotation.
        torque: What the drive exerts to hold the pose, in Nm or N.
        moment: Of the weights about the joint's pivot, across its axis if it turns, in Nm.
        link: From the parent's pivot to the body's, in m.
        nearness: To each centre of the learned term, from 0 to 1.
    """

    axis: Float[Array, "bodies 6"]
    position: Float[Array, "*rows bodies"]
    direction: Float[Array, "*rows bodies"]
    torque: Float[Array, "*rows bodies"]
    moment: Float[Array, "*rows bodies 3"]
    link: Float[Array, "*rows bodies 3"]
    warming: Float[Array, "*rows bodies"]
    nearness: Float[Array, "*rows centres"]
    orders: Float[Array, " orders"]
    pivots: Float[Array, "bodies 3"]


Feature: TypeAlias = tuple[Float[Array, "... k"], Float[Array, "... 6"]]
"""For each body, the amplitudes of a term's k coefficients, and the direction that they move."""


def _harmonics(s: Strain, orders: np.ndarray, xp: ModuleType) -> Feature:
    angles = s.position[..., None] * orders
    return xp.concatenate([xp.sin(angles), xp.cos(angles)], axis=-1), s.axis


TERMS: dict[str, Callable[[Strain, ModuleType], Feature]] = {
    "compliance": lambda s, xp: (-s.torque[..., None], s.axis),
    "bending": lambda s, xp: (
        np.ones(1),
        xp.concatenate([xp.cross(s.pivots, s.moment), s.moment], -1),
    ),
    "ratio": lambda s, xp: (s.position[..., None], s.axis),
    "harmonics": lambda s, xp: _harmonics(s, np.array([1.0, 2.0]), xp),
    "ripple": lambda s, xp: _harmonics(s, s.orders, xp),
    "backlash": lambda s, xp: (-s.direction[..., None], s.axis),
    "expansion": lambda s, xp: (s.warming[..., None], xp.concatenate([s.link, 0 * s.link], -1)),
    "drift": lambda s, xp: (s.warming[..., None], s.axis),
    "learned": lambda s, xp: (s.nearness[..., None, :], s.axis),
}


# Not an Equinox module, whose every method call costs as much as a joint of a thousand poses.
@stored("calibrated_kinematics")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CalibratedKinematics:
    """Where a robot's links and markers really are.

    Attributes:
        physical: The calibrated geometry, with the masses and springs that load the joints.
        frame: The link that was calibrated.
        base: The pose of the root link in the instrument's frame; or that of the link `camera`,
            if that carries the instrument.
        markers: The names of what was measured. `links` carry them, at `marker_poses`.
        terms: The coefficients, (bodies, k), of each of the `TERMS` that is in use.
        tool_mass: In kg, at the first marker: what the sag shows and the masses lack.
        temperature: In degrees Celsius, at which the geometry holds.
        orders: The cycles per turn of the ripple's harmonics.
        centres, widths: Of the learned term's Gaussian bumps in joint space.
        bound: The most that the learned term adds to each joint, in rad or m.
        inverse: Whether the instrument is a camera on the robot, which sees a fixed target.
        pivots: Where the joints really are on their axes, if that is far from their origins.
    """

    physical: PhysicalModel
    frame: str = field(metadata=_STATIC)
    base: Pose
    markers: tuple[str, ...] = field(metadata=_STATIC)
    links: tuple[str, ...] = field(metadata=_STATIC)
    marker_poses: Float[Array, "markers 4 4"]
    terms: dict[str, Float[Array, "bodies _"]]
    tool_mass: float
    temperature: float
    orders: Float[Array, " orders"]
    centres: Float[Array, "centres n"]
    widths: Float[Array, " n"]
    bound: Float[Array, " bodies"]
    inverse: bool = field(default=False, metadata=_STATIC)
    camera: str = field(default="", metadata=_STATIC)
    pivots: Float[Array, "bodies 3"] | None = None

    @property
    def tree(self) -> Tree:
        """The geometry."""
        return self.physical.tree

    @property
    def joints(self) -> tuple[str, ...]:
        """The names of the n joints."""
        return self.tree.joints

    @property
    def moving(self) -> tuple[str, ...]:
        """The joints that move a marker or the camera, but not both. Others only add weight."""
        tree = self.tree
        seeing = set(tree.support(tree.frame(self.camera)[0]) if self.camera else ())
        bodies = {b for link in self.links for b in seeing ^ {*tree.support(tree.frame(link)[0])}}
        return tuple(self.joints[i] for i in sorted({tree.coordinates[body] for body in bodies}))

    @property
    def pivot_points(self) -> Float[Array, "bodies 3"]:
        """The point about which each joint tilts and bends, in its own frame."""
        return np.zeros((len(self.tree.bodies), 3)) if self.pivots is None else self.pivots

    def with_payload(self, payload: Float[Array, "10"]) -> "CalibratedKinematics":
        """With another payload, as for a torque model."""
        return replace(self, physical=self.physical.with_payload(payload))

    def bodies(
        self, q: Positions, conditions: PoseConditions | None = None, xp: ModuleType = np
    ) -> list[Frame]:
        """The pose of each body in the root link's frame."""
        if not self.terms:
            return self.rigid_bodies(q, xp)
        return self._placed(q, self.twists(self.strain(q, conditions, xp), xp), xp)

    def rigid_bodies(self, q: Positions, xp: ModuleType = np) -> list[Frame]:
        """The same by the geometry alone."""
        return self._placed(q, None, xp)

    def link(self, bodies: list[Frame], link: str) -> Frame:
        """The pose of `link`, given those of the `bodies`."""
        body, placement = self.tree.frame(link)
        return Frame.of(placement) if body == BASE else bodies[body].then(Frame.of(placement))

    def marker(self, bodies: list[Frame], index: int) -> Frame:
        """The pose of a marker in the root link's frame."""
        return self.link(bodies, self.links[index]).then(Frame.of(self.marker_poses[index]))

    def stand(self, bodies: list[Frame]) -> Frame:
        """The pose of the link that the instrument is fixed to, in the root link's frame."""
        return self.link(bodies, self.camera) if self.camera else Frame.of(np.eye(4))

    def view(self, bodies: list[Frame]) -> Frame:
        """The pose of the root link in the instrument's frame."""
        return Frame.of(self.base).then(self.stand(bodies).inverse())

    def link_pose(
        self, joints: tuple[str, ...], setup: Setup, link: str, q: Float[Array, " m"]
    ) -> Frame:
        """The pose of `link` for one sample of `joints`, in JAX. The others are locked."""
        chosen = np.array([[float(own == name) for name in joints] for own in self.joints])
        locked = [(setup.joint(own).lock or 0.0) * (own not in joints) for own in self.joints]
        return self.link(self.bodies(chosen @ q + np.array(locked), None, jnp), link)

    def twists(self, strain: Strain, xp: ModuleType = np) -> Float[Array, "*rows bodies 6"]:
        """Each body's small motion: a shift in m and a rotation in rad."""
        total = xp.zeros((*strain.position.shape, 6))
        for name, coefficients in self.terms.items():
            amplitudes, direction = TERMS[name](strain, xp)
            size = (amplitudes * coefficients).sum(axis=-1)
            size = xp.clip(size, -self.bound, self.bound) if name == "learned" else size
            total = total + size[..., None] * direction
        return total

    def strain(
        self, q: Positions, conditions: PoseConditions | None = None, xp: ModuleType = np
    ) -> Strain:
        """The loads and all else that the terms read, on the undeflected robot."""
        tree, given = self.tree, conditions or PoseConditions()
        frames, drivers = self.rigid_bodies(q, xp), np.array(tree.coordinates)
        sliding = np.array(tree.sliding)[:, None]
        axis = np.hstack([tree.axis * sliding, tree.axis * ~sliding])
        extra = self.tool_mass + (0.0 if given.payload is None else given.payload[..., None])
        wrench = self._weights(frames, extra, xp)
        along = (wrench * axis).sum(axis=-1)
        pivots = self.pivot_points
        if self.pivots is not None:
            frames = [f.then(Frame(np.eye(3), at)) for f, at in zip(frames, pivots, strict=True)]
        links = [
            frame.inverse().turn(frame.position - frames[max(parent, 0)].position)
            for frame, parent in zip(frames, tree.parents, strict=True)
        ]
        position = tree.multiplier * q[..., drivers] + tree.offset
        direction = 0 * q if given.direction is None else given.direction
        warming = (
            0.0 if given.temperature is None else given.temperature[..., None] - self.temperature
        )
        near, centres = q / self.widths, self.centres / self.widths
        squares = (
            (near**2).sum(axis=-1)[..., None] - 2 * near @ centres.T + (centres**2).sum(axis=1)
        )
        return Strain(
            axis=axis,
            position=position,
            direction=np.sign(tree.multiplier) * direction[..., drivers],
            torque=self._springs(q, xp)[..., drivers] - along,
            moment=wrench[..., 3:]
            - xp.cross(pivots, wrench[..., :3])
            - along[..., None] * axis[:, 3:],
            link=xp.stack(links, axis=-2),
            warming=warming + 0 * position,
            orders=self.orders,
            pivots=pivots,
            nearness=xp.exp(-squares / 2),
        )

    def _placed(self, q: Positions, twists: Array | None, xp: ModuleType) -> list[Frame]:
        tree, frames = self.tree, list[Frame]()
        for body, parent in enumerate(tree.parents):
            position = tree.multiplier[body] * q[..., tree.coordinates[body]] + tree.offset[body]
            motion = joint_motion(tree.axis[body], tree.sliding[body], position, xp)
            frame = Frame.of(tree.placement[body]).then(Frame(*motion))
            if twists is not None:
                twist = twists[..., body, :]
                frame = frame.then(Frame(cayley(twist[..., 3:], xp), twist[..., :3]))
            if parent == BASE:  # Give both parts all the rows.
                frame = Frame(frame.rotation + 0 * position[..., None, None], frame.position)
                frames.append(frame._replace(position=frame.position + 0 * position[..., None]))
            else:
                frames.append(frames[parent].then(frame))
        return frames

    def _weights(self, frames: list[Frame], extra: Array, xp: ModuleType) -> Array:
        """(..., bodies, 6) the force m g and the moment (h − m p) × g of all that a joint carries.

        m is the mass beyond the joint at p, and h its first moment. `extra` is at the first marker.
        """
        inertia, gravity = self.physical.loaded_inertia, self.physical.gravity
        masses = [inertia[body, 0] for body in range(len(frames))]
        moments = [
            m * f.position + f.turn(inertia[b, 1:4])
            for b, (m, f) in enumerate(zip(masses, frames, strict=True))
        ]
        carrier = self.tree.frame(self.links[0])[0]
        masses[carrier] = masses[carrier] + extra
        moments[carrier] = moments[carrier] + extra * self.marker(frames, 0).position
        wrenches = []
        for body, parent in reversed(list(enumerate(self.tree.parents))):
            back, lever = (
                frames[body].inverse(),
                moments[body] - masses[body] * frames[body].position,
            )
            parts = masses[body] * gravity, lever @ np.cross(np.eye(3), gravity)
            wrenches.append(xp.concatenate([back.turn(part) for part in parts], axis=-1))
            if parent != BASE:
                masses[parent] = masses[parent] + masses[body]
                moments[parent] = moments[parent] + moments[body]
        return xp.stack(wrenches[::-1], axis=-2)

    def _springs(self, q: Positions, xp: ModuleType) -> Positions:
        """What springs and counterbalances add to the drives' torque."""
        if not (self.physical.counterbalances or np.any(self.physical.spring)):
            return 0 * q
        return xp.asarray(jnp.vectorize(self.physical.spring_torque, signature="(n)->(n)")(q))
